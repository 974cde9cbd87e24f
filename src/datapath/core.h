/* SPDX-License-Identifier: BSD-3-Clause */
/* The thread of one data core, and the stages that it runs. */
#pragma once

#include <poll.h>
#include <pthread.h>

#include "datapath/rx/rx.h"
#include "datapath/tx/tx.h"

#define CORE_WAKEUPS_MAX STAGES_MAX

struct core {
	struct state *state;
	const struct pipeline *pipeline;
	struct rx *rx; /* or NULL */
	struct tx *tx; /* likewise */
	unsigned int workers[WORKERS_MAX], worker_count;
	struct wakeup *wakeups[CORE_WAKEUPS_MAX];
	unsigned int wakeup_count;
	int cpu;
	bool busy_poll;
	bool stop; /* written by the main thread */

	pthread_t thread;
	bool started;
	uint64_t idle_since; /* in TSC cycles; 0 while there is work */
	bool armed;
	struct pollfd waits[CORE_WAKEUPS_MAX + PORTS_MAX];
} OWN_LINE;

/* Returns 0 or a negative errno. */
int core_start(struct core *core);
void core_stop(struct core *core);
