/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Fuzzes two protocol cores, with the input as the network between them: it delays, repeats,
 * reflects and alters their messages, and can make mac1 right again, as anyone can.
 */
#include <sodium.h>

#include "fuzz.h"
#include "wg/cookie.h"
#include "wg/hash.h"

#define SESSIONS (WG_PEER_SESSIONS + 1) /* and one arriving */
#define MESSAGES 16
#define STEPS_MAX 48

enum delivery_flag {
	DELIVERY_MAC1 = 1,
	DELIVERY_UNDER_LOAD = 2,
	DELIVERY_IPV6 = 4,
	DELIVERY_REFLECTED = 8,
	DELIVERY_RESIZED = 16,
};

struct end {
	struct wg_device device;
	struct wg_peer peer;
	struct wg_session *sessions[SESSIONS];
	struct wg_activity activity;
};

static struct world {
	struct end ends[2];
	struct wg_now now;
	uint64_t draws;
	uint32_t indices;
	struct sent {
		struct wg_output output;
		unsigned int from;
		bool accepted;
	} sent[MESSAGES];
	unsigned int sent_count;
} world, world_at_start;

static void owner_random(struct wg_device *device UNUSED, void *out, size_t len)
{
	const uint64_t seed[randombytes_SEEDBYTES / sizeof(uint64_t)] = { ++world.draws };

	randombytes_buf_deterministic(out, len, (const uint8_t *)seed);
}

static struct wg_peer *owner_peer_by_key(struct wg_device *device, const uint8_t key[WG_KEY_LEN])
{
	struct wg_peer *peer = &CONTAINER_OF(device, struct end, device)->peer;

	return memcmp(peer->public_key, key, WG_KEY_LEN) == 0 ? peer : NULL;
}

static struct wg_peer *owner_peer_by_index(struct wg_device *device, uint32_t index)
{
	struct end *end = CONTAINER_OF(device, struct end, device);

	for (size_t i = 0; i < SESSIONS; i++)
		if (end->sessions[i] && end->sessions[i]->open.index == index)
			return &end->peer;
	return NULL;
}

static struct wg_activity owner_activity(struct wg_peer *peer)
{
	return CONTAINER_OF(peer, struct end, peer)->activity;
}

static struct wg_session **session_place(struct wg_peer *peer, const struct wg_session *session)
{
	struct end *end = CONTAINER_OF(peer, struct end, peer);
	size_t i = 0;

	while (i < SESSIONS && end->sessions[i] != session)
		i++;
	REQUIRE(i < SESSIONS);
	return &end->sessions[i];
}

static struct wg_session *owner_session_new(struct wg_peer *peer)
{
	struct wg_session *session = aligned_alloc(_Alignof(struct wg_session), sizeof(*session));

	REQUIRE(session);
	*session = (struct wg_session){ .peer = peer, .open.index = ++world.indices };
	return *session_place(peer, NULL) = session;
}

static void owner_session_publish(struct wg_session *session)
{
	REQUIRE(session->open.expires && !sodium_is_zero(session->open.key, WG_KEY_LEN));
}

static void owner_session_retire(struct wg_session *session)
{
	*session_place(session->peer, session) = NULL;
	free(session);
}

static void output_keep(unsigned int from, const struct wg_output *output)
{
	REQUIRE(output->len <= sizeof(output->message));
	if (output->len)
		world.sent[world.sent_count++ % MESSAGES] = (struct sent){ *output, from, false };
}

/* Only the MACs cover the indices, and they prove nothing about the sender. */
static bool message_is_genuine(const struct sent *sent, const uint8_t *message, size_t len)
{
	size_t start = sent->output.message[0] == WG_RESPONSE ? 12 : 8;
	size_t end = len - (len == WG_COOKIE_REPLY_LEN ? 0 : sizeof(struct macs));

	return len == sent->output.len && memcmp(message, sent->output.message, 4) == 0 &&
	       memcmp(message + start, sent->output.message + start, end - start) == 0;
}

static void acceptance_check(unsigned int to, const uint8_t *message, size_t len)
{
	struct sent *sent = world.sent;

	while (sent < world.sent + MESSAGES && !message_is_genuine(sent, message, len))
		sent++;
	REQUIRE(sent < world.sent + MESSAGES && sent->from != to && !sent->accepted);
	sent->accepted = true;
}

