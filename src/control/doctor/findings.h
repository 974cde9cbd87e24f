/* SPDX-License-Identifier: BSD-3-Clause */
/* What one run of `moonlane doctor` has found so far. Control thread. */
#pragma once

#include <jansson.h>

#include "control/peer/peer.h"

enum gravity {
	GRAVITY_NOTE,
	GRAVITY_WARNING,
	GRAVITY_FAULT,
	GRAVITY_COUNT,
};

struct visit {
	uint64_t now;
	json_t *findings;
	unsigned int counts[GRAVITY_COUNT];
	bool unsettled; /* an answer may still come: ask again */
	bool detailed;	/* one peer was asked for */

	/* What the findings are about: either may be NULL. */
	const struct control_tunnel *tunnel;
	const struct control_peer *peer;
	/* The tunnel's strangers that still matter, and what is known of each. */
	struct suspect {
		const struct stranger *stranger;
		bool placed; /* its address is a peer's */
		bool told;
	} suspects[STRANGERS_MAX];
	unsigned int suspect_count;
};

/* The text is the cause, a line break and the remedy. Returns true, to end a search. */
bool visit_tell(struct visit *visit, enum gravity gravity, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
