/* SPDX-License-Identifier: BSD-3-Clause */
/* The handshake: each verdict, damaged messages, timestamps and the rotation of keys. */
#include <errno.h>
#include <sodium.h>

#include "node.h"
#include "wg/noise.h"

static struct packet packet_from_hex(const char *hex)
{
	struct packet packet = { 0 };

	assert_int_equal(sodium_hex2bin(packet.bytes, sizeof(packet.bytes), hex, strlen(hex), NULL,
					&packet.len, NULL),
			 0);
	return packet;
}

/* A refusal says nothing, and changes nothing. */
static enum wg_verdict refusal(struct node *node, struct packet packet)
{
	static struct node before;
	enum wg_verdict verdict;

	memcpy(&before, node, sizeof(before));
	verdict = node_receive(node, packet);
	assert_int_not_equal(verdict, WG_ACCEPTED);
	assert_false(node->out.len || node->out.roam || node->out.keepalive);
	assert_memory_equal(&before.peer, &node->peer, sizeof(before.peer));
	assert_memory_equal(&before.device, &node->device, sizeof(before.device));
	assert_memory_equal(before.sessions, node->sessions, sizeof(before.sessions));
	assert_memory_equal(before.published, node->published, sizeof(before.published));
	return verdict;
}

/* Recorded from wireguard-go with a's keys, which sent a ping once it had b's response. */
static void recorded_peer_is_understood(UNUSED void **state)
{
	const char *initiation = "010000005e9b426aa8585f4cbfccd0f09b6a8a8fe61b788319e2e3fc5df4fba2"
				 "fc81d1ce856c651706282daa2f516fe2c7ff88069636e4ad27cf135b2c9dc306"
				 "bc6581ca20c135c556cd41a48842506ece6fb85452e2ceea1a69aa0ed1a92819"
				 "e631a01cc3adebc753c835c5901f40290663bebe7713250a5e1f64c261162be0"
				 "286fea9d00000000000000000000000000000000";
	const char *ping = "040000004242424200000000000000009c1d40763ca60dfce3fc72dc0b6460d1"
			   "30e114ea771d5ef95842c60a3aa465ec21b2e1a1167b606672123b66851ec1d8";
	uint64_t payload;

	b.random_fixed = true;
	b.random_byte = 0x42;
	assert_int_equal(node_receive(&b, packet_from_hex(initiation)), WG_ACCEPTED);
	assert_true(node_open(&b, packet_from_hex(ping), &payload));
	assert_memory_equal(&payload, "\x45\x00\x00\x1c", 4);
}

static void responder_seals_only_once_confirmed(UNUSED void **state)
{
	assert_int_equal(node_receive(&b, node_call(&a)), WG_ACCEPTED);
	assert_true(b.out.roam && b.out.peer == &b.peer && !b.out.keepalive);
	assert_int_equal(node_receive(&a, node_message(&b)), WG_ACCEPTED);
	assert_true(a.out.roam && a.out.peer == &a.peer && a.out.keepalive && !a.out.len);
	assert_int_equal(a.peer.last_handshake, a.now.wall);
	assert_true(sodium_is_zero(a.peer.handshake.ephemeral_private, WG_KEY_LEN));
	assert_true(sodium_is_zero(a.peer.handshake.transcript.chaining_key, WG_KEY_LEN));

	time_pass(SECOND);
	node_advance(&b);
	assert_true(b.peer.next && !b.peer.current && !b.peer.last_handshake);
	nodes_send(&a, 1);
	node_advance(&b);
	assert_true(!b.peer.next && b.peer.current);
	assert_int_equal(b.peer.last_handshake, b.now.wall);
	nodes_send(&b, 2);
}

static void wrong_length_or_type_is_malformed(UNUSED void **state)
{
	for (uint8_t type = 0; type < 6; type++) {
		for (size_t len = 0; len <= WG_INITIATION_LEN; len++) {
			enum wg_verdict expected = WG_MALFORMED;

			if ((type == 1 && len == 148) || (type == 2 && len == 92))
				expected = WG_BAD_MAC1;
			if (type == 3 && len == 64)
				expected = WG_UNEXPECTED;
			assert_int_equal(refusal(&b, (struct packet){ len, { type } }), expected);
		}
	}
}

static struct packet bit_flipped(struct packet packet, size_t bit)
{
	packet.bytes[bit / 8] ^= 1 << bit % 8;
	return packet;
}