static void message_deliver(struct input *input)
{
	const struct sent *sent =
		&world.sent[(world.sent_count - 1 - input_byte(input)) % MESSAGES];
	unsigned int flags = input_byte(input), at = input_byte(input);
	unsigned int to = flags & DELIVERY_REFLECTED ? sent->from : !sent->from;
	size_t len = flags & DELIVERY_RESIZED ? input_byte(input) : sent->output.len;
	uint8_t *message =
		input_copy((struct input){ sent->output.message, sent->output.len }, len);
	struct endpoint source = { .addr.family = flags & DELIVERY_IPV6 ? AF_INET6 : AF_INET };
	struct input patch = input_string(input);
	struct end *end = &world.ends[to];
	struct wg_output output;
	enum wg_verdict verdict;
	uint8_t before[sizeof(end->peer)];

	for (size_t i = 0; i < patch.size && at + i < len; i++)
		message[at + i] ^= patch.data[i];
	if (flags & DELIVERY_MAC1 && len >= sizeof(struct macs))
		hash_mac(message + len - sizeof(struct macs), end->device.cookie_checker.mac1_key,
			 WG_KEY_LEN, message, len - sizeof(struct macs));
	memcpy(before, &end->peer, sizeof(before));
	verdict = wg_receive(&end->device, message, len, &source, flags & DELIVERY_UNDER_LOAD,
			     world.now, &output);
	REQUIRE(output.len <= len); /* or it would amplify a flood */
	if (verdict == WG_ACCEPTED) {
		acceptance_check(to, message, len);
	} else {
		REQUIRE(!output.roam && (!output.len || verdict == WG_COOKIE_NEEDED));
		REQUIRE(memcmp(before, (const uint8_t *)&end->peer, sizeof(before)) == 0);
	}
	output_keep(to, &output);
	free(message);
}

static void step_take(struct input *input)
{
	unsigned int step = input_byte(input), side = step / 4 % 2;
	struct end *end = &world.ends[side];
	struct wg_output output;
	uint64_t time;

	switch (step % 4) {
	case 0:
		message_deliver(input);
		return;
	case 1:
		wg_peer_call(&end->peer, world.now, &output);
		break;
	case 2:
		time = input_byte(input);
		world.now.boot += time * time * 10 * MILLISECOND;
		world.now.wall += time * time * 10 * MILLISECOND;
		wg_peer_advance(&end->peer, world.now, &output);
		break;
	default: /* data arrives with the newest key */
		if (end->peer.next)
			end->peer.next->window.next = 1;
		end->activity.received = end->activity.data_received = world.now.boot;
		wg_peer_advance(&end->peer, world.now, &output);
	}
	output_keep(side, &output);
}

int LLVMFuzzerInitialize(int *argc UNUSED, char ***argv UNUSED)
{
	static const struct wg_owner owner = {
		owner_random,	   owner_peer_by_key,	  owner_peer_by_index,	owner_activity,
		owner_session_new, owner_session_publish, owner_session_retire,
	};

	world.now = (struct wg_now){ 1, 1800000000 * SECOND };
	for (uint8_t i = 0; i < 2; i++)
		REQUIRE(!wg_device_init(&world.ends[i].device, &owner,
					(uint8_t[WG_KEY_LEN]){ 1, i }));
	for (size_t i = 0; i < 2; i++) {
		struct end *end = &world.ends[i];

		REQUIRE(!wg_peer_init(&end->peer, &end->device, world.ends[!i].device.public_key));
		/* This cache is the one thing that a refused message may fill. */
		REQUIRE(!crypto_scalarmult(end->peer.handshake.static_static,
					   end->device.private_key, end->peer.public_key));
	}
	world_at_start = world;
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };

	world = world_at_start;
	for (unsigned int i = 0; i < STEPS_MAX && input.size; i++)
		step_take(&input);
	for (size_t i = 0; i < 2; i++) {
		wg_peer_wipe(&world.ends[i].peer);
		for (size_t slot = 0; slot < SESSIONS; slot++)
			REQUIRE(!world.ends[i].sessions[slot]);
	}
	return 0;
}
