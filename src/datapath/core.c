/* SPDX-License-Identifier: BSD-3-Clause */
/* The loop of a data core, which polls its stages and sleeps when they are idle. Start here. */
#include "core.h"

#include <stdio.h>
#include <sys/prctl.h>

#include <rte_cycles.h>
#include <rte_rcu_qsbr.h>

#include "moonlane/device/device.h"
#include "moonlane/util/log.h"
#include "moonlane/util/secret.h"
#include "moonlane/util/thread.h"

/* Spinning for about as long as a wake-up takes keeps a busy pipeline from ever needing one. */
#define SPIN (30 * MICROSECOND)
#define SPIN_IN_FLIGHT (200 * MICROSECOND)
#define NAP_MIN (10 * MICROSECOND)
#define SLEEP_MAX (200 * MILLISECOND) /* so that held packets expire, and `turns` advances */

/* Charges the time since *clock to a stage if it had work, and returns `worked`. */
INLINE bool stage_charge(struct counters *counters, uint64_t *clock, bool worked)
{
	uint64_t now = rte_rdtsc();

	if (worked)
		COUNT(counters->cycles, now - *clock);
	COUNT(counters->turns, 1);
	*clock = now;
	return worked;
}

static void worker_serve(struct state *state, unsigned int worker, struct item *item)
{
	COUNT(state->stages[STAGE_WORKER + worker].packets, item->count);
	worker_run(state->engine, item);
}

static bool worker_poll(struct core *core, unsigned int worker)
{
	struct item *item = pipe_pop(&core->pipeline->to_worker[worker]);

	if (!item)
		return false;
	worker_serve(core->state, worker, item);
	pipe_push(&core->pipeline->from_worker[worker], item); /* the ring holds every item */
	pipe_wake(&core->pipeline->from_worker[worker]);
	return true;
}

static bool pipeline_turn(struct core *core)
{
	struct counters *stages = core->state->stages;
	uint64_t clock = rte_rdtsc();
	bool worked = false;

	if (core->rx)
		worked |= stage_charge(&stages[STAGE_RX], &clock, rx_poll(core->rx));
	for (unsigned int i = 0; i < core->worker_count; i++)
		worked |= stage_charge(&stages[STAGE_WORKER + core->workers[i]], &clock,
				       worker_poll(core, core->workers[i]));
	if (core->tx)
		worked |= stage_charge(&stages[STAGE_TX], &clock, tx_poll(core->tx));
	return worked;
}

/* The same stages, with each item handed on directly. */
static bool single_turn(struct core *core)
{
	struct counters *stages = core->state->stages;
	uint64_t clock = rte_rdtsc();
	bool worked = stage_charge(&stages[STAGE_RX], &clock, rx_poll(core->rx));
	struct item *item = rx_oldest(core->rx);

	if (item)
		worker_serve(core->state, 0, item);
	stage_charge(&stages[STAGE_WORKER], &clock, item);
	if (item)
		tx_finish(core->tx, item);
	return stage_charge(&stages[STAGE_TX], &clock, tx_poll(core->tx) || item) || worked;
}

static unsigned int core_reader(const struct core *core)
{
	return core->rx ? READER_RX : READER_TX;
}

/* Whether the core reads shared state under RCU. Workers read only their items. */
static bool core_reads(const struct core *core)
{
	return core->rx || core->tx;
}

static unsigned int core_source_count(const struct core *core)
{
	return core->rx ? core->rx->source_count : 0;
}

static void core_arm(struct core *core)
{
	struct pollfd *wait = core->waits;

	for (unsigned int i = 0; i < core->wakeup_count; i++) {
		wakeup_arm(core->wakeups[i]);
		*wait++ = (struct pollfd){ .fd = core->wakeups[i]->fd, .events = POLLIN };
	}
	for (unsigned int i = 0; i < core_source_count(core); i++)
		*wait++ = (struct pollfd){ .fd = device_arm(core->rx->sources[i].device),
					   .events = POLLIN };
	core->armed = true;
}

static void core_disarm(struct core *core)
{
	for (unsigned int i = 0; i < core->wakeup_count; i++) {
		wakeup_disarm(core->wakeups[i]);
		if (core->waits[i].revents)
			wakeup_drain(core->wakeups[i]);
	}
	for (unsigned int i = 0; i < core_source_count(core); i++)
		device_disarm(core->rx->sources[i].device);
	core->armed = false;
}

/* A device that cannot wake us is polled after a nap, which grows with the time spent idle. */
static void core_sleep(struct core *core, uint64_t idle)
{
	uint64_t timeout = SLEEP_MAX;

	for (unsigned int i = 0; i < core_source_count(core); i++)
		if (core->waits[core->wakeup_count + i].fd < 0)
			timeout = MIN(timeout, MIN(MAX(idle / 8, NAP_MIN),
						   device_nap_limit(core->rx->sources[i].device)));
	if (core_reads(core))
		rte_rcu_qsbr_thread_offline(core->state->rcu, core_reader(core));
	ppoll(core->waits, core->wakeup_count + core_source_count(core),
	      &(struct timespec){ .tv_nsec = (long)timeout }, NULL);
	if (core_reads(core))
		rte_rcu_qsbr_thread_online(core->state->rcu, core_reader(core));
}

/* Spins a little, then arms its wakeups, polls once more so as to miss nothing, and sleeps. */
static void core_idle(struct core *core)
{
	uint64_t now = rte_rdtsc(), idle;

	if (!core->idle_since)
		core->idle_since = now;
	idle = (now - core->idle_since) / (rte_get_tsc_hz() / 1000000) * MICROSECOND;
	if (core->armed) {
		core_sleep(core, idle);
		core_disarm(core);
	} else if (idle < (core->rx && core->rx->in_flight ? SPIN_IN_FLIGHT : SPIN)) {
		rte_pause();
	} else {
		core_arm(core);
	}
}

static void core_loop(struct core *core)
{
	while (!READ_ONCE(core->stop)) {
		bool worked =
			core->pipeline->worker_count ? pipeline_turn(core) : single_turn(core);

		if (core_reads(core))
			rte_rcu_qsbr_quiescent(core->state->rcu, core_reader(core));
		if (worked) {
			core->idle_since = 0;
			if (core->armed)
				core_disarm(core);
		} else if (core->busy_poll) {
			rte_pause();
		} else {
			core_idle(core);
		}
	}
}

static void *core_main(void *argument)
{
	struct core *core = argument;
	char name[16];

	snprintf(name, sizeof(name), "data-%hu", (uint16_t)core->cpu);
	pthread_setname_np(pthread_self(), name);
	prctl(PR_SET_TIMERSLACK, 1000);
	secret_stack_lock();
	/* It gives the thread its caches in the mempools, without which it is only slower. */
	if (rte_thread_register() != 0)
		log_warning("DPDK has no lcore left for CPU %d, which slows it down", core->cpu);
	if (core_reads(core))
		rte_rcu_qsbr_thread_online(core->state->rcu, core_reader(core));
	core_loop(core);
	if (core_reads(core))
		rte_rcu_qsbr_thread_offline(core->state->rcu, core_reader(core));
	rte_thread_unregister();
	return NULL;
}

int core_start(struct core *core)
{
	int error = thread_start_on(core->cpu, &core->thread, core_main, core);

	core->started = !error;
	return error;
}

void core_stop(struct core *core)
{
	if (!core->started)
		return;
	WRITE_ONCE(core->stop, true);
	wakeup_force(core->wakeups[0]);
	pthread_join(core->thread, NULL);
	core->started = false;
}
