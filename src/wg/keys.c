/* SPDX-License-Identifier: BSD-3-Clause */
/* A peer's sessions, and their rotation through next, current and previous. Control thread. */
#include "keys.h"

#include <sodium.h>

#include "constants.h"

static void session_retire(struct wg_peer *peer, struct wg_session *session)
{
	if (session)
		peer->device->owner->session_retire(session);
}

/* Retires the sessions left without a place, once the data path can no longer find them here. */
static void keys_arrange(struct wg_peer *peer, struct wg_session *previous,
			 struct wg_session *current, struct wg_session *next)
{
	struct wg_session *before[] = { peer->previous, peer->current, peer->next };

	PUBLISH(peer->previous, previous);
	PUBLISH(peer->current, current);
	PUBLISH(peer->next, next);
	for (size_t i = 0; i < ARRAY_SIZE(before); i++)
		if (before[i] != previous && before[i] != current && before[i] != next)
			session_retire(peer, before[i]);
}

void keys_add(struct wg_peer *peer, struct wg_session *session, uint64_t now)
{
	session->born = now;
	session->seal.expires = now + REJECT_AFTER_TIME;
	session->open.expires = now + REJECT_AFTER_TIME;
	peer->device->owner->session_publish(session);
	/* The peer may already be sealing with `next`, so that is worth more than `current`. */
	if (session->initiator)
		keys_arrange(peer, peer->next ? peer->next : peer->current, session, NULL);
	else
		keys_arrange(peer, NULL, peer->current, session);
}

bool keys_promote(struct wg_peer *peer)
{
	if (!peer->next || !PEEK(peer->next->window.next))
		return false;
	keys_arrange(peer, peer->current, peer->next, NULL);
	return true;
}

bool keys_can_seal(const struct wg_peer *peer, uint64_t now)
{
	const struct wg_session *current = peer->current;

	return current && now < current->seal.expires &&
	       PEEK(current->counter) < REJECT_AFTER_MESSAGES;
}

void keys_drop_pending(struct wg_peer *peer)
{
	struct wg_handshake *handshake = &peer->handshake;

	session_retire(peer, handshake->pending);
	handshake->pending = NULL;
	sodium_memzero(&handshake->transcript, sizeof(handshake->transcript));
	sodium_memzero(handshake->ephemeral_private, sizeof(handshake->ephemeral_private));
}

void keys_erase(struct wg_peer *peer)
{
	keys_drop_pending(peer);
	keys_arrange(peer, NULL, NULL, NULL);
}
