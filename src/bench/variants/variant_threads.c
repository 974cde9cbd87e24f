/* SPDX-License-Identifier: BSD-3-Clause */
/* Places a variant's stages on CPUs, with one thread on each, as in the daemon. Those threads. */
#include "variant_threads.h"

#include <stdlib.h>

#include <rte_cycles.h>

#include "datapath/placement.h"
#include "moonlane/util/thread.h"

#define SPELLS_A_SECOND 100
#define RING_SIZE 256

_Static_assert(VARIANT_ITEMS_MAX < RING_SIZE, "a ring holds every item");

struct thread_plan {
	struct variant_threads *team;
	pthread_t thread;
	int cpu;
	bool rx, tx;
	unsigned int workers[WORKERS_MAX], worker_count;
	unsigned int bursts[WORKERS_MAX]; /* in the pipeline: the next one of each worker */
	uint64_t start;
} OWN_LINE;

struct variant_threads {
	cpu_set_t cpus;
	struct variant_worker *const *workers;
	struct thread_plan plans[STAGES_MAX];
	unsigned int hand_count, ready;
	struct pipeline pipeline;
	unsigned int in_flight; /* items, at most */

	bool closed OWN_LINE; /* by rx, which deals no more */
	bool over;	      /* by tx, which has sent it all */
	unsigned int dealt OWN_LINE;
	struct item items[VARIANT_ITEMS_MAX];
};

unsigned int job_workers(const struct job *job)
{
	return job->variant == VARIANT_PIPELINE ? 1 : job->workers;
}

unsigned int job_cpus(const struct job *job)
{
	return job->workers + (job->variant == VARIANT_PIPELINE ? 2 : 0);
}

/* Variants 1 and 2: each worker takes its own bursts all the way. */
static void alone_loop(struct thread_plan *plan, uint64_t end)
{
	struct variant_threads *team = plan->team;
	bool worked;

	do {
		worked = false;
		for (unsigned int i = 0; i < plan->worker_count; i++) {
			struct variant_worker *worker = team->workers[plan->workers[i]];
			struct item *item = &team->items[plan->workers[i]];

			if (!worker->flow_count || worker->send_log.count == SEND_LOG_BURSTS)
				continue;
			variant_worker_receive(worker, item);
			variant_worker_seal(worker, item, worker->send_log.count);
			variant_worker_send(worker, item);
			worked = true;
		}
	} while (worked && rte_rdtsc() < end);
}

static void rx_turn(struct variant_threads *team, struct variant_worker *worker, uint64_t end)
{
	struct item *item = &team->items[team->dealt % team->in_flight];

	if (team->closed || team->dealt - ACQUIRE(worker->send_log.count) == team->in_flight)
		return;
	/* As the daemon does, win back the lines that other cores read last. */
	for (size_t at = 0; at < offsetof(struct item, seal.clones[1]); at += 64)
		__builtin_prefetch((char *)item + at, 1);
	variant_worker_receive(worker, item);
	pipe_push(&team->pipeline.to_worker[team->dealt % team->pipeline.worker_count], item);
	if (++team->dealt == SEND_LOG_BURSTS || rte_rdtsc() >= end)
		PUBLISH(team->closed, true);
}

static void worker_turn(struct thread_plan *plan, struct variant_worker *worker, unsigned int index)
{
	const struct pipeline *pipeline = &plan->team->pipeline;
	struct item *item = pipe_pop(&pipeline->to_worker[index]);

	if (!item)
		return;
	variant_worker_seal(worker, item, plan->bursts[index]++ * pipeline->worker_count + index);
	pipe_push(&pipeline->from_worker[index], item);
}

static void tx_turn(struct variant_threads *team, struct variant_worker *worker)
{
	const struct pipeline *pipeline = &team->pipeline;
	struct item *item =
		pipe_pop(&pipeline->from_worker[worker->send_log.count % pipeline->worker_count]);

	if (item)
		variant_worker_send(worker, item);
	else if (ACQUIRE(team->closed) && worker->send_log.count == team->dealt)
		PUBLISH(team->over, true);
}

/* Variant 3. */
static void pipeline_loop(struct thread_plan *plan, uint64_t end)
{
	struct variant_threads *team = plan->team;

	while (!ACQUIRE(team->over)) {
		if (plan->rx)
			rx_turn(team, team->workers[0], end);
		for (unsigned int i = 0; i < plan->worker_count; i++)
			worker_turn(plan, team->workers[0], plan->workers[i]);
		if (plan->tx)
			tx_turn(team, team->workers[0]);
		rte_pause();
	}
}

