/* SPDX-License-Identifier: BSD-3-Clause */
/* One end of a tunnel: a protocol core with a clock, a random source and a model data path. */
#include "node.h"

#include <blake2.h>
#include <endian.h>
#include <sodium.h>
#include <stdlib.h>

struct node a, b;

/* SplitMix64. */
uint64_t random_next(uint64_t *state)
{
	uint64_t value = *state += UINT64_C(0x9e3779b97f4a7c15);

	value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
	return value ^ value >> 31;
}

static void random_fill(struct node *node, void *out, size_t len)
{
	for (size_t i = 0; i < len; i++)
		((uint8_t *)out)[i] =
			node->random_fixed ? node->random_byte : random_next(&node->random_state);
}

static void owner_random(struct wg_device *device, void *out, size_t len)
{
	struct node *node = CONTAINER_OF(device, struct node, device);

	if (node->jitter_fixed && len == sizeof(node->jitter))
		memcpy(out, &node->jitter, len);
	else
		random_fill(node, out, len);
}

static struct wg_peer *owner_peer_by_key(struct wg_device *device, const uint8_t key[WG_KEY_LEN])
{
	struct wg_peer *peer = &CONTAINER_OF(device, struct node, device)->peer;

	return memcmp(peer->public_key, key, WG_KEY_LEN) == 0 ? peer : NULL;
}

static int slot_by_index(const struct node *node, uint32_t index)
{
	for (size_t i = 0; i < ARRAY_SIZE(node->sessions); i++)
		if (node->sessions[i] && node->sessions[i]->open.index == index)
			return (int)i;
	return -1;
}

static size_t slot_of(const struct node *node, const struct wg_session *session)
{
	for (size_t i = 0; i < ARRAY_SIZE(node->sessions); i++)
		if (node->sessions[i] == session)
			return i;
	fail_msg("the core leaks a session, or uses one that it has retired");
	abort();
}

static struct wg_peer *owner_peer_by_index(struct wg_device *device, uint32_t index)
{
	struct node *node = CONTAINER_OF(device, struct node, device);

	return slot_by_index(node, index) < 0 ? NULL : &node->peer;
}

static struct wg_activity owner_activity(struct wg_peer *peer)
{
	return CONTAINER_OF(peer, struct node, peer)->activity;
}

static struct wg_session *owner_session_new(struct wg_peer *peer)
{
	struct node *node = CONTAINER_OF(peer, struct node, peer);
	size_t slot = slot_of(node, NULL);
	struct wg_session *session;

	if (node->out_of_sessions)
		return NULL;
	session = aligned_alloc(_Alignof(struct wg_session), sizeof(*session));
	*session = (struct wg_session){ .peer = peer };
	random_fill(node, &session->open.index, sizeof(session->open.index));
	node->sessions[slot] = session;
	node->published[slot] = false;
	return session;
}

static void owner_session_publish(struct wg_session *session)
{
	struct node *node = CONTAINER_OF(session->peer, struct node, peer);
	size_t slot = slot_of(node, session);

	assert_false(node->published[slot]);
	assert_true(session->open.expires && !sodium_is_zero(session->open.key, WG_KEY_LEN));
	assert_ptr_not_equal(node->peer.current, session);
	node->published[slot] = true;
	if (node->on_publish)
		node->on_publish(session);
}

static void owner_session_retire(struct wg_session *session)
{
	struct node *node = CONTAINER_OF(session->peer, struct node, peer);

	assert_ptr_not_equal(node->peer.current, session);
	node->sessions[slot_of(node, session)] = NULL;
	free(session);
}

static const struct wg_owner owner = {
	.random = owner_random,
	.peer_by_key = owner_peer_by_key,
	.peer_by_index = owner_peer_by_index,
	.activity = owner_activity,
	.session_new = owner_session_new,
	.session_publish = owner_session_publish,
	.session_retire = owner_session_retire,
};

unsigned int node_session_count(const struct node *node)
{
	unsigned int count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(node->sessions); i++)
		count += node->sessions[i] != NULL;
	return count;
}

static void node_stop(struct node *node)
{
	wg_peer_wipe(&node->peer);
	wg_device_wipe(&node->device);
	assert_int_equal(node_session_count(node), 0);
	assert_true(sodium_is_zero((uint8_t *)&node->peer, sizeof(node->peer)));
	assert_true(sodium_is_zero((uint8_t *)&node->device, sizeof(node->device)));
}

void node_start(struct node *node, uint8_t key_byte, uint8_t peer_key_byte)
{
	uint8_t private_key[WG_KEY_LEN], public_key[WG_KEY_LEN];

	node_stop(node);
	node->activity = (struct wg_activity){ 0 };
	memset(private_key, key_byte, WG_KEY_LEN);
	assert_int_equal(wg_device_init(&node->device, &owner, private_key), 0);
	memset(private_key, peer_key_byte, WG_KEY_LEN);
	crypto_scalarmult_base(public_key, private_key);
	assert_int_equal(wg_peer_init(&node->peer, &node->device, public_key), 0);
	memset(node->peer.preshared_key, 3, WG_KEY_LEN);
}

