/* SPDX-License-Identifier: BSD-3-Clause */
/* What the daemon tells `moonlane doctor`. Control thread. */
#pragma once

#include <jansson.h>

#include "control/plane.h"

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

/* doctor.c. Returns JSON from malloc, or NULL. `name` is a peer's, or NULL for all. */
char *doctor_text(struct control *control, const char *name);
/* The text is the cause, a line break and the remedy. Returns true, to end a search. */
bool visit_tell(struct visit *visit, enum gravity gravity, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

/* diagnosis.c. Tells the first thing that keeps the peer from working, if anything does. */
bool diagnosis_find(struct visit *visit, struct control_peer *peer);
bool suspect_tell(struct visit *visit, enum gravity gravity, struct suspect *suspect);
/* Whether packets for it can be sealed now. */
bool peer_has_session(const struct control_peer *peer, uint64_t now);
