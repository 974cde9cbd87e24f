/* SPDX-License-Identifier: BSD-3-Clause */
/* Both ends initiate at once, and their messages arrive in every order, amid traffic. */
#include <sodium.h>

#include "node.h"
#include "wg/keys.h"

/*
 * A handshake is three steps: its initiation, its response and its keepalive arrive. Each bit of
 * an order says whose handshake takes the next step. In the first and last order only one calls.
 */
#define STEPS 6
#define ORDERS (1U << STEPS)

static struct node *const nodes[] = { &a, &b };

static struct {
	bool stock;	    /* b forgets what Linux and wireguard-go forget when they respond */
	bool eager;	    /* data also overtakes the handshakes' messages */
	uint32_t forfeited; /* the index of a session that b forgot while `a` still used it */
} scene;

/* Data that is overtaken by everything else. */
static struct late {
	struct packet packets[STEPS + 1];
	size_t count;
} late[2]; /* by sender */

static bool order_valid(unsigned int order)
{
	return __builtin_popcount(order) % (STEPS / 2) == 0;
}

static void stock_forget(void)
{
	keys_drop_pending(&b.peer);
	if (!b.peer.previous)
		return;
	/* Our response has overtaken our initiation. Nothing that we could do saves the old key. */
	if (b.now.boot < b.peer.current->born + SECOND)
		scene.forfeited = b.peer.previous->open.index;
	b.device.owner->session_retire(b.peer.previous);
	b.peer.previous = NULL;
}

static void data_deliver(struct node *to, struct packet packet)
{
	uint64_t payload;

	if (to == &b && memcmp(packet.bytes + 4, &scene.forfeited, sizeof(scene.forfeited)) == 0)
		return;
	assert_true(node_open(to, packet, &payload));
	assert_int_equal(node_advance(to)->len, 0);
}

static void traffic_send(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(nodes); i++) {
		if (!nodes[i]->peer.current)
			continue;
		late[i].packets[late[i].count++] = node_seal(nodes[i], 1);
		if (scene.eager)
			data_deliver(nodes[!i], node_seal(nodes[i], 1));
	}
}

/* Delivers a message of the caller's handshake, and returns the one that follows, if any. */
static struct packet step_take(struct node *caller, struct packet packet)
{
	struct node *callee = node_other(caller);

	if (packet.bytes[0] == WG_INITIATION) {
		assert_int_equal(node_receive(callee, packet), WG_ACCEPTED);
		if (scene.stock && callee == &b)
			stock_forget();
		return node_message(callee);
	}
	if (packet.bytes[0] == WG_RESPONSE) {
		bool forgotten = scene.stock && caller == &b && !b.peer.handshake.pending;

		assert_int_equal(node_receive(caller, packet),
				 forgotten ? WG_UNEXPECTED : WG_ACCEPTED);
		if (caller->out.keepalive)
			return node_seal(caller, 0);
	}
	if (packet.bytes[0] == WG_DATA)
		data_deliver(callee, packet);
	return (struct packet){ 0 };
}

static void outcome_check(uint64_t start)
{
	for (size_t i = 0; i < ARRAY_SIZE(nodes); i++) {
		const struct wg_peer *peer = &nodes[i]->peer;

		assert_true(peer->current && peer->current->born > start);
		assert_null(peer->handshake.pending);
		assert_true(sodium_is_zero(peer->handshake.ephemeral_private, WG_KEY_LEN));
		assert_true(sodium_is_zero(peer->handshake.transcript.chaining_key, WG_KEY_LEN));
		assert_true(node_session_count(nodes[i]) < WG_PEER_SESSIONS);
	}
	/* Or nobody would rekey before the key expires. */
	assert_true(a.peer.current->initiator || b.peer.current->initiator);
	/* A stock peer would keep it at its next rekey, in the place of the key in use. */
	assert_false(scene.stock && b.peer.next);
}

static void handshakes_run(unsigned int order)
{
	struct packet flights[2] = { 0 };
	uint64_t start = a.now.boot;

	late[0].count = late[1].count = 0;
	scene.forfeited = 0;
	if (order != ORDERS - 1)
		flights[0] = node_call(&a);
	if (order != 0)
		flights[1] = node_call(&b);
	traffic_send();
	for (unsigned int step = 0; step < STEPS; step++) {
		unsigned int i = order >> step & 1;

		time_pass(10 * MILLISECOND);
		flights[i] = step_take(nodes[i], flights[i]);
		traffic_send();
	}
	for (size_t i = 0; i < ARRAY_SIZE(nodes); i++)
		for (size_t k = 0; k < late[i].count; k++)
			data_deliver(nodes[!i], late[i].packets[k]);
	outcome_check(start);

	/* Neither end has a retry left. */
	time_pass(8 * SECOND);
	data_deliver(&b, node_seal(&a, 0));
	data_deliver(&a, node_seal(&b, 0));
}

/* Each order comes first, and also before and after each other one. */
static void orders_run(void)
{
	for (unsigned int first = 0; first < ORDERS; first++) {
		if (!order_valid(first))
			continue;
		node_start(&a, 1, 2);
		node_start(&b, 2, 1);
		for (unsigned int second = 0; second < ORDERS; second++) {
			if (!order_valid(second))
				continue;
			handshakes_run(first);
			handshakes_run(second);
		}
	}
}

static void scenes_run(bool stock)
{
	scene.stock = stock;
	scene.eager = false;
	orders_run();
	scene.eager = true;
	orders_run();
}

static void nothing_is_lost_with_a_stock_peer(UNUSED void **state)
{
	scenes_run(true);
}

static void nothing_is_lost_between_two_cores(UNUSED void **state)
{
	scenes_run(false);
}

static void twins_are_erased_with_the_rest(UNUSED void **state)
{
	scene.stock = scene.eager = false;
	handshakes_run(0x15);
	handshakes_run(0x15);
	assert_int_equal(node_session_count(&a), 4);
	time_pass(540 * SECOND);
	node_advance(&a);
	assert_int_equal(node_session_count(&a), 0);
}

static void initiation_outlives_our_first_response_by_5_s(UNUSED void **state)
{
	struct packet from_a = node_call(&a);

	nodes_connect(&b);
	assert_int_equal(node_receive(&b, from_a), WG_ACCEPTED);
	from_a = node_message(&b);
	time_pass(5 * SECOND - 1);
	wg_peer_reset(&b.peer);
	nodes_connect(&b);
	assert_non_null(a.peer.handshake.pending);

	time_pass(1);
	assert_int_equal(node_advance(&a)->len, 0);
	assert_true(sodium_is_zero(a.peer.handshake.ephemeral_private, WG_KEY_LEN));
	assert_int_equal(node_receive(&a, from_a), WG_UNEXPECTED);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		NODES_TEST(nothing_is_lost_with_a_stock_peer),
		NODES_TEST(nothing_is_lost_between_two_cores),
		NODES_TEST(twins_are_erased_with_the_rest),
		NODES_TEST(initiation_outlives_our_first_response_by_5_s),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
