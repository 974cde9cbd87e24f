/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Two cores on a bad link, for days. Each round is a storm of faults; then a calm, in which the
 * tunnel must come back and lose nothing more; then silence. Nothing may ever arrive twice, and no
 * nonce may repeat. MOONLANE_SIM_DAYS and MOONLANE_SIM_SEED choose a longer or another run.
 */
#include <stdlib.h>

#include "node.h"

#define DAY (86400 * SECOND)
/* 15 s unanswered, one retry, and a pause in the traffic on each side of them. */
#define RECOVERY (40 * SECOND)
/*
 * Until the storm's keys are gone, the protocol itself can still lose packets: after a suspend the
 * ends disagree on a key's age, and a response displaces a `previous` that the peer still uses.
 */
#define AFTERMATH (180 * SECOND)
#define HOLD_MAX 128

struct flight {
	uint64_t arrives;
	struct node *to;
	struct packet packet;
};

/* What the daemon and its users would keep around one core. */
struct site {
	struct node *node;
	uint64_t tick_at, offer_at;
	uint64_t offer_gap; /* the mean; 0 for no traffic */
	uint64_t held[HOLD_MAX];
	size_t held_count;
	uint64_t newest_received; /* payload */
	bool keepalive_owed;
};

struct weather {
	unsigned int loss, duplication, replay; /* per cent */
	uint64_t latency, spread;
	bool faults;
};

static struct {
	uint64_t random, now;
	struct weather weather;
	struct site sites[2];
	struct flight flights[1024], archive[64];
	size_t flight_count;
	bool *delivered; /* by payload */
	uint64_t last_payload;
	uint64_t *keys; /* the start of every sealing key so far */
	size_t key_count;
	uint64_t verdicts[WG_OUT_OF_SESSIONS + 1], restarts, give_ups;
} sim;

static uint64_t below(uint64_t limit)
{
	return limit ? random_next(&sim.random) % limit : 0;
}

static bool chance(unsigned int per_cent)
{
	return below(100) < per_cent;
}

/* Makes room for element number `count` of an array that only grows. */
static void *array_grow(void *array, size_t count, size_t size)
{
	if (count & (count - 1))
		return array;
	array = reallocarray(array, 2 * count + 1, size);
	assert_non_null(array);
	return array;
}

/* A counter only rises, so a nonce can repeat only if a key does. */
static void key_record(const struct wg_session *session)
{
	sim.keys = array_grow(sim.keys, sim.key_count, sizeof(*sim.keys));
	memcpy(&sim.keys[sim.key_count++], session->seal.key, sizeof(*sim.keys));
}

static void link_carry(struct flight flight)
{
	flight.arrives = sim.now + sim.weather.latency + below(sim.weather.spread);
	assert_true(sim.flight_count < ARRAY_SIZE(sim.flights));
	sim.flights[sim.flight_count++] = flight;
}

static void link_send(const struct site *from, struct packet packet)
{
	struct flight flight = { .to = node_other(from->node), .packet = packet };
	struct flight *old = &sim.archive[below(ARRAY_SIZE(sim.archive))];

	if (old->to && chance(sim.weather.replay))
		link_carry(*old);
	if (packet.bytes[0] != WG_DATA || chance(5))
		*old = flight;
	if (chance(sim.weather.loss))
		return;
	link_carry(flight);
	if (chance(sim.weather.duplication))
		link_carry(flight);
}

static bool site_seal(struct site *site, uint64_t payload)
{
	struct packet packet = node_seal(site->node, payload);

	if (packet.len)
		link_send(site, packet);
	return packet.len;
}

static void site_obey(struct site *site)
{
	const struct node *node = site->node;
	const struct wg_session *current = node->peer.current;

	if (node->out.len)
		link_send(site, node_message(node));
	if (node->out.keepalive && !(sim.weather.faults && chance(20)))
		site->keepalive_owed = true;
	if (node->out.gave_up) {
		site->held_count = 0;
		sim.give_ups++;
	}
	if (site->held_count && current && node->now.boot < current->seal.expires) {
		for (size_t i = 0; i < site->held_count; i++)
			assert_true(site_seal(site, site->held[i]));
		site->held_count = 0;
		site->keepalive_owed = false;
	}
}

static void site_advance(struct site *site)
{
	node_advance(site->node);
	site_obey(site);
}

