/* SPDX-License-Identifier: BSD-3-Clause */
/* Which stage runs on which CPU. A mode is no more than that. Main thread. */
#pragma once

#include "moonlane/state/state.h"

/* Fills in stage_count and stage_cpus. */
void placement_plan(struct state *state, const struct config *config);
/* Warns of stages on sibling threads, or away from the NICs' node, which is -1 if unknown. */
void placement_review(const struct state *state, int device_node);
/* -1 if unknown. */
int cpu_node(int cpu);
