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

/* Every combination of the lists is measured. */
struct bench_path {
	bool pipeline;
	const char *cores, *crypto; /* as in moonlane.conf; `cores` may be NULL */
	unsigned int workers;	    /* 0 for the default */
	unsigned int family;
	uint32_t sizes[BENCH_LIST_MAX], flows[BENCH_LIST_MAX], peers[BENCH_LIST_MAX];
	uint32_t loads[BENCH_LIST_MAX]; /* in percent of the most that gets through */
	unsigned int size_count, flow_count, peer_count, load_count;
	unsigned int rounds;
	bool json;
};

struct config;
struct state;
struct path_bench;

/* These log their failures. They are for a process of its own, with one thread so far. */

/* Moves into private namespaces, and makes the configuration of the gateway to measure. */
struct path_bench *bench_path_prepare(const struct bench_path *plan, struct config **config);
/* On a thread of its own, while that gateway runs. Prints the results. */
int bench_path_run(struct path_bench *bench, struct state *state);
/* After the gateway has stopped. */
void bench_path_free(struct path_bench *bench);
