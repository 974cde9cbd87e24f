/* SPDX-License-Identifier: BSD-3-Clause */
/* Measures the share of its time that each stage and thread works. Control thread. */
#pragma once

#include "moonlane/host/host.h"

struct load_sample {
	uint64_t busy; /* so far: cycles for a stage, nanoseconds for a thread */
	double load;   /* from 0 to 1, over the last second */
};

struct loads {
	struct load_sample stages[STAGES_MAX], host, control;
	uint64_t sampled; /* TSC */
};

/* Does nothing until about a second has passed since the last sample. */
void loads_sample(struct loads *loads, const struct state *state, const struct host *host);
