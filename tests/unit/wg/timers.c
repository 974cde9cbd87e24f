/* SPDX-License-Identifier: BSD-3-Clause */
/* Each timer, one nanosecond before its time and at it. */
#include <sodium.h>

#include "node.h"

enum {
	NOTHING = 0,
	INITIATION = 1,
	KEEPALIVE = 2,
	RETRYING = 4,
	GAVE_UP = 8
};

static int actions(struct node *node)
{
	const struct wg_output *out = node_advance(node);

	assert_ptr_equal(out->peer, &node->peer);
	return (out->len == WG_INITIATION_LEN ? INITIATION : 0) | (out->keepalive ? KEEPALIVE : 0) |
	       (out->retrying ? RETRYING : 0) | (out->gave_up ? GAVE_UP : 0);
}

/* Nothing happens from now until `time` has passed, the end included. */
static void expect_quiet(struct node *node, uint64_t time)
{
	assert_int_equal(actions(node), NOTHING);
	while (time) {
		uint64_t step = MIN(time, WG_TICK);

		time_pass(step);
		time -= step;
		assert_int_equal(actions(node), NOTHING);
	}
}

/* It happens only once, and stays in the node's output. */
static void expect_now(struct node *node, int expected)
{
	struct wg_output first;

	assert_int_equal(actions(node), expected);
	first = node->out;
	assert_int_equal(actions(node), NOTHING);
	node->out = first;
}

static void expect_after(struct node *node, uint64_t time, int expected)
{
	expect_quiet(node, time - 1);
	time_pass(1);
	expect_now(node, expected);
}

static void packet_hold(struct node *node)
{
	assert_int_equal(node_seal(node, 1).len, 0);
}

static void handshake_is_tried_20_times(UNUSED void **state)
{
	expect_quiet(&a, SECOND);
	for (int round = 0; round < 2; round++) {
		packet_hold(&a);
		expect_now(&a, INITIATION);
		for (int i = 0; i < 19; i++)
			expect_after(&a, 5 * SECOND, INITIATION | RETRYING);
		expect_after(&a, 5 * SECOND, GAVE_UP);
		expect_quiet(&a, 540 * SECOND - 1);
		assert_int_equal(node_session_count(&a), 1);
		expect_quiet(&a, 1);
		assert_int_equal(node_session_count(&a), 0);
		assert_true(sodium_is_zero(a.peer.handshake.ephemeral_private, WG_KEY_LEN));
	}
}

static void retry_has_under_a_third_of_a_second_of_jitter(UNUSED void **state)
{
	a.jitter = JITTER_MAX - 1;
	node_call(&a);
	time_pass(SECOND);
	packet_hold(&a);
	a.jitter = JITTER_MAX;
	expect_after(&a, 4 * SECOND + JITTER_MAX - 1, INITIATION | RETRYING);
	expect_after(&a, 5 * SECOND, INITIATION | RETRYING);
}

static void held_packets_initiate_once_in_5_s(UNUSED void **state)
{
	a.jitter = JITTER_MAX - 1;
	node_call(&a);
	time_pass(5 * SECOND - 1);
	packet_hold(&a);
	expect_now(&a, NOTHING);
	time_pass(1);
	packet_hold(&a);
	expect_now(&a, INITIATION | RETRYING);
}

static void held_packet_restarts_the_count(UNUSED void **state)
{
	node_call(&a);
	for (int round = 0; round < 2; round++) {
		packet_hold(&a);
		for (int i = 0; i < 19; i++)
			expect_after(&a, 5 * SECOND, INITIATION | RETRYING);
	}
	expect_after(&a, 5 * SECOND, GAVE_UP);
}

static void held_packet_waits_for_a_fresh_next(UNUSED void **state)
{
	nodes_answer(&a, node_call(&a));
	time_pass(SECOND);
	packet_hold(&b);
	expect_quiet(&b, SECOND);
	packet_hold(&b);
	nodes_send(&a, 0);
	expect_quiet(&b, 100 * SECOND);
}

static void held_packet_is_not_forgotten(UNUSED void **state)
{
	b.jitter = 12345;
	assert_int_equal(node_receive(&b, node_call(&a)), WG_ACCEPTED);
	time_pass(SECOND);
	packet_hold(&b);
	expect_after(&b, 4 * SECOND, INITIATION);
}

