/* SPDX-License-Identifier: BSD-3-Clause */
/* The generator from start to end: meets the gateway, and chooses the trials. Main thread. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "generator.h"
#include "moonlane/util/clock.h"
#include "moonlane/util/log.h"

#define GATEWAY_TIMEOUT (12 * SECOND) /* for three initiations */
#define ASKS_APART (100 * MILLISECOND)
#define CALLS_AT_ONCE 32
#define KEEPALIVE_SECONDS 10
#define WARM_UP_TRIES 3
/* Opening takes about a tenth of a core at so many bytes a second, with this many more a packet. */
#define CHECK_BYTES 250e6
#define CHECK_OVERHEAD 128
#define CHECK_UNPACED 16
#define SEARCH_HEADROOM 1.25 /* a gateway may do better with more in flight than the window */
#define SEARCH_RESOLUTION 0.01
#define SEARCH_STEPS_MAX 12

static bool serve_until(struct generator *gen, uint64_t deadline)
{
	if (!trial_serve(gen, clock_boot()))
		usleep(100);
	return clock_boot() < deadline && !gen_interrupted;
}

static int gateway_find(struct generator *gen, enum side side)
{
	static const uint8_t unknown[6];
	struct sites *sites = &gen->sites;
	uint64_t deadline = clock_boot() + GATEWAY_TIMEOUT, asked = 0;
	const char *name = side == SIDE_LAN ? "LAN" : "WAN";
	bool link_up = false;

	do {
		if (memcmp(sites->gateway_macs[side], unknown, sizeof(unknown)) != 0)
			return 0;
		if (clock_boot() < asked + ASKS_APART)
			continue;
		asked = clock_boot();
		link_up = device_status(gen->ports[side].device).link_up;
		if (link_up)
			sites_ask_arp(sites, side);
	} while (serve_until(gen, deadline));
	if (gen_interrupted)
		return -EINTR;
	if (link_up)
		log_error("nobody answers for %s on the %s port: check the gateway's address, and "
			  "that --lan and --wan are not swapped",
			  addr_text(&sites->gateways[side]).text, name);
	else
		log_error("the %s port has no link: start the gateway, or check the cable", name);
	return -ETIMEDOUT;
}

/* A persistent keepalive makes a peer call, and keeps its session fresh through any pause. */
static int peers_connect(struct generator *gen)
{
	struct sites *sites = &gen->sites;
	uint64_t deadline = clock_boot() + GATEWAY_TIMEOUT;
	unsigned int called = 0, done = 0;

	do {
		for (; called < MIN(sites->remote_count, done + CALLS_AT_ONCE); called++) {
			sites->remotes[called].gateway.persistent_keepalive = KEEPALIVE_SECONDS;
			sites_advance_peer(sites, called);
		}
		for (; done < called && remote_session(sites, done); done++)
			deadline = clock_boot() + GATEWAY_TIMEOUT;
		if (done == sites->remote_count)
			return 0;
	} while (serve_until(gen, deadline));
	if (gen_interrupted)
		return -EINTR;
	log_error("the gateway answers no handshake of peer %u: give it the tunnel file of this "
		  "directory, and a route to %s via %s",
		  done + 1, addr_text(&sites->endpoint).text, addr_text(&sites->router).text);
	return -ETIMEDOUT;
}

