/* SPDX-License-Identifier: BSD-3-Clause */
/* Lends the protocol core its clock, randomness, peers and sessions. Control thread. */
#include "owner.h"

#include <sodium.h>
#include <stdlib.h>

#include "moonlane/util/clock.h"
#include "moonlane/util/secret.h"
#include "peer.h"

struct wg_now control_now(void)
{
	return (struct wg_now){ .boot = clock_boot(), .wall = clock_wall() };
}

static void owner_random(struct wg_device *device UNUSED, void *out, size_t len)
{
	randombytes_buf(out, len);
}

static struct wg_peer *owner_peer_by_key(struct wg_device *device, const uint8_t key[WG_KEY_LEN])
{
	struct control_peer *peer =
		tunnel_peer(CONTAINER_OF(device, struct control_tunnel, device), key);

	return peer ? &peer->shared.wg : NULL;
}

static struct wg_peer *owner_peer_by_index(struct wg_device *device, uint32_t index)
{
	struct registry *registry = CONTAINER_OF(device, struct control_tunnel, device)->registry;
	struct wg_session *session = registry->session_slots[index % SESSION_SLOTS];

	if (!session || session->open.index != index || session->peer->device != device)
		return NULL;
	return session->peer;
}

static struct wg_activity owner_activity(struct wg_peer *wg)
{
	const struct peer *peer = &control_peer_of_wg(wg)->shared;
	struct wg_activity activity;

	/*
	 * Each time is read before the time of what would answer it, so that no answer is missed.
	 */
	activity.data_sent = ACQUIRE(peer->seal.data_sent);
	activity.data_received = ACQUIRE(peer->open.data_received);
	activity.sent = ACQUIRE(peer->seal.sent);
	activity.received = ACQUIRE(peer->open.received);
	activity.wanted = ACQUIRE(peer->seal.wanted);
	return activity;
}

static struct wg_session *owner_session_new(struct wg_peer *peer)
{
	struct wg_session **session_slots = control_peer_of_wg(peer)->registry->session_slots;
	struct wg_session *session = secret_alloc(sizeof(*session));

	_Static_assert(SESSION_SLOTS / 4 * 3 >= WG_PEER_SESSIONS * PEERS_MAX,
		       "one try in four finds a free slot");
	if (!session)
		return NULL;
	session->peer = peer;
	session->tunnel = control_peer_of_wg(peer)->shared.tunnel;
	do
		session->open.index = randombytes_random();
	while (session_slots[session->open.index % SESSION_SLOTS]);
	session_slots[session->open.index % SESSION_SLOTS] = session;
	return session;
}

static void owner_session_publish(struct wg_session *session)
{
	struct state *state = control_peer_of_wg(session->peer)->registry->state;

	PUBLISH(state->sessions[session->open.index % SESSION_SLOTS], session);
}

static void session_free(void *session)
{
	sodium_memzero(session, sizeof(struct wg_session));
	free(session);
}

static void owner_session_retire(struct wg_session *session)
{
	struct registry *registry = control_peer_of_wg(session->peer)->registry;

	/* If it is the one that seals, peer_follow replaces it before the grace period starts. */
	registry->session_slots[session->open.index % SESSION_SLOTS] = NULL;
	PUBLISH(registry->state->sessions[session->open.index % SESSION_SLOTS], NULL);
	retire(registry->retirement, session, session_free);
}

const struct wg_owner control_owner = {
	.random = owner_random,
	.peer_by_key = owner_peer_by_key,
	.peer_by_index = owner_peer_by_index,
	.activity = owner_activity,
	.session_new = owner_session_new,
	.session_publish = owner_session_publish,
	.session_retire = owner_session_retire,
};