static void crossing_without_an_answer_is_retried_in_5_s(UNUSED void **state)
{
	node_call(&b);
	assert_int_equal(node_receive(&b, node_call(&a)), WG_ACCEPTED);
	expect_after(&b, 5 * SECOND, INITIATION | RETRYING);
}

static void packet_held_before_the_key_came_asks_nothing(UNUSED void **state)
{
	uint64_t before = a.now.boot;

	time_pass(SECOND);
	nodes_connect(&a);
	a.activity.wanted = a.now.boot + 1; /* the data path had not yet seen the key */
	expect_quiet(&a, 200 * SECOND);
	a.activity.wanted = before;
	expect_quiet(&a, 10 * SECOND);
}

static void stamp_may_be_ahead_of_the_clock(UNUSED void **state)
{
	nodes_connect(&a);
	time_pass(180 * SECOND - 1);
	a.activity.wanted = a.now.boot + 1;
	expect_now(&a, INITIATION);
}

static void call_obeys_the_limit(UNUSED void **state)
{
	nodes_connect(&a);
	time_pass(SECOND);
	wg_peer_call(&a.peer, a.now, &a.out);
	assert_int_equal(a.out.len, 0);
	expect_after(&a, 4 * SECOND, INITIATION);
}

static void confirmation_ends_our_own_retries(UNUSED void **state)
{
	node_call(&b);
	nodes_connect(&a);
	expect_quiet(&b, 200 * SECOND);
}

static void keepalive_follows_the_first_data_by_10_s(UNUSED void **state)
{
	nodes_connect(&a);
	expect_quiet(&b, 20 * SECOND);
	nodes_send(&a, 1);
	expect_quiet(&b, 6 * SECOND);
	nodes_send(&a, 2);
	expect_after(&b, 4 * SECOND, KEEPALIVE);
	expect_quiet(&b, WG_TICK);
	nodes_send(&b, 0);
	expect_quiet(&b, 100 * SECOND);
	expect_quiet(&a, 100 * SECOND);
}

static void anything_sent_replaces_the_keepalive(UNUSED void **state)
{
	nodes_connect(&a);
	time_pass(SECOND);
	nodes_send(&a, 1);
	time_pass(1);
	nodes_send(&b, 0);
	expect_quiet(&b, 20 * SECOND);

	nodes_send(&a, 2);
	time_pass(SECOND);
	assert_int_equal(node_receive(&b, node_call(&a)), WG_ACCEPTED);
	expect_quiet(&b, 20 * SECOND);
}

static void equal_stamps_start_both_timers(UNUSED void **state)
{
	nodes_connect(&a);
	time_pass(SECOND);
	nodes_send(&a, 1);
	nodes_send(&b, 2);
	expect_after(&a, 10 * SECOND, KEEPALIVE);
	node_seal(&a, 0);
	expect_after(&a, 5 * SECOND, INITIATION | RETRYING);
}

static void lost_keepalive_is_asked_for_again(UNUSED void **state)
{
	nodes_answer(&a, node_call(&a));
	expect_after(&a, SECOND, KEEPALIVE);
	nodes_send(&a, 0);
	expect_quiet(&a, 100 * SECOND);
}

static void first_unanswered_data_initiates_after_15_s(UNUSED void **state)
{
	b.jitter = 12345;
	nodes_connect(&a);
	time_pass(SECOND);
	node_seal(&b, 1);
	expect_quiet(&b, 7 * SECOND);
	node_seal(&b, 2);
	expect_after(&b, 8 * SECOND + 12345, INITIATION | RETRYING);
}

static void anything_received_is_an_answer(UNUSED void **state)
{
	nodes_connect(&a);
	time_pass(SECOND);
	node_seal(&b, 1);
	expect_quiet(&b, 15 * SECOND - 1);
	nodes_send(&a, 0);
	expect_quiet(&b, 20 * SECOND);

	node_seal(&b, 2);
	time_pass(1);
	nodes_send(&a, 0);
	expect_quiet(&b, 20 * SECOND);

	node_seal(&b, 3);
	assert_int_equal(node_receive(&b, node_call(&a)), WG_ACCEPTED);
	expect_quiet(&b, 20 * SECOND);
}

static void initiator_rekeys_on_sending_at_120_s(UNUSED void **state)
{
	nodes_connect(&a);
	time_pass(120 * SECOND - 1);
	nodes_send(&a, 0);
	expect_quiet(&a, 1);
	nodes_send(&b, 0);
	expect_now(&b, NOTHING);
	expect_now(&a, NOTHING);
	nodes_send(&a, 0);
	expect_now(&a, INITIATION);
}

