/* SPDX-License-Identifier: BSD-3-Clause */
/* The threads that run the workers of one variant for a trial. Main thread. */
#pragma once

#include "variant_worker.h"

#define VARIANT_ITEMS_MAX (2 * WORKERS_MAX) /* in flight in the pipeline */

struct variant_threads;

/* For up to that many workers on those CPUs. Returns NULL without memory. */
struct variant_threads *variant_threads_new(const cpu_set_t *cpus, unsigned int workers);
void variant_threads_free(struct variant_threads *threads);

/* How many workers the case takes, and how many CPUs if no two stages are to share one. */
unsigned int variant_case_workers(const struct variant_case *setup);
unsigned int variant_case_cpus(const struct variant_case *setup);

/* Runs workers that have begun. Sets the TSC at which they started, or returns a negative errno. */
int variant_threads_run(struct variant_threads *threads, struct variant_worker *const *workers,
			uint64_t *start);
