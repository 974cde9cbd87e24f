/* SPDX-License-Identifier: BSD-3-Clause */
/* The two clocks, in nanoseconds. Any thread. */
#pragma once

#include <time.h>

#include "moonlane/util/base.h"

static inline uint64_t clock_read(clockid_t id)
{
	struct timespec time;

	clock_gettime(id, &time);
	return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

/* Runs on through a suspend and never steps: all ages and timers use it. */
static inline uint64_t clock_boot(void)
{
	return clock_read(CLOCK_BOOTTIME);
}

static inline uint64_t clock_wall(void)
{
	return clock_read(CLOCK_REALTIME);
}