static void site_offer(struct site *site)
{
	uint64_t payload = ++sim.last_payload;

	sim.delivered = array_grow(sim.delivered, payload, sizeof(*sim.delivered));
	sim.delivered[payload] = false;
	if (site_seal(site, payload))
		return;
	if (site->held_count < HOLD_MAX)
		site->held[site->held_count++] = payload;
	site_advance(site);
}

static void site_receive(struct site *site, struct packet packet)
{
	struct node *node = site->node;
	uint64_t payload;

	if (packet.bytes[0] != WG_DATA) {
		sim.verdicts[node_receive(node, packet)]++;
		site_obey(site);
	} else if (node_open(node, packet, &payload)) {
		if (payload) {
			assert_false(sim.delivered[payload]);
			sim.delivered[payload] = true;
			site->newest_received = MAX(site->newest_received, payload);
		}
		if (node->peer.next && !(sim.weather.faults && chance(50)))
			site_advance(site);
	}
}

/* The saved timestamps are all that survives. */
static void site_restart(struct site *site)
{
	struct node *node = site->node;
	uint64_t timestamp = node->peer.last_timestamp;
	uint64_t received = MIN(wg_peer_timestamp(&node->peer), node->now.wall);

	node_start(node, node == &a ? 1 : 2, node == &a ? 2 : 1);
	node->peer.last_timestamp = timestamp;
	wg_peer_restore_timestamp(&node->peer, received);
	node->peer.persistent_keepalive = chance(10) ? 25 : 0;
	node->now.boot = 1 + below(DAY);
	site->held_count = 0;
	sim.restarts++;
}

static void site_call(struct site *site)
{
	struct node *node = site->node;

	wg_peer_call(&node->peer, node->now, &node->out);
	site_obey(site);
}

static void site_fault(struct site *site)
{
	struct node *node = site->node;

	switch (below(800)) {
	case 0:
		site_restart(site);
		break;
	case 1: /* a suspend */
		node->now.boot += below(600 * SECOND);
		break;
	case 2:
		node->now.wall += below(2 * DAY) - DAY;
		break;
	case 3:
		wg_peer_reset(&node->peer);
		break;
	case 4:
		node->under_load = !node->under_load;
		break;
	case 5:
		node->out_of_sessions = !node->out_of_sessions && chance(30);
		break;
	case 6:
	case 7:
		site_call(&sim.sites[0]);
		site_call(&sim.sites[1]);
		break;
	default:
		break;
	}
}

static void site_step(struct site *site)
{
	if (site->keepalive_owed) {
		site->keepalive_owed = false;
		site_seal(site, 0);
	}
	if (site->offer_gap && sim.now >= site->offer_at) {
		site->offer_at = sim.now + 1 + below(2 * site->offer_gap);
		site_offer(site);
	}
	if (sim.now >= site->tick_at) {
		site->tick_at = sim.now + WG_TICK;
		if (sim.weather.faults)
			site_fault(site);
		site_advance(site);
	}
}

/* In the order of sending, where times are equal. */
static void link_step(void)
{
	for (size_t i = 0; i < sim.flight_count;) {
		struct flight flight;

		if (sim.flights[i].arrives > sim.now) {
			i++;
			continue;
		}
		flight = sim.flights[i];
		memmove(&sim.flights[i], &sim.flights[i + 1],
			(--sim.flight_count - i) * sizeof(flight));
		site_receive(&sim.sites[flight.to == &b], flight.packet);
	}
}

static uint64_t next_event(uint64_t next)
{
	for (size_t i = 0; i < sim.flight_count; i++)
		next = MIN(next, sim.flights[i].arrives);
	for (size_t i = 0; i < ARRAY_SIZE(sim.sites); i++) {
		next = MIN(next, sim.sites[i].tick_at);
		if (sim.sites[i].offer_gap)
			next = MIN(next, sim.sites[i].offer_at);
		if (sim.sites[i].keepalive_owed)
			next = MIN(next, sim.now + MILLISECOND);
	}
	return MAX(next, sim.now + 1);
}

static void sim_run(uint64_t duration)
{
	for (uint64_t end = sim.now + duration; sim.now < end;) {
		uint64_t next = next_event(end);

		time_pass(next - sim.now);
		sim.now = next;
		site_step(&sim.sites[0]);
		site_step(&sim.sites[1]);
		link_step();
	}
}

/* Each bit of `senders` gives one site traffic. */
static void traffic_set(uint64_t senders)
{
	for (size_t i = 0; i < ARRAY_SIZE(sim.sites); i++)
		sim.sites[i].offer_gap = senders >> i & 1 ? SECOND / 5 + below(3 * SECOND) : 0;
}

