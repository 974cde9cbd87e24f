/* SPDX-License-Identifier: BSD-3-Clause */
/* Places a variant's stages on CPUs, with one thread on each, as in the daemon. Those threads. */
#include "variant_threads.h"

#include <stdlib.h>

#include <rte_cycles.h>

#include "datapath/placement.h"
#include "moonlane/util/thread.h"

#define SPELLS_A_SECOND 100
#define RING_SIZE 256

_Static_assert(CREW_ITEMS_MAX < RING_SIZE, "a ring holds every item");

struct hand {
	struct crew *crew;
	pthread_t thread;
	int cpu;
	bool rx, tx;
	unsigned int workers[WORKERS_MAX], worker_count;
	unsigned int bursts[WORKERS_MAX]; /* in the pipeline: the next one of each worker */
	uint64_t start;
} OWN_LINE;

struct crew {
	cpu_set_t cpus;
	struct strand *const *strands;
	struct hand hands[STAGES_MAX];
	unsigned int hand_count, ready;
	struct pipeline pipeline;
	unsigned int in_flight; /* items, at most */

	bool closed OWN_LINE; /* by rx, which deals no more */
	bool over;	      /* by tx, which has sent it all */
	unsigned int dealt OWN_LINE;
	struct item items[CREW_ITEMS_MAX];
};

unsigned int errand_strands(const struct errand *errand)
{
	return errand->variant == VARIANT_PIPELINE ? 1 : errand->workers;
}

unsigned int errand_cpus(const struct errand *errand)
{
	return errand->workers + (errand->variant == VARIANT_PIPELINE ? 2 : 0);
}

/* Variants 1 and 2: each worker takes its own bursts all the way. */
static void alone_loop(struct hand *hand, uint64_t end)
{
	struct crew *crew = hand->crew;
	bool worked;

	do {
		worked = false;
		for (unsigned int i = 0; i < hand->worker_count; i++) {
			struct strand *strand = crew->strands[hand->workers[i]];
			struct item *item = &crew->items[hand->workers[i]];

			if (!strand->flow_count || strand->ledger.count == LEDGER_BURSTS)
				continue;
			strand_receive(strand, item);
			strand_seal(strand, item, strand->ledger.count);
			strand_send(strand, item);
			worked = true;
		}
	} while (worked && rte_rdtsc() < end);
}

static void rx_turn(struct crew *crew, struct strand *strand, uint64_t end)
{
	struct item *item = &crew->items[crew->dealt % crew->in_flight];

	if (crew->closed || crew->dealt - ACQUIRE(strand->ledger.count) == crew->in_flight)
		return;
	/* As the daemon does, win back the lines that other cores read last. */
	for (size_t at = 0; at < offsetof(struct item, seal.clones[1]); at += 64)
		__builtin_prefetch((char *)item + at, 1);
	strand_receive(strand, item);
	pipe_push(&crew->pipeline.to_worker[crew->dealt % crew->pipeline.worker_count], item);
	if (++crew->dealt == LEDGER_BURSTS || rte_rdtsc() >= end)
		PUBLISH(crew->closed, true);
}

static void worker_turn(struct hand *hand, struct strand *strand, unsigned int worker)
{
	const struct pipeline *pipeline = &hand->crew->pipeline;
	struct item *item = pipe_pop(&pipeline->to_worker[worker]);

	if (!item)
		return;
	strand_seal(strand, item, hand->bursts[worker]++ * pipeline->worker_count + worker);
	pipe_push(&pipeline->from_worker[worker], item);
}

static void tx_turn(struct crew *crew, struct strand *strand)
{
	const struct pipeline *pipeline = &crew->pipeline;
	struct item *item =
		pipe_pop(&pipeline->from_worker[strand->ledger.count % pipeline->worker_count]);

	if (item)
		strand_send(strand, item);
	else if (ACQUIRE(crew->closed) && strand->ledger.count == crew->dealt)
		PUBLISH(crew->over, true);
}

/* Variant 3. */
static void pipeline_loop(struct hand *hand, uint64_t end)
{
	struct crew *crew = hand->crew;

	while (!ACQUIRE(crew->over)) {
		if (hand->rx)
			rx_turn(crew, crew->strands[0], end);
		for (unsigned int i = 0; i < hand->worker_count; i++)
			worker_turn(hand, crew->strands[0], hand->workers[i]);
		if (hand->tx)
			tx_turn(crew, crew->strands[0]);
		rte_pause();
	}
}

