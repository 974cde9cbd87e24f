/* SPDX-License-Identifier: BSD-3-Clause */
/* `moonlane bench variants`: the thesis's designs take turns, and are checked. Main thread. */
#include <errno.h>
#include <jansson.h>
#include <stdlib.h>

#include <rte_cycles.h>

#include "moonlane/util/log.h"
#include "variant_threads.h"

#define POOL_CACHE 256 /* as the daemon's */

const char *const bench_variant_names[] = { "1", "2a", "2b", "3", NULL };
const char *const bench_clone_names[] = { "burst", "packet", NULL };

struct outcome {
	struct variant_case setup;
	unsigned int queues; /* that RSS gave any flow */
	struct audit sum;
	struct turn {
		double mpps, rx_cycles;
	} * turns;
};

struct variants {
	struct nonces nonces;
	const struct bench_variants *plan;
	struct sites *sites;
	struct rte_mempool *pool;
	struct variant_threads *threads;
	struct variant_worker *workers[WORKERS_MAX];
	uint8_t *frames;
	struct outcome *outcomes;
	size_t outcome_count;
};

static void trial_begin(struct variants *bench, struct variant_case *setup)
{
	setup->frames = bench->frames;
	setup->stride = roundup(traffic_len_in(bench->sites, &setup->traffic) + 15, 32);
	setup->nonces = &bench->nonces;
	setup->first_nonce = bench->nonces.next;
	traffic_write(bench->sites, &setup->traffic, NULL, bench->frames, setup->stride,
		      setup->traffic.flows);
	for (unsigned int i = 0; i < variant_case_workers(setup); i++)
		variant_worker_begin(bench->workers[i], setup, i, variant_case_workers(setup));
}

static int trial_audit(const struct variants *bench, struct outcome *outcome, uint64_t start,
		       struct turn *turn)
{
	const struct variant_case *setup = &outcome->setup;
	const struct send_log *send_logs[WORKERS_MAX];
	uint64_t rx_cycles = 0;
	struct audit audit;
	int error;

	outcome->queues = 0;
	for (unsigned int i = 0; i < variant_case_workers(setup); i++) {
		if (!variant_worker_check(bench->workers[i]))
			return -EIO;
		if (bench->workers[i]->flow_count)
			send_logs[outcome->queues++] = &bench->workers[i]->send_log;
		rx_cycles += bench->workers[i]->rx_cycles;
	}
	error = send_logs_audit(send_logs, outcome->queues, start,
				bench->nonces.next - setup->first_nonce, &audit);
	if (error)
		return error;
	*turn = (struct turn){ audit.per_cycle * (double)rte_get_tsc_hz() / 1e6,
			       (double)rx_cycles / (double)audit.packets };
	outcome->sum.packets += audit.packets;
	outcome->sum.reordered += audit.reordered;
	outcome->sum.refused += audit.refused;
	outcome->sum.depth = MAX(outcome->sum.depth, audit.depth);
	return 0;
}

static int trial_run(struct variants *bench, struct outcome *outcome, unsigned int round)
{
	uint64_t start;
	int error;

	trial_begin(bench, &outcome->setup);
	error = variant_threads_run(bench->threads, bench->workers, &start);
	if (!error)
		error = trial_audit(bench, outcome, start, &outcome->turns[round]);
	if (error)
		log_error("variant %s failed: %s", bench_variant_names[outcome->setup.variant],
			  error == -EIO ? "a packet or a nonce came out wrong; please report this"
					: strerror(-error));
	return error;
}

static int turn_compare(const void *a, const void *b)
{
	double x = ((const struct turn *)a)->mpps, y = ((const struct turn *)b)->mpps;

	return (x > y) - (x < y);
}

/* Returns whether some of its stages had to share a CPU. */
static bool outcome_print(const struct bench_variants *plan, const struct outcome *outcome)
{
	const struct variant_case *setup = &outcome->setup;
	const struct turn *best = &outcome->turns[bench_round_reported(plan->rounds)];
	unsigned int cpus = MIN(variant_case_cpus(setup), (unsigned int)CPU_COUNT(&plan->cpus));
	const char *name = bench_variant_names[setup->variant];
	const char *clone = bench_clone_names[setup->clone_each];
	double gbps, packets = (double)outcome->sum.packets;
	double reordered = (double)outcome->sum.reordered / packets;
	double refused = (double)outcome->sum.refused / packets;
	bool shared = cpus < variant_case_cpus(setup);
	json_t *line;

	qsort(outcome->turns, plan->rounds, sizeof(struct turn), turn_compare);
	gbps = best->mpps * setup->traffic.size * 8e-3;
	if (!plan->json) {
		printf("%5u %5u %-6s %-7s %7u %4u%c %6u %7.3f %6.2f %5.0f %8.2f%% %7ju %7.3f%%\n",
		       setup->traffic.size, setup->traffic.flows, clone, name, setup->workers, cpus,
		       shared ? '*' : ' ', outcome->queues, best->mpps, gbps, best->rx_cycles,
		       100 * reordered, (uintmax_t)outcome->sum.depth, 100 * refused);
		return shared;
	}
	line = json_pack("{ss si si si ss sf sf sf si sb si sf sI sf}", "variant", name, "workers",
			 setup->workers, "flows", setup->traffic.flows, "size", setup->traffic.size,
			 "clone", clone, "mpps", best->mpps, "gbps", gbps, "rx_cycles",
			 best->rx_cycles, "cpus", cpus, "shared", shared, "queues", outcome->queues,
			 "reordered", reordered, "depth", (json_int_t)outcome->sum.depth, "refused",
			 refused);
	json_dumpf(line, stdout, JSON_REAL_PRECISION(4));
	putchar('\n');
	json_decref(line);
	return shared;
}