static void initiator_rekeys_on_receiving_once_at_165_s(UNUSED void **state)
{
	nodes_connect(&a);
	for (int round = 0; round < 2; round++) {
		struct packet initiation;

		time_pass(165 * SECOND - 1);
		nodes_send(&b, 0);
		expect_quiet(&a, 1);
		nodes_send(&b, 0);
		a.jitter = JITTER_MAX - 1;
		expect_now(&a, INITIATION);
		initiation = node_message(&a);
		time_pass(5 * SECOND);
		nodes_send(&b, 0);
		expect_now(&a, NOTHING);
		nodes_answer(&a, initiation);
		nodes_send(&a, 0);
		expect_now(&b, NOTHING);
	}
	time_pass(170 * SECOND);
	nodes_send(&a, 0);
	expect_now(&b, NOTHING);
}

static void either_side_rekeys_past_2_to_the_60(UNUSED void **state)
{
	nodes_connect(&a);
	time_pass(5 * SECOND);
	b.peer.current->counter = (UINT64_C(1) << 60) - 1;
	nodes_send(&b, 0);
	expect_quiet(&b, 1);
	nodes_send(&b, 0);
	expect_now(&b, INITIATION);
}

static void spent_key_is_replaced(UNUSED void **state)
{
	nodes_connect(&a);
	time_pass(5 * SECOND);
	b.peer.current->counter = REJECT_AFTER_MESSAGES;
	packet_hold(&b);
	expect_now(&b, INITIATION);
}

static void key_is_refused_at_180_s(UNUSED void **state)
{
	struct packet late;
	uint64_t payload;

	nodes_connect(&a);
	expect_quiet(&a, 180 * SECOND - 1);
	nodes_send(&b, 0);
	late = node_seal(&b, 0);
	time_pass(1);
	assert_false(node_open(&a, late, &payload));
	packet_hold(&b);
	expect_now(&b, INITIATION);
}

static void keepalive_without_a_key_initiates(UNUSED void **state)
{
	nodes_connect(&a);
	time_pass(170 * SECOND);
	nodes_send(&a, 1);
	expect_after(&b, 10 * SECOND, INITIATION);
}

static void idle_keys_are_erased_540_s_after_the_last_handshake(UNUSED void **state)
{
	nodes_connect(&a);
	time_pass(50 * SECOND);
	nodes_connect(&a);
	expect_quiet(&a, 540 * SECOND - 1);
	expect_now(&b, NOTHING);
	assert_int_equal(node_session_count(&a) + node_session_count(&b), 4);
	expect_quiet(&a, 1);
	expect_now(&b, NOTHING);
	assert_int_equal(node_session_count(&a) + node_session_count(&b), 0);
}

static void persistent_keepalive_restarts_on_any_packet(UNUSED void **state)
{
	nodes_connect(&a);
	time_pass(SECOND);
	b.peer.persistent_keepalive = 25;
	expect_now(&b, KEEPALIVE);
	nodes_send(&b, 0);
	expect_after(&b, 25 * SECOND, KEEPALIVE);
	nodes_send(&b, 0);
	expect_quiet(&b, 20 * SECOND);
	nodes_send(&a, 0);
	expect_quiet(&b, 20 * SECOND);
	nodes_send(&b, 0);
	expect_quiet(&b, 20 * SECOND);
	assert_int_equal(node_receive(&b, node_call(&a)), WG_ACCEPTED);
	expect_after(&b, 25 * SECOND, KEEPALIVE);
	nodes_send(&b, 0);
	b.peer.persistent_keepalive = 0;
	expect_quiet(&b, 100 * SECOND);
}

static void persistent_keepalive_calls_at_the_start_and_for_ever(UNUSED void **state)
{
	a.peer.persistent_keepalive = 25;
	expect_now(&a, INITIATION);
	for (int i = 0; i < 19; i++)
		expect_after(&a, 5 * SECOND, INITIATION | RETRYING);
	expect_after(&a, 5 * SECOND, GAVE_UP);
	expect_after(&a, 20 * SECOND, INITIATION);
}

static void reset_stops_all_and_can_start_again(UNUSED void **state)
{
	nodes_connect(&a);
	time_pass(5 * SECOND);
	node_call(&a);
	nodes_send(&a, 1);
	nodes_send(&b, 2);
	wg_peer_reset(&a.peer);
	assert_int_equal(node_session_count(&a), 0);
	expect_quiet(&a, 100 * SECOND);
	packet_hold(&a);
	expect_now(&a, INITIATION);
	nodes_answer(&a, node_message(&a));
}

