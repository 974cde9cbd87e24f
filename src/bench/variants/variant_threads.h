/* SPDX-License-Identifier: BSD-3-Clause */
/* The threads that run the strands of one variant for a spell. Main thread. */
#pragma once

#include "variant_worker.h"

#define CREW_ITEMS_MAX (2 * WORKERS_MAX) /* in flight in the pipeline */

struct crew;

/* For up to that many workers on those CPUs. Returns NULL without memory. */
struct crew *crew_new(const cpu_set_t *cpus, unsigned int workers);
void crew_free(struct crew *crew);

/* How many strands the errand takes, and how many CPUs if no two stages are to share one. */
unsigned int errand_strands(const struct errand *errand);
unsigned int errand_cpus(const struct errand *errand);

/* Runs strands that have begun. Sets the TSC at which they started, or returns a negative errno. */
int crew_run(struct crew *crew, struct strand *const *strands, uint64_t *start);
