/* SPDX-License-Identifier: BSD-3-Clause */
/* `moonlane bench path`: drives a whole gateway over in-memory ports. The benchmark's thread. */
#include "path.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include <rte_cycles.h>

#include "moonlane/util/clock.h"
#include "moonlane/util/log.h"
#include "result.h"
#include "sandbox.h"

#define STORE_BYTES ((size_t)256 << 20) /* for frames made beforehand */
#define HUGE_PAGE ((size_t)2 << 20)
#define TRIAL_BYTES ((size_t)24 << 20)
#define PACED_MICROSECONDS 120000
#define WARM_UP_PACKETS 4096
#define CALLS_AT_ONCE 64
#define SESSION_USE (100 * SECOND) /* then all call again, long before a key expires */
#define GATEWAY_TIMEOUT (20 * SECOND)
#define QUIET (30 * MILLISECOND) /* after which what has not come out is taken for shed */

struct path_bench {
	const struct bench_path *plan;
	struct sites sites; /* its last peer carries no traffic, and only makes handshakes */
	struct null_ports ports;
	struct path_trial trial;
	uint8_t *store;
	struct result *results;
	size_t result_count;
	uint64_t called;
	unsigned int rules; /* that the gateway has now */
};

static int peers_call(struct path_bench *bench)
{
	struct sites *sites = &bench->sites;
	const struct state *state = bench->ports.state;
	unsigned int called = 0, done = 0;

	bench->called = clock_boot();
	for (uint64_t moved = bench->called, tried = moved; done < sites->remote_count;) {
		for (; called < MIN(sites->remote_count, done + CALLS_AT_ONCE); called++)
			sites_call(sites, called);
		null_ports_serve(&bench->ports, sites);
		for (; done < called && remote_session(sites, done); done++)
			moved = tried = clock_boot();
		if (clock_boot() - moved > GATEWAY_TIMEOUT) {
			log_error("the gateway does not answer a handshake");
			return -ETIMEDOUT;
		}
		/*
		 * Call again after a second: the kernel makes an IPv6 address usable only a moment
		 * after the gateway has started.
		 */
		if (clock_boot() - tried > SECOND) {
			called = done;
			tried = clock_boot();
		}
	}
	/* Wait until the gateway's timers have seen that the new keys are confirmed. */
	for (uint64_t end = clock_boot() + 2 * WG_TICK;
	     clock_boot() < end || READ_ONCE(state->dealt) != READ_ONCE(state->finished);)
		null_ports_serve(&bench->ports, sites);
	return 0;
}

static size_t common_multiple(size_t a, size_t b)
{
	size_t multiple = a;

	while (multiple % b)
		multiple += a;
	return multiple;
}

/* `mpps` is 0 for as much as the gateway takes, and `total` 0 for a trial of the usual length. */
static int trial_prepare(struct path_bench *bench, const struct traffic *traffic, double mpps,
			 uint64_t total)
{
	unsigned int len = traffic_len_in(&bench->sites, traffic);
	size_t stride = roundup(len + 15, 64), room = STORE_BYTES / stride, distinct;

	if (!total) {
		total = mpps > 0 ? (uint64_t)(mpps * PACED_MICROSECONDS)
				 : TRIAL_BYTES / (stride + 64);
		/* Each flow and each peer gets a packet. */
		total = MAX(total, MAX(traffic->flows, traffic->peers));
	}
	total = MAX(total, WARM_UP_PACKETS);
	if (traffic->open)
		total = MIN(total, room);
	distinct =
		traffic->open ? total : MIN(total, common_multiple(traffic->flows, traffic->peers));
	if (distinct > room) {
		log_error("%u flows on %u peers make too many different frames", traffic->flows,
			  traffic->peers);
		return -E2BIG;
	}
	traffic_write(&bench->sites, traffic, bench->ports.state->engine, bench->store, stride,
		      distinct);
	bench->trial = (struct path_trial){
		.side = traffic->open ? SIDE_WAN : SIDE_LAN,
		.frames = bench->store,
		.stride = stride,
		.distinct = distinct,
		.len_in = len,
		.len_out = traffic_len_out(&bench->sites, traffic),
		.sequence_at = traffic_sequence_at(&bench->sites),
		.total = total,
		.cycles_apart = mpps > 0 ? (double)rte_get_tsc_hz() / 1e6 / mpps : 0,
	};
	return 0;
}