static bool memory_take(struct generator *gen)
{
	struct presealed *presealed = &gen->presealed;

	for (enum side side = SIDE_LAN; side <= SIDE_WAN; side++) {
		struct stream *stream = &gen->streams[side];

		stream->send_times = malloc(SEND_TIMES * sizeof(*stream->send_times));
		stream->orders = calloc(gen->sites.remote_count, sizeof(*stream->orders));
		if (!stream->send_times || !stream->orders)
			return false;
		explicit_bzero(stream->send_times,
			       SEND_TIMES * sizeof(*stream->send_times)); /* no faults later */
	}
	gen->newest = calloc(gen->sites.remote_count, sizeof(*gen->newest));
	if (!gen->newest)
		return false;
	if (!gen->plan->megabytes)
		return true;
	presealed->bytes = mmap(NULL, (size_t)gen->plan->megabytes << 20, PROT_READ | PROT_WRITE,
				MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (presealed->bytes == MAP_FAILED)
		return false;
	presealed->size = (size_t)gen->plan->megabytes << 20;
	madvise(presealed->bytes, presealed->size, MADV_HUGEPAGE);
	return true;
}

static int generator_start(struct generator *gen, const struct gen_lab *lab, unsigned int peers,
			   enum side first)
{
	int error;

	log_quieten();
	interrupts_catch();
	gen->check = 1;
	gen->sites = (struct sites){ .family = lab->family,
				     .remote_count = peers,
				     .send = ports_send_urgent,
				     .context = gen };
	memcpy(gen->sites.gateway_private, lab->key, WG_KEY_LEN);
	if (sites_open(&gen->sites) != 0 || !memory_take(gen)) {
		log_error("no memory for the generator; lower --memory");
		return -ENOMEM;
	}
	gen->engine = aead_select("auto");
	error = gen->engine ? ports_open(gen, lab, first) : -ENOTSUP;
	for (enum side side = first; side <= SIDE_WAN && !error; side++)
		error = gateway_find(gen, side);
	return error ? error : peers_connect(gen);
}

static void generator_stop(struct generator *gen)
{
	ports_close(gen);
	sites_close(&gen->sites);
	for (enum side side = SIDE_LAN; side <= SIDE_WAN; side++) {
		free(gen->streams[side].send_times);
		free(gen->streams[side].orders);
	}
	free(gen->newest);
	if (gen->presealed.size)
		munmap(gen->presealed.bytes, gen->presealed.size);
}

static unsigned int check_choose(const struct gen_plan *plan, double mpps, double size)
{
	if (plan->check)
		return plan->check;
	return 1 + (unsigned int)(mpps * 1e6 * (size + CHECK_OVERHEAD) / CHECK_BYTES);
}

static double size_mean(const struct sites *sites, const struct traffic *traffic)
{
	double sum = 0;

	for (unsigned int i = 0; i < SIZE_SAMPLES; i++)
		sum += traffic_size(sites, traffic, i);
	return sum / SIZE_SAMPLES;
}

/* One trial, in one direction or two. */
struct result {
	struct outcome outcomes[2];
	unsigned int count;
	double mpps, loss; /* of the worse direction */
};

/* `mpps` is 0 for as much as the gateway takes. */
static struct result measure(struct generator *gen, struct trial trial, const char *kind,
			     double mpps)
{
	const struct gen_plan *plan = gen->plan;
	struct result result = { .mpps = INFINITY };

	trial.kind = kind;
	trial.mpps = mpps;
	trial.window = plan->window || mpps > 0 ? plan->window : GEN_WINDOW;
	if (trial.direction == GEN_BOTH)
		trial.window = (trial.window + 1) / 2;
	trial.check = plan->check || mpps > 0
			      ? check_choose(plan, mpps, size_mean(&gen->sites, &trial.traffic))
			      : CHECK_UNPACED;
	result.count = trial_run(gen, &trial, result.outcomes);
	for (unsigned int i = 0; i < result.count; i++) {
		result.mpps = MIN(result.mpps, result.outcomes[i].mpps);
		result.loss = MAX(result.loss, result.outcomes[i].loss);
	}
	return result;
}

static void result_report(const struct generator *gen, struct result result)
{
	for (unsigned int i = 0; i < result.count; i++)
		report_outcome(gen->plan, &result.outcomes[i]);
}

/* Has the gateway resolve its neighbours, with small packets that are slow enough to be held. */
static int warm_up(struct generator *gen, struct trial trial)
{
	struct result result = { 0 };

	trial.traffic.size = SITES_SIZE_MIN(gen->sites.family);
	trial.seconds = 0.05;
	for (unsigned int try = 0; try < WARM_UP_TRIES && result.mpps == 0; try++)
		result = measure(gen, trial, NULL, 0.005);
	if (result.mpps > 0 || gen_interrupted)
		return 0;
	log_error("the handshake works, but nothing comes out on the %s port: check the gateway's "
		  "forwarding, routes and firewall",
		  result.outcomes[result.outcomes[0].received > 0].trial.traffic.open ? "LAN"
										      : "WAN");
	return -EIO;
}

/* RFC 2544, section 26.1, by halving. */
static int zero_loss_search(struct generator *gen, const struct trial *trial, double high)
{
	struct result best = { 0 };
	double low = 0, mpps = high;

	for (unsigned int step = 0; step < SEARCH_STEPS_MAX; step++) {
		struct result result = measure(gen, *trial, "zero_loss", mpps);

		if (gen_interrupted)
			return 0;
		if (result.loss <= gen->plan->tolerance) {
			best = result;
			low = mpps;
		} else {
			high = mpps;
		}
		if (high - low <= SEARCH_RESOLUTION * high)
			break;
		mpps = (low + high) / 2;
	}
	result_report(gen, best);
	if (!best.count)
		log_error(
			"packets are lost at every rate down to %.3g Mpps; --tolerance allows some",
			high);
	return best.count ? 0 : -ERANGE;
}

static int case_run(struct generator *gen, const struct trial *trial)
{
	const struct gen_plan *plan = gen->plan;
	int error = warm_up(gen, *trial);
	struct result most;

	if (error || gen_interrupted)
		return error;
	if (plan->zero_loss && plan->rate_count)
		return zero_loss_search(gen, trial, plan->rates[0]);
	for (unsigned int i = 0; i < plan->rate_count && !gen_interrupted; i++)
		result_report(gen, measure(gen, *trial, "paced", plan->rates[i]));
	if (plan->rate_count)
		return 0;
	most = measure(gen, *trial, "full_speed", 0);
	if (most.mpps == 0 || !(plan->zero_loss || plan->load_count))
		result_report(gen, most);
	else if (plan->zero_loss)
		return zero_loss_search(gen, trial, SEARCH_HEADROOM * most.mpps);
	for (unsigned int i = 0; i < plan->load_count && most.mpps > 0 && !gen_interrupted; i++)
		result_report(gen, measure(gen, *trial, "paced", most.mpps * plan->loads[i] / 100));
	return 0;
}

static struct trial case_of(const struct gen_plan *plan, unsigned int number)
{
	struct trial trial = { .seconds = plan->seconds };

	trial.traffic.peers = plan->peers[number % plan->peer_count];
	number /= plan->peer_count;
	trial.traffic.flows = plan->flows[number % plan->flow_count];
	number /= plan->flow_count;
	trial.traffic.size = plan->sizes[number % plan->size_count];
	trial.direction = GEN_SEAL + plan->directions[number / plan->size_count];
	return trial;
}

int gen_run(const struct gen_lab *lab, const struct gen_plan *plan)
{
	unsigned int cases =
		plan->direction_count * plan->size_count * plan->flow_count * plan->peer_count;
	struct generator gen = { .plan = plan };
	unsigned int peers = 1;
	bool found_all = true;
	int error;

	for (unsigned int i = 0; i < plan->peer_count; i++)
		peers = MAX(peers, plan->peers[i]);
	error = generator_start(&gen, lab, peers, SIDE_LAN);
	for (unsigned int i = 0; i < cases && !error && !gen_interrupted; i++) {
		struct trial trial = case_of(plan, i);

		error = case_run(&gen, &trial);
		if (error == -ERANGE) { /* a search in vain says nothing of the other cases */
			found_all = false;
			error = 0;
		}
	}
	generator_stop(&gen);
	return error || found_all ? error : -ERANGE;
}

int gen_listen(const struct gen_lab *lab, const struct gen_plan *plan)
{
	struct generator gen = { .plan = plan };
	int error = generator_start(&gen, lab, lab->peers, SIDE_WAN);
	struct outcome heard = { 0 };

	if (!error)
		fprintf(stderr, "ready: every peer has a session; the first has %s behind it\n",
			addr_text((struct addr[]){ sites_far_host(&gen.sites, 0, 1) }).text);
	for (unsigned int second = 0; !error && !gen_interrupted; second++) {
		double size = heard.mpps > 0 ? heard.gbps * 1e3 / 8 / heard.mpps : 0;
		struct trial trial = { .seconds = 1,
				       .check = check_choose(plan, heard.mpps, size) };

		if (plan->seconds > 0 && second >= plan->seconds)
			break;
		trial_listen(&gen, &trial, &heard);
		report_heard(plan, &heard);
	}
	generator_stop(&gen);
	return error;
}