/* Returns how far the renewal's timestamp is from that of the initiation before. */
static uint64_t renewal_step(void)
{
	uint64_t before = a.peer.last_timestamp;

	time_pass(120 * SECOND);
	nodes_send(&a, 1);
	nodes_send(&b, 1);
	expect_now(&a, INITIATION);
	return a.peer.last_timestamp - before;
}

static void renewal_finish(void)
{
	nodes_answer(&a, node_message(&a));
	nodes_send(&a, 0);
	expect_now(&a, NOTHING);
	expect_now(&b, NOTHING);
}

static void expect_clock_in_timestamp(void)
{
	assert_in_range(a.peer.last_timestamp, a.now.wall - 17 * MILLISECOND, a.now.wall);
}

static void renewals_leave_the_clock_to_a_standby(UNUSED void **state)
{
	nodes_connect(&a);
	renewal_step();
	expect_clock_in_timestamp();
	a.peer.has_standby = true;
	for (int i = 0; i < 200; i++) { /* the steps cross several whole seconds */
		renewal_finish();
		assert_in_range(renewal_step(), 1, 17 * MILLISECOND);
	}
	renewal_finish();

	/* The standby takes over, with a clock that is an hour behind. */
	wg_peer_reset(&a.peer);
	a.peer.last_timestamp = 0;
	a.now.wall -= 3600 * SECOND;
	time_pass(SECOND);
	nodes_connect(&a);
}

/* Each of these may mean that the standby has called meanwhile. */
static void any_trouble_brings_the_clock_back(UNUSED void **state)
{
	a.peer.has_standby = true;
	nodes_connect(&a);
	renewal_step();
	expect_after(&a, 5 * SECOND, INITIATION | RETRYING);
	expect_clock_in_timestamp();
	renewal_finish();

	time_pass(SECOND);
	node_seal(&a, 1);
	expect_after(&a, 15 * SECOND, INITIATION | RETRYING);
	expect_clock_in_timestamp();
	renewal_finish();

	time_pass(10 * SECOND);
	nodes_connect(&a);
	expect_clock_in_timestamp();

	time_pass(10 * SECOND);
	wg_peer_reset(&a.peer);
	packet_hold(&a);
	expect_now(&a, INITIATION);
	expect_clock_in_timestamp();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		NODES_TEST(handshake_is_tried_20_times),
		NODES_TEST(retry_has_under_a_third_of_a_second_of_jitter),
		NODES_TEST(held_packets_initiate_once_in_5_s),
		NODES_TEST(held_packet_restarts_the_count),
		NODES_TEST(held_packet_waits_for_a_fresh_next),
		NODES_TEST(held_packet_is_not_forgotten),
		NODES_TEST(crossing_without_an_answer_is_retried_in_5_s),
		NODES_TEST(packet_held_before_the_key_came_asks_nothing),
		NODES_TEST(stamp_may_be_ahead_of_the_clock),
		NODES_TEST(call_obeys_the_limit),
		NODES_TEST(confirmation_ends_our_own_retries),
		NODES_TEST(keepalive_follows_the_first_data_by_10_s),
		NODES_TEST(anything_sent_replaces_the_keepalive),
		NODES_TEST(equal_stamps_start_both_timers),
		NODES_TEST(lost_keepalive_is_asked_for_again),
		NODES_TEST(first_unanswered_data_initiates_after_15_s),
		NODES_TEST(anything_received_is_an_answer),
		NODES_TEST(initiator_rekeys_on_sending_at_120_s),
		NODES_TEST(initiator_rekeys_on_receiving_once_at_165_s),
		NODES_TEST(either_side_rekeys_past_2_to_the_60),
		NODES_TEST(spent_key_is_replaced),
		NODES_TEST(key_is_refused_at_180_s),
		NODES_TEST(keepalive_without_a_key_initiates),
		NODES_TEST(idle_keys_are_erased_540_s_after_the_last_handshake),
		NODES_TEST(persistent_keepalive_restarts_on_any_packet),
		NODES_TEST(persistent_keepalive_calls_at_the_start_and_for_ever),
		NODES_TEST(reset_stops_all_and_can_start_again),
		NODES_TEST(renewals_leave_the_clock_to_a_standby),
		NODES_TEST(any_trouble_brings_the_clock_back),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
