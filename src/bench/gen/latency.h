/* SPDX-License-Identifier: BSD-3-Clause */
/* A histogram of delays, exact to under 1%, and their jitter. One thread. All zero is empty. */
#pragma once

#include "moonlane/util/base.h"

#define LATENCY_BITS 6 /* each doubling is cut into 2^6 buckets */

struct latency {
	uint64_t count;
	uint64_t steps; /* the sum of the differences between successive delays */
	uint32_t last;
	uint64_t buckets[(33 - LATENCY_BITS) << LATENCY_BITS];
};

static inline void latency_add(struct latency *latency, uint32_t delay)
{
	unsigned int shift = 31 - LATENCY_BITS - __builtin_clz(delay | 1U << LATENCY_BITS);

	latency->buckets[(shift << LATENCY_BITS) + (delay >> shift)]++;
	if (latency->count++)
		latency->steps += MAX(delay, latency->last) - MIN(delay, latency->last);
	latency->last = delay;
}

/* The delay that this share of all does not exceed: the middle of its bucket. */
static inline double latency_percentile(const struct latency *latency, double share)
{
	uint64_t seen = 0;

	for (unsigned int i = 0; i < ARRAY_SIZE(latency->buckets); i++) {
		unsigned int shift = MAX(i >> LATENCY_BITS, 1) - 1;

		seen += latency->buckets[i];
		if (seen && (double)seen >= share * (double)latency->count)
			return (double)((i - (shift << LATENCY_BITS)) << shift) +
			       (double)((1U << shift) - 1) / 2;
	}
	return 0;
}

static inline double latency_jitter(const struct latency *latency)
{
	return latency->count > 1 ? (double)latency->steps / (double)(latency->count - 1) : 0;
}