static void storm(void)
{
	sim.weather = (struct weather){
		.loss = chance(20) ? 100 : below(70),
		.duplication = below(30),
		.replay = below(30),
		.latency = 1 + below(200 * MILLISECOND),
		.spread = below(chance(30) ? 8 * SECOND : 50 * MILLISECOND),
		.faults = true,
	};
	traffic_set(below(4));
	sim_run(below(400 * SECOND));
}

/* Both ends get a new key at once, unless they have just had one. */
static void calls_cross(void)
{
	uint64_t first = below(2);

	site_call(&sim.sites[first]);
	sim_run(below(sim.weather.latency));
	site_call(&sim.sites[!first]);
	sim_run(SECOND);
	for (size_t i = 0; i < ARRAY_SIZE(sim.sites); i++) {
		const struct node *node = sim.sites[i].node;

		if (!node->peer.current || node->now.boot > node->peer.current->born + 7 * SECOND)
			fail_msg("site %zu has no new key at %lu s", i, sim.now / SECOND);
	}
}

static void calm(void)
{
	uint64_t first = sim.last_payload + 1, last;

	sim.weather = (struct weather){ .latency = 1 + below(100 * MILLISECOND) };
	a.out_of_sessions = b.out_of_sessions = false;
	a.under_load = b.under_load = false;
	traffic_set(1 + below(3));
	sim_run(RECOVERY);
	for (size_t i = 0; i < ARRAY_SIZE(sim.sites); i++)
		if (sim.sites[i].offer_gap && sim.sites[!i].newest_received < first)
			fail_msg("site %zu has not reconnected at %lu s", i, sim.now / SECOND);
	sim_run(AFTERMATH);
	first = sim.last_payload + 1;
	for (uint64_t crossings = below(4); crossings; crossings--) {
		calls_cross();
		sim_run(below(130 * SECOND));
	}
	sim_run(10 * SECOND + below(400 * SECOND));
	last = sim.last_payload;
	traffic_set(0);
	sim_run(SECOND);
	assert_true(first <= last);
	for (uint64_t payload = first; payload <= last; payload++)
		if (!sim.delivered[payload])
			fail_msg("packet %lu of %lu to %lu is lost, in the calm before %lu s",
				 payload, first, last, sim.now / SECOND);
}

static int key_compare(const void *left, const void *right)
{
	return memcmp(left, right, sizeof(*sim.keys));
}

static uint64_t setting(const char *name, uint64_t fallback)
{
	const char *text = getenv(name);

	return text ? strtoull(text, NULL, 10) : fallback;
}

static void tunnel_survives_days_of_faults(UNUSED void **state)
{
	uint64_t days = setting("MOONLANE_SIM_DAYS", 2), seed = setting("MOONLANE_SIM_SEED", 1);

	sim.random = seed;
	for (size_t i = 0; i < ARRAY_SIZE(sim.sites); i++) {
		struct node *node = i ? &b : &a;

		node->random_state = random_next(&sim.random);
		node->jitter_fixed = false;
		node->on_publish = key_record;
		sim.sites[i] = (struct site){ .node = node, .tick_at = below(WG_TICK) };
	}
	while (sim.now < days * DAY) {
		storm();
		calm();
		sim_run(below(chance(50) ? 1800 * SECOND : 200 * SECOND));
	}
	qsort(sim.keys, sim.key_count, sizeof(*sim.keys), key_compare);
	for (size_t i = 1; i < sim.key_count; i++)
		assert_int_not_equal(sim.keys[i - 1], sim.keys[i]);
	print_message("seed %lu, %lu days: %lu packets, %zu sessions, %lu restarts\n", seed, days,
		      sim.last_payload, sim.key_count, sim.restarts);
	free(sim.keys);
	free(sim.delivered);

	/* The storms did their work, and no honest message was taken for a damaged one. */
	assert_true(sim.restarts && sim.give_ups && sim.verdicts[WG_STALE] &&
		    sim.verdicts[WG_UNEXPECTED] && sim.verdicts[WG_COOKIE_NEEDED]);
	assert_false(sim.verdicts[WG_MALFORMED] || sim.verdicts[WG_BAD_MAC1] ||
		     sim.verdicts[WG_UNKNOWN_KEY] || sim.verdicts[WG_BAD_RESPONSE]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		NODES_TEST(tunnel_survives_days_of_faults),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