/* Only mac1 covers the sender's index, and mac2 counts only under load. */
static void every_flip_is_refused(struct node *receiver, struct packet good)
{
	for (size_t bit = 0; bit < (good.len - 16) * 8; bit++) {
		struct packet bad = bit_flipped(good, bit);

		assert_int_equal(refusal(receiver, bad), bit < 32 ? WG_MALFORMED : WG_BAD_MAC1);
		if (bit < 64 || bit >= (good.len - 32) * 8)
			continue;
		packet_sign(&bad, receiver);
		assert_int_not_equal(refusal(receiver, bad), WG_BAD_MAC1);
	}
	assert_int_equal(node_receive(receiver, bit_flipped(good, good.len * 8 - 1)), WG_ACCEPTED);
}

static void damaged_handshakes_change_nothing(UNUSED void **state)
{
	nodes_connect(&a);
	time_pass(10 * SECOND);
	every_flip_is_refused(&b, node_call(&a));
	every_flip_is_refused(&a, node_message(&b));
	nodes_send(&a, 1);
}

static void damaged_cookie_replies_change_nothing(UNUSED void **state)
{
	struct packet reply;

	b.under_load = true;
	assert_int_equal(node_receive(&b, node_call(&a)), WG_COOKIE_NEEDED);
	assert_int_equal(node_receive(&a, node_message(&b)), WG_ACCEPTED);
	time_pass(120 * SECOND);
	assert_int_equal(node_receive(&b, node_call(&a)), WG_COOKIE_NEEDED);
	reply = node_message(&b);
	for (size_t bit = 0; bit < reply.len * 8; bit++)
		assert_int_equal(refusal(&a, bit_flipped(reply, bit)), bit < 32 ? WG_MALFORMED
								       : bit < 64
									       ? WG_UNEXPECTED
									       : WG_BAD_HANDSHAKE);
	assert_int_equal(node_receive(&a, reply), WG_ACCEPTED);
	assert_int_equal(refusal(&a, reply), WG_UNEXPECTED);
}

static void wrong_keys_are_told_apart(UNUSED void **state)
{
	node_start(&a, 1, 9);
	assert_int_equal(refusal(&b, node_call(&a)), WG_BAD_MAC1);

	node_start(&a, 9, 2);
	assert_int_equal(refusal(&b, node_call(&a)), WG_UNKNOWN_KEY);
	assert_null(b.out.peer);
	assert_memory_equal(b.out.caller, a.device.public_key, WG_KEY_LEN);

	node_start(&a, 1, 2);
	a.peer.preshared_key[31] ^= 1;
	assert_int_equal(node_receive(&b, node_call(&a)), WG_ACCEPTED);
	assert_int_equal(refusal(&a, node_message(&b)), WG_BAD_RESPONSE);
	assert_ptr_equal(a.out.peer, &a.peer);
	a.peer.preshared_key[31] ^= 1;
	assert_int_equal(node_receive(&a, node_message(&b)), WG_ACCEPTED);
}

static void weak_key_is_refused_everywhere(const uint8_t key[WG_KEY_LEN])
{
	struct packet initiation, response;
	uint8_t shared[WG_KEY_LEN];

	assert_int_equal(crypto_scalarmult(shared, a.device.private_key, key), -1);
	node_start(&a, 1, 2);
	time_pass(SECOND);
	initiation = node_call(&a);
	assert_int_equal(node_receive(&b, initiation), WG_ACCEPTED);
	response = node_message(&b);
	memcpy(((struct initiation *)initiation.bytes)->ephemeral, key, WG_KEY_LEN);
	packet_sign(&initiation, &b);
	assert_int_equal(refusal(&b, initiation), WG_BAD_HANDSHAKE);
	memcpy(((struct response *)response.bytes)->ephemeral, key, WG_KEY_LEN);
	packet_sign(&response, &a);
	assert_int_equal(refusal(&a, response), WG_BAD_HANDSHAKE);

	wg_peer_wipe(&a.peer);
	assert_int_equal(wg_peer_init(&a.peer, &a.device, key), -EINVAL);
	wg_peer_call(&a.peer, a.now, &a.out);
	assert_int_equal(a.out.len + node_session_count(&a), 0);
}

static void weak_keys_are_refused(UNUSED void **state)
{
	static const char *const weak[] = {
		"00",
		"01",
		"e0eb7a7c3b41b8ae1656e3faf19fc46ada098deb9c32b1fd866205165f49b800",
		"5f9c95bca3508c24b1d0b1559c83ef5b04445cc4581c8e86d8224eddd09f1157",
		"ecffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
		"edffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
		"eeffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
	};
	static const uint8_t zero[WG_KEY_LEN];

	for (size_t i = 0; i < ARRAY_SIZE(weak); i++) {
		weak_key_is_refused_everywhere(packet_from_hex(weak[i]).bytes);
		weak_key_is_refused_everywhere(bit_flipped(packet_from_hex(weak[i]), 255).bytes);
	}
	assert_int_equal(wg_device_init(&a.device, a.device.owner, zero), -EINVAL);
}