/* The boot clock starts near zero, where a careless "now minus age" would wrap. */
static void node_setup(struct node *node, uint8_t number)
{
	*node = (struct node){
		.now = { .boot = 1, .wall = 1800000000 * SECOND },
		.address = { { .bytes = { 192, 0, 2, number }, .family = AF_INET }, 51820 },
		.random_state = number,
		.jitter_fixed = true,
	};
	node_start(node, number, 3 - number);
}

int nodes_setup(UNUSED void **state)
{
	node_setup(&a, 1);
	node_setup(&b, 2);
	return 0;
}

int nodes_teardown(UNUSED void **state)
{
	node_stop(&a);
	node_stop(&b);
	return 0;
}

void time_pass(uint64_t time)
{
	a.now.boot += time;
	a.now.wall += time;
	b.now.boot += time;
	b.now.wall += time;
}

struct packet node_message(const struct node *node)
{
	struct packet packet = { .len = node->out.len };

	assert_in_range(packet.len, 1, sizeof(packet.bytes));
	memcpy(packet.bytes, node->out.message, packet.len);
	return packet;
}

const struct wg_output *node_advance(struct node *node)
{
	wg_peer_advance(&node->peer, node->now, &node->out);
	return &node->out;
}

struct packet node_call(struct node *node)
{
	wg_peer_call(&node->peer, node->now, &node->out);
	return node_message(node);
}

/* From an odd address, and ending where its allocation does, for the sanitizers' sake. */
enum wg_verdict node_receive(struct node *node, struct packet packet)
{
	uint8_t *buffer = malloc(1 + packet.len);
	enum wg_verdict verdict;

	memcpy(buffer + 1, packet.bytes, packet.len);
	memset(&node->out, 1, sizeof(node->out));
	verdict = wg_receive(&node->device, buffer + 1, packet.len, &node_other(node)->address,
			     node->under_load, node->now, &node->out);
	free(buffer);
	return verdict;
}

void packet_sign(struct packet *packet, const struct node *receiver)
{
	uint8_t label[8 + WG_KEY_LEN] = "mac1----", key[32];
	size_t offset = packet->len - 32;

	memcpy(label + 8, receiver->device.public_key, WG_KEY_LEN);
	blake2s(key, label, NULL, sizeof(key), sizeof(label), 0);
	blake2s(packet->bytes + offset, packet->bytes, key, 16, offset, sizeof(key));
}

struct packet node_seal(struct node *node, uint64_t payload)
{
	struct wg_session *session = node->peer.current;
	size_t len = payload ? sizeof(payload) : 0;
	struct packet packet = { WG_DATA_MIN_LEN + len, { WG_DATA } };
	uint8_t nonce[12] = { 0 };
	uint64_t counter;

	if (!session || node->now.boot >= session->seal.expires ||
	    session->counter >= REJECT_AFTER_MESSAGES) {
		node->activity.wanted = node->now.boot;
		return (struct packet){ 0 };
	}
	counter = htole64(session->counter++);
	memcpy(packet.bytes + 4, &session->seal.index, 4);
	memcpy(packet.bytes + 8, &counter, 8);
	memcpy(nonce + 4, &counter, 8);
	crypto_aead_chacha20poly1305_ietf_encrypt(packet.bytes + WG_DATA_HEADER_LEN, NULL,
						  (uint8_t *)&payload, len, NULL, 0, NULL, nonce,
						  session->seal.key);
	node->activity.sent = node->now.boot;
	if (payload)
		node->activity.data_sent = node->now.boot;
	return packet;
}

bool node_open(struct node *node, struct packet packet, uint64_t *payload)
{
	uint8_t nonce[12] = { 0 }, plain[sizeof(packet.bytes)] = { 0 };
	struct wg_session *session;
	uint64_t counter;
	uint32_t index;
	int slot;

	memcpy(&index, packet.bytes + 4, 4);
	memcpy(&counter, packet.bytes + 8, 8);
	memcpy(nonce + 4, &counter, 8);
	slot = slot_by_index(node, index);
	if (packet.len < WG_DATA_MIN_LEN || slot < 0 || !node->published[slot])
		return false;
	session = node->sessions[slot];
	if (node->now.boot >= session->open.expires ||
	    crypto_aead_chacha20poly1305_ietf_decrypt(
		    plain, NULL, NULL, packet.bytes + WG_DATA_HEADER_LEN,
		    packet.len - WG_DATA_HEADER_LEN, NULL, 0, nonce, session->open.key) ||
	    !wg_window_accept(&session->window, le64toh(counter)))
		return false;
	memcpy(payload, plain, sizeof(*payload));
	node->activity.received = node->now.boot;
	if (*payload)
		node->activity.data_received = node->now.boot;
	return true;
}

void nodes_send(struct node *from, uint64_t payload)
{
	uint64_t opened = ~payload;

	assert_true(node_open(node_other(from), node_seal(from, payload), &opened));
	assert_int_equal(opened, payload);
}

void nodes_answer(struct node *initiator, struct packet initiation)
{
	struct node *responder = node_other(initiator);

	assert_int_equal(node_receive(responder, initiation), WG_ACCEPTED);
	assert_int_equal(node_receive(initiator, node_message(responder)), WG_ACCEPTED);
}

void nodes_connect(struct node *initiator)
{
	nodes_answer(initiator, node_call(initiator));
	nodes_send(initiator, 0);
	assert_int_equal(node_advance(&a)->len, 0);
	assert_int_equal(node_advance(&b)->len, 0);
}
