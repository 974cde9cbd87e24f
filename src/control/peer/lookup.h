/* SPDX-License-Identifier: BSD-3-Clause */
/* Decides when a peer's name is looked up, and what becomes of the answer. Control thread. */
#pragma once

#include "registry.h"

struct lookup {
	uint64_t due; /* 0 if none is */
	uint64_t started;
	unsigned int failures, answers;
	const char *failure; /* the last, in words */
	bool running;
	bool overrides; /* the name is new, so its answer displaces an endpoint that works */
};

/* Starts the lookup if it is due. */
void lookup_advance(struct control_peer *peer, uint64_t now);
/* Takes the addresses, or with none the failure. False if the peer no longer has that name. */
bool lookup_answered(struct control_peer *peer, const char *name, const struct addr *addresses,
		     unsigned int count, const char *failure);