static void own_key_gets_no_session(UNUSED void **state)
{
	uint8_t *shared = a.peer.handshake.static_static;
	struct packet initiation;

	assert_int_equal(wg_peer_init(&a.peer, &a.device, a.device.public_key), -EINVAL);
	wg_peer_call(&a.peer, a.now, &a.out);
	assert_int_equal(a.out.len + node_session_count(&a), 0);

	/* Stands for another host that has our private key, and no such check. */
	assert_int_equal(crypto_scalarmult(shared, a.device.private_key, a.device.public_key), 0);
	time_pass(5 * SECOND);
	initiation = node_call(&a);
	memset(shared, 0, WG_KEY_LEN);
	assert_int_equal(refusal(&a, initiation), WG_BAD_HANDSHAKE);
}

static void initiation_must_be_newer_and_20_ms_later(UNUSED void **state)
{
	struct packet initiations[3];

	for (size_t i = 0; i < ARRAY_SIZE(initiations); i++) {
		initiations[i] = node_call(&a);
		time_pass(5 * SECOND);
	}
	assert_int_equal(node_receive(&b, initiations[1]), WG_ACCEPTED);
	time_pass(20 * MILLISECOND - 1);
	assert_int_equal(refusal(&b, initiations[2]), WG_TOO_SOON);
	time_pass(1);
	assert_int_equal(refusal(&b, initiations[0]), WG_STALE);
	assert_int_equal(refusal(&b, initiations[1]), WG_STALE);
	assert_ptr_equal(b.out.peer, &b.peer);
	nodes_answer(&a, initiations[2]);

	wg_peer_reset(&b.peer);
	time_pass(SECOND);
	assert_int_equal(refusal(&b, initiations[2]), WG_STALE);
}

static void timestamp_is_coarse_and_always_rises(UNUSED void **state)
{
	a.now.wall = 0x6b49d200 * SECOND + 0x3affffff;
	nodes_connect(&a);
	assert_memory_equal(b.peer.handshake.newest_timestamp,
			    "\x40\0\0\0\x6b\x49\xd2\x0a\x3a\0\0\0", 12);
	for (int i = 0; i < 2; i++) {
		time_pass(6 * SECOND);
		a.now.wall -= 3600 * SECOND;
		wg_peer_reset(&a.peer);
		nodes_connect(&a);
	}
	assert_memory_equal(b.peer.handshake.newest_timestamp, "\x40\0\0\0\x6b\x49\xd2\x0b\0\0\0\0",
			    12);
}

static void restored_timestamp_refuses_replays_and_doubts_the_rest(UNUSED void **state)
{
	struct packet kept = node_call(&a), missed;
	uint64_t time;

	assert_int_equal(wg_peer_timestamp(&b.peer), 0);
	assert_int_equal(node_receive(&b, kept), WG_ACCEPTED);
	assert_false(b.out.doubtful);
	time = wg_peer_timestamp(&b.peer);
	assert_int_equal(time, a.peer.last_timestamp);
	time_pass(5 * SECOND);
	missed = node_call(&a);

	node_start(&b, 2, 1);
	wg_peer_restore_timestamp(&b.peer, time);
	assert_int_equal(node_receive(&b, kept), WG_STALE);
	nodes_connect(&b); /* our own handshake tells nothing of the peer's timestamps */
	assert_int_equal(node_receive(&b, missed), WG_ACCEPTED);
	assert_true(b.out.doubtful);

	time_pass(5 * SECOND);
	nodes_connect(&a);
	time_pass(5 * SECOND);
	assert_int_equal(node_receive(&b, node_call(&a)), WG_ACCEPTED);
	assert_false(b.out.doubtful);
}

static void odd_timestamps_are_never_restored_later_than_they_were(UNUSED void **state)
{
	static const char *const odd[] = {
		"000000000000000000000001", "4000000000000009ffffffff", "400000006b49d20affffffff",
		"4000000225c17d0e00000000", "400000044b82fa1400000000", "ffffffffffffffffffffffff",
	};
	uint8_t *newest = b.peer.handshake.newest_timestamp;

	for (size_t i = 0; i < ARRAY_SIZE(odd); i++) {
		struct packet timestamp = packet_from_hex(odd[i]);
		uint64_t time;

		memcpy(newest, timestamp.bytes, WG_TIMESTAMP_LEN);
		time = wg_peer_timestamp(&b.peer);
		assert_in_range(time, i < 2 ? 0 : b.now.wall, i < 2 ? 0 : INT64_MAX);
		node_start(&b, 2, 1);
		wg_peer_restore_timestamp(&b.peer, time);
		assert_true(memcmp(newest, timestamp.bytes, WG_TIMESTAMP_LEN) <= 0);
	}
}

