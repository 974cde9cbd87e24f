/* SPDX-License-Identifier: BSD-3-Clause */
/* Which stage runs on which CPU. A mode is no more than that. Main thread. */
#include "placement.h"

#include <glob.h>
#include <stdlib.h>

#include "moonlane/util/log.h"

#define CPU_DIRECTORY "/sys/devices/system/cpu"

void placement_plan(struct state *state, const struct config *config)
{
	unsigned int count = 0, workers = config->mode == MODE_SINGLE ? 1 : config->workers, first;
	int cpus[CPU_SETSIZE] = { 0 };

	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &config->cores))
			cpus[count++] = cpu;
	if (config->mode == MODE_SINGLE)
		count = 1;

	/* rx takes the first CPU, and tx the second if that leaves one for the workers. */
	first = count > 2 ? 2 : count - 1;
	state->stage_count = STAGE_WORKER + workers;
	state->stage_cpus[STAGE_RX] = cpus[0];
	state->stage_cpus[STAGE_TX] = cpus[count > 2];
	for (unsigned int i = 0; i < workers; i++)
		state->stage_cpus[STAGE_WORKER + i] = cpus[first + i % (count - first)];
}

int cpu_node(int cpu)
{
	char pattern[64];
	glob_t found;
	int node = -1;

	snprintf(pattern, sizeof(pattern), CPU_DIRECTORY "/cpu%d/node[0-9]*", cpu);
	if (glob(pattern, 0, NULL, &found) == 0) {
		node = (int)strtol(found.gl_pathv[0] + strcspn(pattern, "["), NULL, 10);
		globfree(&found);
	}
	return node;
}

/* The first of the hardware threads that share this one's core. */
static int cpu_first_sibling(int cpu)
{
	char path[96], list[32] = "";
	FILE *file;

	snprintf(path, sizeof(path), CPU_DIRECTORY "/cpu%d/topology/thread_siblings_list", cpu);
	file = fopen(path, "re");
	if (!file)
		return cpu;
	if (fgets(list, sizeof(list), file))
		cpu = (int)strtol(list, NULL, 10);
	fclose(file);
	return cpu;
}

static void cpu_review(const struct state *state, unsigned int stage, int device_node)
{
	int cpu = state->stage_cpus[stage], node = cpu_node(cpu), sibling = -1;

	for (unsigned int i = 0; i < stage; i++) {
		if (state->stage_cpus[i] == cpu)
			return;
		if (cpu_first_sibling(state->stage_cpus[i]) == cpu_first_sibling(cpu))
			sibling = state->stage_cpus[i];
	}
	if (sibling >= 0)
		log_warning("CPUs %d and %d are threads of one core, and slow each other down: "
			    "put only one of them in Cores",
			    sibling, cpu);
	if (node >= 0 && device_node >= 0 && node != device_node)
		log_warning("CPU %d is on NUMA node %d, but the NIC is on node %d: "
			    "choose Cores on the NIC's node",
			    cpu, node, device_node);
}

void placement_review(const struct state *state, int device_node)
{
	for (unsigned int stage = 0; stage < state->stage_count; stage++)
		cpu_review(state, stage, device_node);
}
