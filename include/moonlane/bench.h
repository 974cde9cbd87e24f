/* SPDX-License-Identifier: BSD-3-Clause */
/* The benchmarks behind `moonlane bench`. Main thread. */
#pragma once

#include "moonlane/base.h"

#define BENCH_LIST_MAX 16
#define BENCH_ROUNDS_MAX 1000
#define BENCH_IMIX UINT32_MAX /* in place of a size */

struct aead_engine;

struct bench_crypto {
	const struct aead_engine *engines[BENCH_LIST_MAX];
	uint32_t sizes[BENCH_LIST_MAX];
	uint32_t bursts[BENCH_LIST_MAX];
	unsigned int engine_count, size_count, burst_count;
	unsigned int rounds; /* turns that each engine gets at each figure */
	bool json;
};

/* Prints each engine's rate at each size and burst. Logs why if it returns a negative errno. */
int bench_crypto(const struct bench_crypto *plan);
