/* SPDX-License-Identifier: BSD-3-Clause */
/* What one run of `moonlane doctor` has found so far. Control thread. */
#pragma once

#include <jansson.h>

#include "control/peer/peer.h"

enum severity {
	SEVERITY_NOTE,
	SEVERITY_WARNING,
	SEVERITY_FAULT,
	SEVERITY_COUNT,
};

struct findings {
	uint64_t now;
	json_t *list;
	unsigned int counts[SEVERITY_COUNT];
	bool unsettled; /* an answer may still come: ask again */
	bool detailed;	/* one peer was asked for */

	/* What the findings are about: either may be NULL. */
	const struct control_tunnel *tunnel;
	const struct control_peer *peer;
	/* The tunnel's recent unknown callers, and what is known of each. */
	struct suspect {
		const struct unknown_caller *unknown_caller;
		bool at_peer; /* its address is a peer's */
		bool reported;
	} suspects[UNKNOWN_CALLERS_MAX];
	unsigned int suspect_count;
};

/* The text is the cause, a line break and the remedy. Returns true, to end a search. */
bool finding_add(struct findings *findings, enum severity severity, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
