/* SPDX-License-Identifier: BSD-3-Clause */
/* Cookies and the rate limiter. */
#include <sodium.h>

#include "node.h"
#include "wg/rate_limiter.h"

static bool has_mac2(struct packet packet)
{
	return !sodium_is_zero(packet.bytes + packet.len - 16, 16);
}

/* Gives `sender` a cookie, in answer to this message of its own. */
static void cookie_fetch(struct node *sender, struct packet packet)
{
	struct node *loaded = node_other(sender);

	loaded->under_load = true;
	assert_int_equal(node_receive(loaded, packet), WG_COOKIE_NEEDED);
	assert_int_equal(loaded->out.len, WG_COOKIE_REPLY_LEN);
	assert_false(loaded->out.roam);
	assert_int_equal(node_receive(sender, node_message(loaded)), WG_ACCEPTED);
	assert_false(sender->out.len || sender->out.roam);
}

static struct packet initiation_with_cookie(void)
{
	cookie_fetch(&a, node_call(&a));
	time_pass(5 * SECOND - 1);
	assert_int_equal(node_advance(&a)->len, 0);
	time_pass(1);
	node_advance(&a);
	return node_message(&a);
}

static void retry_passes_with_the_cookie(UNUSED void **state)
{
	nodes_answer(&a, initiation_with_cookie());
	nodes_send(&a, 1);
}

static void response_needs_a_cookie_too(UNUSED void **state)
{
	assert_int_equal(node_receive(&b, node_call(&a)), WG_ACCEPTED);
	cookie_fetch(&b, node_message(&b));
	time_pass(5 * SECOND);
	nodes_connect(&a);
}

static void mac1_comes_first_and_every_bit_of_mac2_counts(UNUSED void **state)
{
	struct packet good = initiation_with_cookie();

	for (size_t bit = (good.len - 32) * 8; bit < good.len * 8; bit++) {
		bool in_mac2 = bit >= (good.len - 16) * 8;
		struct packet bad = good;

		bad.bytes[bit / 8] ^= 1 << bit % 8;
		assert_int_equal(node_receive(&b, bad), in_mac2 ? WG_COOKIE_NEEDED : WG_BAD_MAC1);
		assert_int_equal(b.out.len, in_mac2 ? WG_COOKIE_REPLY_LEN : 0);
		assert_int_equal(node_session_count(&b), 0);
	}
	nodes_answer(&a, good);
}

static void cookie_covers_address_and_port(UNUSED void **state)
{
	struct packet initiation = initiation_with_cookie();

	a.address.port++;
	assert_int_equal(node_receive(&b, initiation), WG_COOKIE_NEEDED);
	a.address.port--;
	a.address.addr.bytes[3]++;
	assert_int_equal(node_receive(&b, initiation), WG_COOKIE_NEEDED);
	a.address.addr.bytes[3]--;
	assert_int_equal(node_receive(&b, initiation), WG_ACCEPTED);
}

static void secret_lasts_120_s(UNUSED void **state)
{
	struct packet initiation = initiation_with_cookie();

	time_pass(115 * SECOND - 1);
	assert_int_equal(node_receive(&b, initiation), WG_ACCEPTED);
	time_pass(1);
	assert_int_equal(node_receive(&b, initiation), WG_COOKIE_NEEDED);
}

static void cookie_is_used_for_115_s(UNUSED void **state)
{
	struct packet from_b = node_call(&b), first = node_call(&a);

	assert_false(has_mac2(first));
	cookie_fetch(&a, first);
	time_pass(115 * SECOND - 1);
	assert_true(has_mac2(node_call(&a)));
	time_pass(1);
	assert_int_equal(node_receive(&a, from_b), WG_ACCEPTED);
	assert_false(has_mac2(node_message(&a)));
}

static void cookie_is_bound_to_the_last_mac1(UNUSED void **state)
{
	struct packet initiation = node_call(&a);

	nodes_answer(&a, initiation);
	time_pass(5 * SECOND);
	node_call(&a);
	b.under_load = true;
	assert_int_equal(node_receive(&b, initiation), WG_COOKIE_NEEDED);
	assert_int_equal(node_receive(&a, node_message(&b)), WG_BAD_HANDSHAKE);
}

static void proven_source_gets_5_at_once_and_20_a_second(UNUSED void **state)
{
	struct packet initiation = initiation_with_cookie();

	for (int i = 0; i < 5; i++)
		assert_int_equal(node_receive(&b, initiation), i ? WG_STALE : WG_ACCEPTED);
	for (int i = 0; i < 20; i++) {
		time_pass(50 * MILLISECOND - 1);
		assert_int_equal(node_receive(&b, initiation), WG_RATE_LIMITED);
		assert_int_equal(b.out.len, 0);
		time_pass(1);
		assert_int_equal(node_receive(&b, initiation), WG_STALE);
	}
	b.under_load = false;
	assert_int_equal(node_receive(&b, initiation), WG_STALE);
}

static unsigned int burst(const char *address)
{
	unsigned int allowed = 0;
	struct addr source;

	assert_true(addr_parse(address, &source));
	for (int i = 0; i < 10; i++)
		allowed += rate_limiter_allow(&b.device.rate_limiter, &source, b.now.boot);
	return allowed;
}

static void source_is_an_address_or_a_64(UNUSED void **state)
{
	assert_int_equal(burst("32.1.13.184"), 5);
	assert_int_equal(burst("32.1.13.185"), 5);
	assert_int_equal(burst("2001:db8::1"), 5);
	assert_int_equal(burst("2001:db8::8000:0:0:2"), 0);
	assert_int_equal(burst("2001:db8:0:1::1"), 5);
	time_pass(3600 * SECOND);
	assert_int_equal(burst("2001:db8::1"), 5);
}

static void full_limiter_refuses_and_recovers(UNUSED void **state)
{
	unsigned int allowed = 0, differing = 0;

	assert_int_equal(burst("192.0.2.1"), 5);
	for (uint32_t i = 0; i < 10000; i++) {
		struct addr source = { .words = { i }, .family = AF_INET };
		bool by_b = rate_limiter_allow(&b.device.rate_limiter, &source, b.now.boot);

		allowed += by_b;
		differing +=
			by_b != rate_limiter_allow(&a.device.rate_limiter, &source, a.now.boot);
	}
	assert_int_equal(allowed, 511);
	assert_true(differing > 10); /* each device hashes with a key of its own */
	assert_int_equal(burst("192.0.2.1"), 0);
	assert_int_equal(burst("192.0.2.2"), 0);
	time_pass(50 * MILLISECOND);
	assert_int_equal(burst("192.0.2.2"), 5);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		NODES_TEST(retry_passes_with_the_cookie),
		NODES_TEST(response_needs_a_cookie_too),
		NODES_TEST(mac1_comes_first_and_every_bit_of_mac2_counts),
		NODES_TEST(cookie_covers_address_and_port),
		NODES_TEST(secret_lasts_120_s),
		NODES_TEST(cookie_is_used_for_115_s),
		NODES_TEST(cookie_is_bound_to_the_last_mac1),
		NODES_TEST(proven_source_gets_5_at_once_and_20_a_second),
		NODES_TEST(source_is_an_address_or_a_64),
		NODES_TEST(full_limiter_refuses_and_recovers),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
