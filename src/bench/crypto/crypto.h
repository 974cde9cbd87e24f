/* SPDX-License-Identifier: BSD-3-Clause */
/* The benchmark behind `moonlane bench crypto`. Main thread. */
#pragma once

#include "bench/plan.h"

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
