/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What each handshake message does to a peer, once it has passed its MACs. Nothing in the peer
 * changes before the whole message has verified. Control thread.
 */
#include "handshake.h"

#include <sodium.h>

#include "constants.h"
#include "cookie.h"
#include "keys.h"
#include "noise.h"
#include "timers.h"

/* Wipes a handshake's secrets on every way out of the function that declares it. */
#define WIPED __attribute__((cleanup(noise_wipe)))

static void noise_wipe(struct noise *noise)
{
	sodium_memzero(noise, sizeof(*noise));
}

static void message_emit(struct wg_peer *peer, const void *message, size_t len, uint64_t now,
			 struct wg_output *out)
{
	memcpy(out->message, message, len);
	out->len = len;
	cookie_add_macs(peer, out->message, len, now);
}

/*
 * The lower bound for an initiation's timestamp. After a failover, the peer ignores the standby
 * until its clock passes our last timestamp. So with a standby, a rekey raises the timestamp as
 * little as it can, and the standby's clock may lag by as long as we have been active.
 */
static uint64_t timestamp_least(const struct wg_peer *peer, struct wg_now now)
{
	return peer->has_standby && peer->handshake.answered ? 0 : now.wall;
}

void handshake_initiate(struct wg_peer *peer, struct wg_now now, struct wg_output *out)
{
	struct wg_handshake *handshake = &peer->handshake;
	uint64_t least = timestamp_least(peer, now);
	struct initiation initiation = { 0 };
	struct noise noise WIPED = { 0 };

	/*
	 * Start the timers first, so that an initiation that cannot be made is retried like a lost
	 * one.
	 */
	timers_initiation_sent(peer, now.boot);
	keys_drop_pending(peer);
	handshake->answered = false;
	if (!noise_create_initiation(&noise, peer, least, &initiation))
		return;
	handshake->pending = peer->device->owner->session_new(peer);
	if (!handshake->pending)
		return;
	handshake->transcript = noise.transcript;
	memcpy(handshake->ephemeral_private, noise.ephemeral_private, WG_KEY_LEN);
	initiation.sender = handshake->pending->open.index;
	message_emit(peer, &initiation, sizeof(initiation), now.boot, out);
}

static void session_begin(struct wg_session *session, const struct noise *noise,
			  uint32_t remote_index, struct wg_now now)
{
	struct wg_peer *peer = session->peer;

	/* Promote `next` first if data has confirmed it, or keys_add() would discard it. */
	timers_learn(peer, now);
	session->seal.index = remote_index;
	noise_split(noise, session);
	keys_add(peer, session, now.boot);
}

enum wg_verdict handshake_respond(struct wg_device *device, const struct initiation *initiation,
				  struct wg_now now, struct wg_output *out)
{
	struct noise noise WIPED = { 0 };
	enum wg_verdict verdict = noise_consume_initiation(&noise, device, initiation, out);
	struct wg_peer *peer = out->peer;
	struct response response = { .receiver = initiation->sender };
	struct wg_session *session;

	if (verdict != WG_ACCEPTED)
		return verdict;
	if (memcmp(noise.timestamp, peer->handshake.newest_timestamp, WG_TIMESTAMP_LEN) <= 0)
		return WG_STALE;
	if (now.boot < peer->handshake.accept_from)
		return WG_TOO_SOON;
	if (!noise_create_response(&noise, peer, initiation, &response))
		return WG_BAD_HANDSHAKE;
	session = device->owner->session_new(peer);
	if (!session)
		return WG_OUT_OF_SESSIONS;

	memcpy(peer->handshake.newest_timestamp, noise.timestamp, WG_TIMESTAMP_LEN);
	peer->handshake.accept_from = now.boot + SECOND / INITIATIONS_PER_SECOND;
	session_begin(session, &noise, initiation->sender, now);
	response.sender = session->open.index;
	message_emit(peer, &response, sizeof(response), now.boot, out);
	timers_response_sent(peer, now.boot);
	out->roam = true;
	out->doubtful = peer->handshake.timestamp_restored;
	return WG_ACCEPTED;
}

enum wg_verdict handshake_finish(struct wg_device *device, const struct response *response,
				 struct wg_now now, struct wg_output *out)
{
	struct wg_peer *peer = device->owner->peer_by_index(device, response->receiver);
	struct wg_session *session = peer ? peer->handshake.pending : NULL;
	struct noise noise WIPED = { 0 };
	enum wg_verdict verdict;

	out->peer = peer;
	if (!session || session->open.index != response->receiver)
		return WG_UNEXPECTED;
	verdict = noise_consume_response(&noise, peer, response);
	if (verdict != WG_ACCEPTED)
		return verdict;

	peer->handshake.pending = NULL; /* the session stays, and only the secrets go */
	keys_drop_pending(peer);
	peer->handshake.answered = true;
	session->initiator = true;
	session_begin(session, &noise, response->sender, now);
	timers_response_received(peer, now, out);
	out->roam = true;
	return WG_ACCEPTED;
}
