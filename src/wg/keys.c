/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A peer's sessions, and their rotation through next, current and previous. Control thread.
 *
 * When both ends initiate at once, there are two new sessions. The peer may seal with either, and
 * with the old one until it hears from us. So the two count as one step of the rotation: one is
 * `current`, and the other is its twin, which moves on and is retired along with it.
 */
#include "keys.h"

#include <sodium.h>

#include "constants.h"

struct slot {
	struct wg_session *session, *twin;
};

struct slots {
	struct slot previous, current;
	struct wg_session *next;
};

static void session_retire(struct wg_peer *peer, struct wg_session *session)
{
	if (session)
		peer->device->owner->session_retire(session);
}

static struct slots slots_of(const struct wg_peer *peer)
{
	return (struct slots){ { peer->previous, peer->previous_twin },
			       { peer->current, peer->current_twin },
			       peer->next };
}

static bool slots_hold(const struct slots *slots, const struct wg_session *session)
{
	return session == slots->previous.session || session == slots->previous.twin ||
	       session == slots->current.session || session == slots->current.twin ||
	       session == slots->next;
}

/*
 * Stores the new slots, and only then retires the sessions that are in none of them, so that the
 * data path can no longer find those.
 */
static void keys_arrange(struct wg_peer *peer, struct slots slots)
{
	struct wg_session *before[] = { peer->previous, peer->previous_twin, peer->current,
					peer->current_twin, peer->next };

	PUBLISH(peer->previous, slots.previous.session);
	PUBLISH(peer->current, slots.current.session);
	PUBLISH(peer->next, slots.next);
	peer->previous_twin = slots.previous.twin;
	peer->current_twin = slots.current.twin;
	for (size_t i = 0; i < ARRAY_SIZE(before); i++)
		if (!slots_hold(&slots, before[i]))
			session_retire(peer, before[i]);
}

/*
 * Whether both ends initiated at once. An end never initiates within REKEY_TIMEOUT of sending a
 * response, so sessions of opposite roles that are born closer than that must have overlapped.
 */
static bool handshakes_crossed(const struct wg_session *older, const struct wg_session *newer)
{
	return older && older->initiator != newer->initiator &&
	       newer->born < older->born + REKEY_TIMEOUT;
}

void keys_add(struct wg_peer *peer, struct wg_session *session, uint64_t now)
{
	struct slots slots = slots_of(peer);

	session->born = now;
	session->seal.expires = now + REJECT_AFTER_TIME;
	session->open.expires = now + REJECT_AFTER_TIME;
	peer->device->owner->session_publish(session);
	if (!session->initiator) {
		if (!handshakes_crossed(peer->current, session))
			slots.previous = (struct slot){ 0 };
		slots.next = session;
	} else if (!peer->next && handshakes_crossed(peer->current, session)) {
		slots.current = (struct slot){ session, peer->current };
	} else {
		/*
		 * `next` becomes the twin. If it were promoted later instead, each end could seal
		 * as the responder of a different session, and neither would rekey.
		 */
		slots = (struct slots){ slots.current, { session, peer->next }, NULL };
	}
	keys_arrange(peer, slots);
}

bool keys_promote(struct wg_peer *peer)
{
	struct slots slots = slots_of(peer);

	if (!peer->next || !READ_ONCE(peer->next->window.next))
		return false;
	/* `previous` and `next` are both set only if two handshakes crossed. */
	if (peer->previous)
		slots = (struct slots){ slots.previous, { peer->next, peer->current }, NULL };
	else
		slots = (struct slots){ slots.current, { peer->next, NULL }, NULL };
	keys_arrange(peer, slots);
	return true;
}

bool keys_can_seal(const struct wg_peer *peer, uint64_t now)
{
	const struct wg_session *current = peer->current;

	return current && now < current->seal.expires &&
	       READ_ONCE(current->counter) < REJECT_AFTER_MESSAGES;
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
	keys_arrange(peer, (struct slots){ 0 });
}
