/* SPDX-License-Identifier: BSD-3-Clause */
/* The benchmarks behind `moonlane bench`. Main thread. */
#pragma once

#include <sched.h>

#include "moonlane/util/base.h"

#define BENCH_LIST_MAX 16
#define BENCH_ROUNDS_MAX 1000
#define BENCH_IMIX UINT32_MAX			/* in place of a size */
#define BENCH_SIZE_MIN(ipv6) ((ipv6) ? 56 : 36) /* of an inner packet through the gateway */
#define BENCH_SIZE_MAX 1420
#define BENCH_FLOWS_MAX 64000
#define BENCH_VARIANT_FLOWS_MAX 16384

/* The sizes of BENCH_IMIX, which repeat: 7:4:1, and not in order. */
static const uint16_t bench_imix[] = { 48, 576, 48, 48, 576, 48, 1420, 48, 576, 48, 48, 576 };

/*
 * Of so many rounds by rising rate, the index of the one that is reported: the nearest to their
 * 90th percentile. Noise only ever slows a round down, so that is the steady figure.
 */
static inline unsigned int bench_round_reported(unsigned int rounds)
{
	return ((rounds - 1) * 9 + 4) / 10;
}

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

/* The designs of the MoonWire thesis. */
enum bench_variant {
	VARIANT_SINGLE,
	VARIANT_MUTEX,
	VARIANT_SPINLOCK,
	VARIANT_PIPELINE,
};

/* Up to a NULL each. */
extern const char *const bench_variant_names[];
extern const char *const bench_clone_names[];

/* Every combination of the lists is measured. The first two hold indices of the names above. */
struct bench_variants {
	uint32_t variants[BENCH_LIST_MAX], clones[BENCH_LIST_MAX];
	uint32_t workers[BENCH_LIST_MAX], sizes[BENCH_LIST_MAX], flows[BENCH_LIST_MAX];
	unsigned int variant_count, clone_count, worker_count, size_count, flow_count;
	unsigned int rounds;
	cpu_set_t cpus;
	bool json;
};

/* Likewise. */
struct bench_path {
	const struct bench_variants *variants; /* if set, the gateway only prepares for these */
	bool pipeline;
	const char *cores, *crypto; /* as in moonlane.conf; `cores` may be NULL */
	unsigned int workers;	    /* 0 for the default */
	unsigned int family;
	uint32_t sizes[BENCH_LIST_MAX], flows[BENCH_LIST_MAX], peers[BENCH_LIST_MAX];
	uint32_t loads[BENCH_LIST_MAX]; /* in percent of the most that gets through */
	unsigned int size_count, flow_count, peer_count, load_count;
	unsigned int
		rules; /* if not 0, each case runs without and with so many in each direction */
	unsigned int rounds;
	bool json;
};

struct config;
struct state;
struct path_bench;
struct sites;

/* These log their failures. They are for a process of its own, with one thread so far. */

/* Moves into private namespaces, and makes the configuration of the gateway to measure. */
struct path_bench *bench_path_prepare(const struct bench_path *plan, struct config **config);
/* On a thread of its own, while that gateway runs. Prints the results. */
int bench_path_run(struct path_bench *bench, struct state *state);
/* In its place: only makes the sessions, and has the neighbours resolved. */
int bench_path_connect(struct path_bench *bench, struct state *state);
struct sites *bench_path_sites(struct path_bench *bench);
/* On the tables of a gateway that has connected, and whose threads have stopped. Prints, too. */
int bench_variants_run(const struct bench_variants *plan, struct sites *sites,
		       const struct state *state);
/* After the gateway has stopped. */
void bench_path_free(struct path_bench *bench);