static void *hand_main(void *argument)
{
	struct hand *hand = argument;
	struct crew *crew = hand->crew;

	rte_thread_register(); /* for a cache in the pool */
	__atomic_add_fetch(&crew->ready, 1, __ATOMIC_RELAXED);
	while (PEEK(crew->ready) < crew->hand_count && !PEEK(crew->over))
		sched_yield();
	hand->start = rte_rdtsc();
	(crew->pipeline.worker_count ? pipeline_loop : alone_loop)(
		hand, hand->start + rte_get_tsc_hz() / SPELLS_A_SECOND);
	rte_thread_unregister();
	return NULL;
}

static int hand_start(struct hand *hand)
{
	return thread_start_on(hand->cpu, &hand->thread, hand_main, hand);
}

static struct hand *hand_claim(struct crew *crew, int cpu)
{
	for (unsigned int i = 0; i < crew->hand_count; i++)
		if (crew->hands[i].cpu == cpu)
			return &crew->hands[i];
	crew->hands[crew->hand_count] = (struct hand){ .crew = crew, .cpu = cpu };
	return &crew->hands[crew->hand_count++];
}

/* Takes the last CPUs, as many as the errand can use. */
static void hands_place(struct crew *crew, const struct errand *errand)
{
	struct config config = { .mode = MODE_PIPELINE, .workers = errand->workers };
	struct state *state = &crew->strands[0]->state;
	bool pipeline = errand->variant == VARIANT_PIPELINE;
	int cpus[STAGES_MAX] = { 0 };
	unsigned int count = 0;

	for (int cpu = CPU_SETSIZE - 1; cpu >= 0 && count < errand_cpus(errand); cpu--) {
		if (CPU_ISSET(cpu, &crew->cpus)) {
			CPU_SET(cpu, &config.cores);
			cpus[count++] = cpu;
		}
	}
	crew->hand_count = 0;
	if (pipeline) {
		placement_plan(state, &config);
		hand_claim(crew, state->stage_cpus[STAGE_RX])->rx = true;
		hand_claim(crew, state->stage_cpus[STAGE_TX])->tx = true;
	}
	for (unsigned int i = 0; i < errand->workers; i++) {
		struct hand *hand = hand_claim(crew, pipeline ? state->stage_cpus[STAGE_WORKER + i]
							      : cpus[i % MAX(count, 1)]);

		hand->workers[hand->worker_count++] = i;
	}
	crew->pipeline.worker_count = pipeline ? errand->workers : 0;
	crew->in_flight = MAX(PIPELINE_FULL / ITEM_PACKETS, 2 * errand->workers);
}

int crew_run(struct crew *crew, struct strand *const *strands, uint64_t *start)
{
	unsigned int started = 0;
	int error = 0;

	crew->strands = strands;
	crew->ready = crew->dealt = 0;
	crew->closed = crew->over = false;
	hands_place(crew, &strands[0]->errand);
	while (started < crew->hand_count && !(error = hand_start(&crew->hands[started])))
		started++;
	if (error)
		PUBLISH(crew->over, true);
	*start = UINT64_MAX;
	for (unsigned int i = 0; i < started; i++) {
		pthread_join(crew->hands[i].thread, NULL);
		*start = MIN(*start, crew->hands[i].start);
	}
	return error;
}

static bool pipe_open(struct pipe *pipe)
{
	pipe->ring = aligned_alloc(_Alignof(struct rte_ring), rte_ring_get_memsize(RING_SIZE));
	return pipe->ring &&
	       rte_ring_init(pipe->ring, "variant", RING_SIZE, RING_F_SP_ENQ | RING_F_SC_DEQ) == 0;
}

struct crew *crew_new(const cpu_set_t *cpus, unsigned int workers)
{
	struct crew *crew = aligned_alloc(_Alignof(struct crew), sizeof(*crew));

	if (!crew)
		return NULL;
	memset(crew, 0, sizeof(*crew));
	crew->cpus = *cpus;
	for (unsigned int i = 0; i < workers; i++) {
		if (!pipe_open(&crew->pipeline.to_worker[i]) ||
		    !pipe_open(&crew->pipeline.from_worker[i])) {
			crew_free(crew);
			return NULL;
		}
	}
	return crew;
}

void crew_free(struct crew *crew)
{
	for (unsigned int i = 0; crew && i < WORKERS_MAX; i++) {
		free(crew->pipeline.to_worker[i].ring);
		free(crew->pipeline.from_worker[i].ring);
	}
	free(crew);
}