static void outcomes_print(const struct variants *bench)
{
	bool shared = false;

	if (!bench->plan->json)
		puts(" size flows clone  variant workers CPUs  queues    Mpps Gbit/s    rx "
		     "reordered   depth  refused");
	for (size_t i = 0; i < bench->outcome_count; i++)
		shared |= outcome_print(bench->plan, &bench->outcomes[i]);
	if (shared && !bench->plan->json)
		puts("\n* Too few CPUs: stages share one, so this is not what the design can do.");
}

/* Adds the case with each variant and number of workers. Variant 1 has only one. */
static bool outcomes_add(struct variants *bench, struct variant_case setup)
{
	const struct bench_variants *plan = bench->plan;

	for (unsigned int v = 0; v < plan->variant_count; v++) {
		bool single = plan->variants[v] == VARIANT_SINGLE;

		for (unsigned int w = 0; w < (single ? 1 : plan->worker_count); w++) {
			struct outcome *outcome = &bench->outcomes[bench->outcome_count++];

			setup.variant = plan->variants[v];
			setup.workers = single ? 1 : plan->workers[w];
			outcome->setup = setup;
			outcome->turns = calloc(plan->rounds, sizeof(struct turn));
			if (!outcome->turns)
				return false;
		}
	}
	return true;
}

static bool outcomes_plan(struct variants *bench)
{
	const struct bench_variants *plan = bench->plan;
	size_t count = (size_t)plan->size_count * plan->flow_count * plan->clone_count;

	bench->outcomes = calloc(count * plan->variant_count * MAX(plan->worker_count, 1),
				 sizeof(struct outcome));
	for (size_t i = 0; bench->outcomes && i < count; i++) {
		size_t rest = i / plan->clone_count;
		struct variant_case setup = {
			.clone_each = plan->clones[i % plan->clone_count],
			.traffic = { .size = plan->sizes[rest / plan->flow_count],
				     .flows = plan->flows[rest % plan->flow_count],
				     .peers = 1 },
		};

		if (!outcomes_add(bench, setup))
			return false;
	}
	return bench->outcomes;
}

static bool variants_open(struct variants *bench, const struct state *state, unsigned int slot)
{
	unsigned int workers = 1, buffers;

	for (unsigned int i = 0; i < bench->plan->worker_count; i++)
		workers = MAX(workers, bench->plan->workers[i]);
	buffers = VARIANT_ITEMS_MAX * ITEM_PACKETS + (workers + 2) * 2 * POOL_CACHE;
	bench->pool = pool_new_mbufs((struct pool_place){ .node = -1 }, "variants", buffers,
				     RTE_MBUF_DEFAULT_BUF_SIZE, POOL_CACHE);
	bench->threads = variant_threads_new(&bench->plan->cpus, workers);
	bench->frames = aligned_alloc(64, (size_t)BENCH_VARIANT_FLOWS_MAX * SITES_FRAME_MAX);
	for (unsigned int i = 0; i < workers; i++)
		if (!(bench->workers[i] =
			      variant_worker_new(state, slot, bench->sites, bench->pool)))
			return false;
	return bench->pool && bench->threads && bench->frames && outcomes_plan(bench);
}

static void variants_close(struct variants *bench)
{
	for (size_t i = 0; i < bench->outcome_count; i++)
		free(bench->outcomes[i].turns);
	free(bench->outcomes);
	for (unsigned int i = 0; i < WORKERS_MAX; i++)
		free(bench->workers[i]);
	free(bench->frames);
	variant_threads_free(bench->threads);
	rte_mempool_free(bench->pool);
}

int bench_variants_run(const struct bench_variants *plan, struct sites *sites,
		       const struct state *state)
{
	struct variants bench = { .nonces = { .mutex = PTHREAD_MUTEX_INITIALIZER,
					      .spinlock = RTE_SPINLOCK_INITIALIZER },
				  .plan = plan,
				  .sites = sites };
	struct addr far = sites_far_host(sites, 0, 1);
	unsigned int slot = state_allowed(state, 0, AF_INET, far.bytes);
	const struct peer *peer = state->peers[slot];
	int error = 0;

	if (!peer || !peer->session || !peer->path || !peer->path->resolved || peer->seal.holding) {
		log_error("the benchmark's gateway has no session with its peer; try again");
		return -ENOTCONN;
	}
	bench.nonces.next = peer->session->counter;
	if (!variants_open(&bench, state, slot)) {
		log_error("no memory for the benchmark; try fewer workers");
		error = -ENOMEM;
	}
	/* The cases take turns, so that a change in the host's speed hits all alike. */
	for (unsigned int round = 0; round < plan->rounds; round++)
		for (size_t i = 0; i < bench.outcome_count && !error; i++)
			error = trial_run(&bench, &bench.outcomes[i], round);
	if (!error)
		outcomes_print(&bench);
	variants_close(&bench);
	return error;
}