static void only_the_newest_initiation_is_answered_and_once(UNUSED void **state)
{
	struct packet first = node_call(&a), second, late;

	assert_int_equal(node_receive(&b, first), WG_ACCEPTED);
	late = node_message(&b);
	time_pass(5 * SECOND);
	second = node_call(&a);
	assert_memory_not_equal(first.bytes + 4, second.bytes + 4, 4);
	assert_memory_not_equal(first.bytes + 8, second.bytes + 8, WG_KEY_LEN);
	assert_int_equal(node_session_count(&a), 1);
	assert_int_equal(refusal(&a, late), WG_UNEXPECTED);
	nodes_answer(&a, second);
	assert_int_equal(refusal(&a, node_message(&b)), WG_UNEXPECTED);
	time_pass(5 * SECOND);
	node_call(&a);
	assert_int_equal(refusal(&a, node_message(&b)), WG_UNEXPECTED);
}

static void lack_of_sessions_passes(UNUSED void **state)
{
	struct packet initiation;

	a.out_of_sessions = true;
	wg_peer_call(&a.peer, a.now, &a.out);
	assert_int_equal(a.out.len, 0);
	a.out_of_sessions = false;
	time_pass(5 * SECOND);
	node_advance(&a);
	nodes_answer(&a, node_message(&a));

	time_pass(5 * SECOND);
	initiation = node_call(&a);
	b.out_of_sessions = true;
	assert_int_equal(refusal(&b, initiation), WG_OUT_OF_SESSIONS);
	b.out_of_sessions = false;
	nodes_answer(&a, initiation);
}

static void rekey_loses_nothing_in_flight(UNUSED void **state)
{
	struct packet from_a[2], from_b;
	uint64_t payload;

	nodes_connect(&a);
	from_a[0] = node_seal(&a, 1);
	from_a[1] = node_seal(&a, 2);
	from_b = node_seal(&b, 3);
	time_pass(6 * SECOND);
	nodes_connect(&a);
	assert_true(node_open(&b, from_a[0], &payload));
	assert_true(node_open(&a, from_b, &payload));

	/* A new `next` displaces `previous`. */
	time_pass(6 * SECOND);
	assert_int_equal(node_receive(&b, node_call(&a)), WG_ACCEPTED);
	assert_int_equal(node_session_count(&b), 2);
	assert_false(node_open(&b, from_a[1], &payload));
	nodes_send(&a, 4);
	nodes_send(&b, 5);
}

static void initiator_keeps_an_unconfirmed_next_and_the_key_in_use(UNUSED void **state)
{
	const struct wg_session *current, *next;

	nodes_connect(&a);
	time_pass(6 * SECOND);
	nodes_answer(&a, node_call(&a));
	current = b.peer.current;
	next = b.peer.next;
	time_pass(6 * SECOND);
	nodes_answer(&b, node_call(&b));
	assert_true(b.peer.previous == current && b.peer.current_twin == next && !b.peer.next);
	assert_int_equal(node_session_count(&b), 3);
	nodes_send(&a, 1);
}

static void confirmation_counts_before_a_rotation(UNUSED void **state)
{
	const struct wg_session *confirmed;

	nodes_answer(&a, node_call(&a));
	confirmed = b.peer.next;
	nodes_send(&a, 1);
	time_pass(5 * SECOND);
	assert_int_equal(node_receive(&b, node_call(&a)), WG_ACCEPTED);
	assert_ptr_equal(b.peer.current, confirmed);
	nodes_send(&a, 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		NODES_TEST(recorded_peer_is_understood),
		NODES_TEST(responder_seals_only_once_confirmed),
		NODES_TEST(wrong_length_or_type_is_malformed),
		NODES_TEST(damaged_handshakes_change_nothing),
		NODES_TEST(damaged_cookie_replies_change_nothing),
		NODES_TEST(wrong_keys_are_told_apart),
		NODES_TEST(weak_keys_are_refused),
		NODES_TEST(own_key_gets_no_session),
		NODES_TEST(initiation_must_be_newer_and_20_ms_later),
		NODES_TEST(timestamp_is_coarse_and_always_rises),
		NODES_TEST(restored_timestamp_refuses_replays_and_doubts_the_rest),
		NODES_TEST(odd_timestamps_are_never_restored_later_than_they_were),
		NODES_TEST(only_the_newest_initiation_is_answered_and_once),
		NODES_TEST(lack_of_sessions_passes),
		NODES_TEST(rekey_loses_nothing_in_flight),
		NODES_TEST(initiator_keeps_an_unconfirmed_next_and_the_key_in_use),
		NODES_TEST(confirmation_counts_before_a_rotation),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
