/* SPDX-License-Identifier: BSD-3-Clause */
/* Wakes a consumer that has flagged itself asleep. One thread sleeps on a bell; any may ring it. */
#pragma once

#include "moonlane/util/base.h"

struct bell {
	bool asleep;
	int fd; /* polls readable once rung */
} OWN_LINE;

/* Returns 0 or a negative errno. */
int bell_open(struct bell *bell);
void bell_close(struct bell *bell);
/* Wakes the sleeper whether or not it has flagged itself. */
void bell_strike(struct bell *bell);
/* Call when the descriptor was readable. */
void bell_drain(struct bell *bell);

/*
 * The two fences pair up: either the producer sees the flag, or the consumer, which looks for
 * work once more after arming, sees the work.
 */
static inline void bell_arm(struct bell *bell)
{
	STAMP(bell->asleep, true);
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
}

static inline void bell_disarm(struct bell *bell)
{
	STAMP(bell->asleep, false);
}

/* Call after publishing work. */
static inline void bell_ring(struct bell *bell)
{
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	if (UNLIKELY(PEEK(bell->asleep))) {
		bell_disarm(bell);
		bell_strike(bell);
	}
}
