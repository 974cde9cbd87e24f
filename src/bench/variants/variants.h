/* SPDX-License-Identifier: BSD-3-Clause */
/* The benchmark behind `moonlane bench variants`. Main thread. */
#pragma once

#include <sched.h>

#include "bench/plan.h"

#define BENCH_VARIANT_FLOWS_MAX 16384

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

struct sites;
struct state;

/*
 * Measures on the tables of a gateway that has its sessions, and whose threads have stopped. Prints
 * the results, and logs its failures.
 */
int bench_variants_run(const struct bench_variants *plan, struct sites *sites,
		       const struct state *state);
