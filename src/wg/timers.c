/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * When to initiate, send a keepalive, give up and erase (section 6 of the WireGuard paper, with
 * Linux's details). Control thread.
 *
 * Linux sets its timers at each packet. Here the data path only stamps times, and a stamp that
 * has moved stands for all packets since the last look. A timer is a deadline, or 0 when off.
 */
#include "timers.h"

#include "constants.h"
#include "keys.h"

#define MAX_RETRIES (REKEY_ATTEMPT_TIME / REKEY_TIMEOUT + 1) /* 20 initiations in all */
#define LAST_MINUTE_AGE (REJECT_AFTER_TIME - KEEPALIVE_TIMEOUT - REKEY_TIMEOUT)
#define ERASE_AFTER_TIME (3 * REJECT_AFTER_TIME)
/* A keepalive that has not left by then was lost on its way to the data path. */
#define KEEPALIVE_RETRY_TIME SECOND

static bool timer_due(uint64_t deadline, uint64_t now)
{
	return deadline && now >= deadline;
}

void timers_handshake_wanted(struct wg_peer *peer, uint64_t now)
{
	struct wg_timers *timers = &peer->timers;

	timers->retries = 0;
	/* Within the 5 s limit, a retry that is coming anyway will do, with its jitter. */
	if (!timers->retry_at || now >= timers->quiet_until)
		timers->initiation_owed = true;
}

static void handshake_completed(struct wg_peer *peer, struct wg_now now)
{
	struct wg_timers *timers = &peer->timers;

	timers->retry_at = 0;
	timers->initiation_owed = false;
	timers->last_minute_rekeyed = false;
	peer->last_handshake = now.wall;
}

static bool initiated_before(const struct wg_session *session, uint64_t age, uint64_t time)
{
	return session && session->initiator && time >= session->born + age;
}

static void packet_sent(struct wg_peer *peer, uint64_t time, uint64_t now)
{
	const struct wg_session *current = peer->current;

	peer->timers.keepalive_at = 0;
	peer->timers.last_traversal = MAX(peer->timers.last_traversal, time);
	if (initiated_before(current, REKEY_AFTER_TIME, time) ||
	    (current && READ_ONCE(current->counter) > REKEY_AFTER_MESSAGES))
		timers_handshake_wanted(peer, now);
}

static void packet_received(struct wg_peer *peer, uint64_t time, uint64_t now)
{
	struct wg_timers *timers = &peer->timers;

	timers->unanswered_at = 0;
	timers->last_traversal = MAX(timers->last_traversal, time);
	if (!timers->last_minute_rekeyed &&
	    initiated_before(peer->current, LAST_MINUTE_AGE, time)) {
		timers->last_minute_rekeyed = true;
		timers_handshake_wanted(peer, now);
	}
}

static void packet_held(struct wg_peer *peer, uint64_t time, uint64_t now)
{
	/*
	 * No handshake is needed if a key has come since the packet was held. `time` can be later
	 * than `now`, which was read before it.
	 */
	if (keys_can_seal(peer, MAX(time, now)) || (peer->current && time < peer->current->born))
		return;
	timers_handshake_wanted(peer, now);
}

void timers_learn(struct wg_peer *peer, struct wg_now now)
{
	struct wg_timers *timers = &peer->timers;
	struct wg_activity seen = timers->seen, last = peer->device->owner->activity(peer);

	timers->seen = last;
	if (keys_promote(peer)) {
		peer->handshake.timestamp_restored = false; /* no replay can be confirmed */
		handshake_completed(peer, now);
	}
	if (last.sent != seen.sent)
		packet_sent(peer, last.sent, now.boot);
	if (last.received != seen.received)
		packet_received(peer, last.received, now.boot);
	if (last.wanted != seen.wanted)
		packet_held(peer, last.wanted, now.boot);

	/*
	 * If sending and receiving have the same time, their order is unknown. Both timers then
	 * start, which costs one keepalive.
	 */
	if (last.data_sent != seen.data_sent && last.data_sent >= last.received &&
	    !timers->unanswered_at)
		timers->unanswered_at =
			last.data_sent + KEEPALIVE_TIMEOUT + REKEY_TIMEOUT + timers->jitter;
	if (last.data_received != seen.data_received && last.data_received >= last.sent &&
	    !timers->keepalive_at)
		timers->keepalive_at = last.data_received + KEEPALIVE_TIMEOUT;
}

static void keepalive_send(struct wg_peer *peer, uint64_t now, struct wg_output *out)
{
	struct wg_timers *timers = &peer->timers;

	timers->last_traversal = now;
	if (keys_can_seal(peer, now)) {
		out->keepalive = true;
		timers->keepalive_at = now + KEEPALIVE_RETRY_TIME;
	} else {
		timers->keepalive_at = 0;
		timers_handshake_wanted(peer, now);
	}
}

/* Whether the interval has passed without traffic, or the keepalive was just switched on. */
static bool persistent_keepalive_due(struct wg_peer *peer, uint64_t now)
{
	struct wg_timers *timers = &peer->timers;
	bool was_on = timers->persistent_on;

	timers->persistent_on = peer->persistent_keepalive != 0;
	return timers->persistent_on &&
	       (!was_on || now >= timers->last_traversal + peer->persistent_keepalive * SECOND);
}

static void handshake_give_up(struct wg_timers *timers, uint64_t now, struct wg_output *out)
{
	out->gave_up = true;
	timers->retry_at = 0;
	timers->keepalive_at = 0;
	/* The last initiation's secrets must go some time, even if there never was a session. */
	if (!timers->erase_at)
		timers->erase_at = now + ERASE_AFTER_TIME;
}

static bool initiation_due(struct wg_timers *timers, uint64_t now, struct wg_output *out)
{
	bool retry = timer_due(timers->retry_at, now);

	if (retry && timers->retries >= MAX_RETRIES) {
		handshake_give_up(timers, now, out);
		return false;
	}
	if (now < timers->quiet_until || !(retry || timers->initiation_owed))
		return false;
	if (!timers->initiation_owed)
		timers->retries++;
	if (timers->retry_at)
		out->retrying = true;
	return true;
}

bool timers_run(struct wg_peer *peer, uint64_t now, struct wg_output *out)
{
	struct wg_timers *timers = &peer->timers;

	if (timer_due(timers->erase_at, now)) {
		timers->erase_at = 0;
		keys_erase(peer);
	}
	if (timer_due(timers->abandon_at, now)) {
		timers->abandon_at = 0;
		keys_drop_pending(peer);
	}
	if (timer_due(timers->unanswered_at, now)) {
		timers->unanswered_at = 0;
		out->retrying = true;
		timers_handshake_wanted(peer, now);
	}
	if (persistent_keepalive_due(peer, now) || timer_due(timers->keepalive_at, now))
		keepalive_send(peer, now, out);
	return initiation_due(timers, now, out);
}

void timers_stop(struct wg_peer *peer)
{
	peer->timers = (struct wg_timers){ .seen = peer->device->owner->activity(peer) };
}

static void handshake_sent(struct wg_peer *peer, uint64_t now)
{
	struct wg_timers *timers = &peer->timers;
	uint32_t random;

	peer->device->owner->random(peer->device, &random, sizeof(random));
	timers->jitter = (uint32_t)(random % REKEY_TIMEOUT_JITTER_MAX);
	timers->keepalive_at = 0;
	timers->last_traversal = now;
}

void timers_initiation_sent(struct wg_peer *peer, uint64_t now)
{
	struct wg_timers *timers = &peer->timers;

	handshake_sent(peer, now);
	timers->initiation_owed = false;
	timers->abandon_at = 0;
	timers->quiet_until = now + REKEY_TIMEOUT;
	timers->retry_at = now + REKEY_TIMEOUT + timers->jitter;
}

/* A handshake message has arrived, and has given a session. */
static void session_derived(struct wg_timers *timers, uint64_t now)
{
	timers->unanswered_at = 0;
	timers->erase_at = now + ERASE_AFTER_TIME;
}

void timers_response_sent(struct wg_peer *peer, uint64_t now)
{
	struct wg_timers *timers = &peer->timers;

	session_derived(timers, now);
	handshake_sent(peer, now);
	timers->quiet_until = now + REKEY_TIMEOUT;
	/*
	 * If the initiations crossed, a standard peer has dropped its own and answered ours, so
	 * ours must stay pending. If ours was lost instead, no retry may follow, so set a deadline
	 * for wiping its secrets.
	 */
	if (peer->handshake.pending && !timers->abandon_at)
		timers->abandon_at = now + REKEY_TIMEOUT;
}

void timers_response_received(struct wg_peer *peer, struct wg_now now, struct wg_output *out)
{
	session_derived(&peer->timers, now.boot);
	handshake_completed(peer, now);
	/* The responder cannot seal with the new key until it has opened something. */
	keepalive_send(peer, now.boot, out);
}