static void *hand_main(void *argument)
{
	struct thread_plan *plan = argument;
	struct variant_threads *team = plan->team;

	rte_thread_register(); /* for a cache in the pool */
	__atomic_add_fetch(&team->ready, 1, __ATOMIC_RELAXED);
	while (READ_ONCE(team->ready) < team->hand_count && !READ_ONCE(team->over))
		sched_yield();
	plan->start = rte_rdtsc();
	(team->pipeline.worker_count ? pipeline_loop : alone_loop)(
		plan, plan->start + rte_get_tsc_hz() / SPELLS_A_SECOND);
	rte_thread_unregister();
	return NULL;
}

static int hand_start(struct thread_plan *plan)
{
	return thread_start_on(plan->cpu, &plan->thread, hand_main, plan);
}

static struct thread_plan *hand_claim(struct variant_threads *team, int cpu)
{
	for (unsigned int i = 0; i < team->hand_count; i++)
		if (team->plans[i].cpu == cpu)
			return &team->plans[i];
	team->plans[team->hand_count] = (struct thread_plan){ .team = team, .cpu = cpu };
	return &team->plans[team->hand_count++];
}

/* Takes the last CPUs, as many as the job can use. */
static void hands_place(struct variant_threads *team, const struct job *job)
{
	struct config config = { .mode = MODE_PIPELINE, .workers = job->workers };
	struct state *state = &team->workers[0]->state;
	bool pipeline = job->variant == VARIANT_PIPELINE;
	int cpus[STAGES_MAX] = { 0 };
	unsigned int count = 0;

	for (int cpu = CPU_SETSIZE - 1; cpu >= 0 && count < job_cpus(job); cpu--) {
		if (CPU_ISSET(cpu, &team->cpus)) {
			CPU_SET(cpu, &config.cores);
			cpus[count++] = cpu;
		}
	}
	team->hand_count = 0;
	if (pipeline) {
		placement_plan(state, &config);
		hand_claim(team, state->stage_cpus[STAGE_RX])->rx = true;
		hand_claim(team, state->stage_cpus[STAGE_TX])->tx = true;
	}
	for (unsigned int i = 0; i < job->workers; i++) {
		struct thread_plan *plan =
			hand_claim(team, pipeline ? state->stage_cpus[STAGE_WORKER + i]
						  : cpus[i % MAX(count, 1)]);

		plan->workers[plan->worker_count++] = i;
	}
	team->pipeline.worker_count = pipeline ? job->workers : 0;
	team->in_flight = MAX(PIPELINE_FULL / ITEM_PACKETS, 2 * job->workers);
}

int variant_threads_run(struct variant_threads *team, struct variant_worker *const *workers,
			uint64_t *start)
{
	unsigned int started = 0;
	int error = 0;

	team->workers = workers;
	team->ready = team->dealt = 0;
	team->closed = team->over = false;
	hands_place(team, &workers[0]->job);
	while (started < team->hand_count && !(error = hand_start(&team->plans[started])))
		started++;
	if (error)
		PUBLISH(team->over, true);
	*start = UINT64_MAX;
	for (unsigned int i = 0; i < started; i++) {
		pthread_join(team->plans[i].thread, NULL);
		*start = MIN(*start, team->plans[i].start);
	}
	return error;
}

static bool pipe_open(struct pipe *pipe)
{
	pipe->ring = aligned_alloc(_Alignof(struct rte_ring), rte_ring_get_memsize(RING_SIZE));
	return pipe->ring &&
	       rte_ring_init(pipe->ring, "variant", RING_SIZE, RING_F_SP_ENQ | RING_F_SC_DEQ) == 0;
}

struct variant_threads *variant_threads_new(const cpu_set_t *cpus, unsigned int workers)
{
	struct variant_threads *team =
		aligned_alloc(_Alignof(struct variant_threads), sizeof(*team));

	if (!team)
		return NULL;
	memset(team, 0, sizeof(*team));
	team->cpus = *cpus;
	for (unsigned int i = 0; i < workers; i++) {
		if (!pipe_open(&team->pipeline.to_worker[i]) ||
		    !pipe_open(&team->pipeline.from_worker[i])) {
			variant_threads_free(team);
			return NULL;
		}
	}
	return team;
}

void variant_threads_free(struct variant_threads *team)
{
	for (unsigned int i = 0; team && i < WORKERS_MAX; i++) {
		free(team->pipeline.to_worker[i].ring);
		free(team->pipeline.from_worker[i].ring);
	}
	free(team);
}
