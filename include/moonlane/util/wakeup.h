/* SPDX-License-Identifier: BSD-3-Clause */
/* Wakes a consumer that has flagged itself asleep. One thread sleeps on it; any may signal it. */
#pragma once

#include "moonlane/util/base.h"

struct wakeup {
	bool asleep;
	int fd; /* polls readable once signalled */
} OWN_LINE;

/* Returns 0 or a negative errno. */
int wakeup_open(struct wakeup *wakeup);
void wakeup_close(struct wakeup *wakeup);
/* Wakes the sleeper whether or not it has flagged itself. */
void wakeup_force(struct wakeup *wakeup);
/* Call when the descriptor was readable. */
void wakeup_drain(struct wakeup *wakeup);

/*
 * The two fences pair up: either the producer sees the flag, or the consumer, which looks for
 * work once more after arming, sees the work.
 */
static inline void wakeup_arm(struct wakeup *wakeup)
{
	WRITE_ONCE(wakeup->asleep, true);
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
}

static inline void wakeup_disarm(struct wakeup *wakeup)
{
	WRITE_ONCE(wakeup->asleep, false);
}

/* Call after publishing work. */
static inline void wakeup_signal(struct wakeup *wakeup)
{
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	if (UNLIKELY(READ_ONCE(wakeup->asleep))) {
		wakeup_disarm(wakeup);
		wakeup_force(wakeup);
	}
}