/* Returns whether a handshake and ARP or ND, started half-way through, were answered. */
static bool trial_perform(struct path_bench *bench, bool probe)
{
	unsigned int caller = bench->sites.remote_count - 1, replies = bench->sites.arp_replies;
	uint64_t moved = clock_boot(), before = 0;
	struct path_trial *trial = &bench->trial;
	bool probed = false;

	null_ports_offer(&bench->ports, trial);
	while (ACQUIRE(trial->received) < trial->total) {
		uint64_t offered = ACQUIRE(trial->offered),
			 progress = offered + READ_ONCE(trial->received);
		bool may_shed = trial->cycles_apart > 0 && offered == trial->total &&
				READ_ONCE(bench->ports.state->dealt) ==
					READ_ONCE(bench->ports.state->finished);

		if (probe && !probed && offered > trial->total / 2) {
			sites_call(&bench->sites, caller);
			sites_ask_arp(&bench->sites, trial->side);
			probed = true;
		}
		if (progress != before)
			moved = clock_boot();
		else if (clock_boot() - moved > (may_shed ? QUIET : GATEWAY_TIMEOUT))
			break;
		before = progress;
		null_ports_serve(&bench->ports, &bench->sites);
	}
	null_ports_offer(&bench->ports, NULL);
	return probed && remote_session(&bench->sites, caller) &&
	       bench->sites.arp_replies > replies;
}

/* Paced traffic may be shed, but whatever comes out must be right, and in order. */
static int trial_check(const struct path_bench *bench, const struct traffic *traffic)
{
	const struct path_trial *trial = &bench->trial;
	bool whole = trial->received == trial->total;
	uint64_t next = 0, sequence;

	if (!whole &&
	    (trial->cycles_apart == 0 || !trial->received || trial->offered < trial->total)) {
		log_error("only %ju of %ju packets came out", (uintmax_t)trial->received,
			  (uintmax_t)trial->total);
		return -EIO;
	}
	for (unsigned int i = 0; i < trial->sample_count; i++, next = sequence + 1) {
		uint64_t position = trial->samples[i].position;

		if (!traffic_check(&bench->sites, traffic, trial->samples[i].frame, &sequence) ||
		    sequence < next || (whole && sequence != position)) {
			log_error("packet %ju came out wrong, or out of order",
				  (uintmax_t)position);
			return -EIO;
		}
	}
	return 0;
}

/* By a reload, as an operator would. */
static int rules_set(struct path_bench *bench, unsigned int rules)
{
	const struct state *state = bench->ports.state;
	unsigned int version = READ_ONCE(state->filter_version);
	uint64_t end = clock_boot() + GATEWAY_TIMEOUT;

	if (rules == bench->rules)
		return 0;
	bench->rules = rules;
	if (sandbox_write_tunnel(&bench->sites, rules) && kill(getpid(), SIGHUP) == 0)
		while (READ_ONCE(state->filter_version) == version && clock_boot() < end)
			null_ports_serve(&bench->ports, &bench->sites);
	if (READ_ONCE(state->filter_version) == version) {
		log_error("the gateway does not take %u rules", rules);
		return -EIO;
	}
	for (end = clock_boot() + QUIET; clock_boot() < end;) /* until the reload is over */
		null_ports_serve(&bench->ports, &bench->sites);
	return 0;
}

/* `capacity` is the case without a load, which is measured just before in each round. */
static int round_run(struct path_bench *bench, struct result *result, struct result *capacity)
{
	double mpps =
		result->load ? capacity->rounds[result->round_count].mpps * result->load / 100 : 0;
	struct round *round = &result->rounds[result->round_count];
	int error = clock_boot() - bench->called > SESSION_USE ? peers_call(bench) : 0;

	if (!error)
		error = rules_set(bench, result->rules);
	if (!error)
		error = trial_prepare(bench, &result->traffic, mpps, 0);
	if (error)
		return error;
	round->control_passed = trial_perform(bench, result->load > 100);
	round_measure(round, bench->ports.state, &bench->trial);
	result->round_count++;
	return trial_check(bench, &result->traffic);
}

/*
 * The result to measure in that place of a round. Each case of sealing, with its loads, is followed
 * by the same of opening. That answers the gateway, which rekeys after 15 s of silence.
 */
static size_t turn_result(const struct path_bench *bench, size_t turn)
{
	size_t step = bench->plan->load_count + 1, group = turn / step;

	return group % 2 * (bench->result_count / 2) + group / 2 * step + turn % step;
}

