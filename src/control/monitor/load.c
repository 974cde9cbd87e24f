/* SPDX-License-Identifier: BSD-3-Clause */
/* Measures the share of its time that each stage and thread works. Control thread. */
#include "load.h"

#include <rte_cycles.h>

#include "moonlane/util/clock.h"

static void load_update(struct load_sample *sample, uint64_t busy, double span)
{
	sample->load = MIN((double)(busy - sample->busy) / span, 1.0);
	sample->busy = busy;
}

void loads_sample(struct loads *loads, const struct state *state, const struct host *host)
{
	uint64_t now = rte_rdtsc();
	double cycles = (double)(now - loads->sampled);
	double nanoseconds = cycles / (double)rte_get_tsc_hz() * (double)SECOND;

	if (nanoseconds < 0.9 * (double)SECOND)
		return;
	for (unsigned int i = 0; i < state->stage_count; i++)
		load_update(&loads->stages[i], READ_ONCE(state->stages[i].cycles), cycles);
	load_update(&loads->host, host_cpu_time(host), nanoseconds);
	load_update(&loads->control, clock_read(CLOCK_THREAD_CPUTIME_ID), nanoseconds);
	loads->sampled = now;
}