/* Has the neighbours resolved, slowly enough for the holds, so that no round waits for one. */
static int warm_up(struct path_bench *bench, const struct traffic *traffic)
{
	int error = trial_prepare(bench, traffic, 0.05, WARM_UP_PACKETS);

	if (!error)
		trial_perform(bench, false);
	while (!error && READ_ONCE(bench->ports.state->stages[STAGE_TX].held))
		null_ports_serve(&bench->ports, &bench->sites);
	return error;
}

int bench_path_connect(struct path_bench *bench, struct state *state)
{
	size_t step = bench->plan->load_count + 1;
	int error = null_ports_open(&bench->ports, state);

	if (error) {
		log_error("cannot attach to the in-memory ports: %s", strerror(-error));
		return error;
	}
	for (enum side side = SIDE_LAN; side <= SIDE_WAN; side++)
		memcpy(bench->sites.gateway_macs[side], &state->ports[side].mac, 6);
	error = peers_call(bench);
	for (size_t i = 0; i < bench->result_count && !error; i += step)
		error = warm_up(bench, &bench->results[turn_result(bench, i)].traffic);
	return error;
}

struct sites *bench_path_sites(struct path_bench *bench)
{
	return &bench->sites;
}

int bench_path_run(struct path_bench *bench, struct state *state)
{
	size_t step = bench->plan->load_count + 1;
	int error = bench_path_connect(bench, state);

	/* The cases take turns, so that a change in the host's speed hits all alike. */
	for (unsigned int round = 0; round < bench->plan->rounds; round++) {
		for (size_t i = 0; i < bench->result_count && !error; i++) {
			struct result *result = &bench->results[turn_result(bench, i)];

			error = round_run(bench, result, result - i % step);
		}
	}
	if (!error)
		results_print(bench->plan, bench->results, bench->result_count);
	return error;
}

static bool results_plan(struct path_bench *bench)
{
	const struct bench_path *plan = bench->plan;
	size_t step = plan->load_count + 1;
	size_t filters = plan->rules ? 2 : 1;
	size_t count = 2 * step * filters * plan->size_count * plan->flow_count * plan->peer_count;

	bench->results = calloc(count, sizeof(struct result));
	if (!bench->results)
		return false;
	for (; bench->result_count < count; bench->result_count++) {
		struct result *result = &bench->results[bench->result_count];
		size_t rest = bench->result_count / step, load = bench->result_count % step;

		result->load = load ? plan->loads[load - 1] : 0;
		result->rules = rest % filters ? plan->rules : 0;
		rest /= filters;
		result->traffic.peers = plan->peers[rest % plan->peer_count];
		rest /= plan->peer_count;
		result->traffic.flows = plan->flows[rest % plan->flow_count];
		rest /= plan->flow_count;
		result->traffic.size = plan->sizes[rest % plan->size_count];
		result->traffic.open = rest >= plan->size_count;
		result->rounds = calloc(plan->rounds, sizeof(struct round));
		if (!result->rounds)
			return false;
		bench->sites.remote_count =
			MAX(bench->sites.remote_count, result->traffic.peers + 1);
	}
	return true;
}

struct path_bench *bench_path_prepare(const struct bench_path *plan, struct config **config)
{
	struct path_bench *bench = aligned_alloc(_Alignof(struct path_bench), sizeof(*bench));

	*config = NULL;
	if (bench) {
		memset(bench, 0, sizeof(*bench));
		bench->plan = plan;
		bench->sites = (struct sites){ .family = plan->family,
					       .send = null_ports_send,
					       .context = &bench->ports };
		bench->store = aligned_alloc(HUGE_PAGE, STORE_BYTES);
		madvise(bench->store, STORE_BYTES, MADV_HUGEPAGE); /* as a NIC's buffers are */
	}
	if (!bench || !bench->store || !results_plan(bench) || sites_open(&bench->sites) != 0)
		log_error("no memory for the benchmark");
	else
		*config = sandbox_enter(plan, &bench->sites);
	if (*config)
		return bench;
	bench_path_free(bench);
	return NULL;
}

void bench_path_free(struct path_bench *bench)
{
	if (!bench)
		return;
	null_ports_close(&bench->ports);
	sites_close(&bench->sites);
	for (size_t i = 0; i < bench->result_count; i++)
		free(bench->results[i].rounds);
	free(bench->results);
	free(bench->store);
	free(bench);
}
