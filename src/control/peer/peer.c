/* SPDX-License-Identifier: BSD-3-Clause */
/* Runs one peer: follows its endpoint, its timers and its keys. Control thread. */
#include "control/plane.h"

void peer_count_familiar(const struct control_peer *peer, int change)
{
	const struct addr *address = &peer->endpoint.remote.addr;
	uint16_t *count = state_familiar(peer->control->state, address);

	if (address->family)
		COUNT(*count, change);
}

void peer_move(struct control_peer *peer, const struct peer_source *endpoint, uint64_t when)
{
	peer->endpoint_since = when;
	if (memcmp(&peer->endpoint, endpoint, sizeof(*endpoint)) == 0)
		return;
	if (peer->up && !endpoint_equal(&peer->endpoint.remote, &endpoint->remote))
		log_peer(LOG_INFO, peer, "has moved to %s", endpoint_text(&endpoint->remote).text);
	if (!addr_equal(&peer->endpoint.remote.addr, &endpoint->remote.addr))
		peer->learned_mtu = 0;
	peer_count_familiar(peer, -1);
	peer->endpoint = *endpoint;
	peer_count_familiar(peer, 1);
	path_refresh(peer);
}

static void session_follow(struct control_peer *peer, uint64_t now)
{
	PUBLISH(peer->shared.session, peer->shared.wg.current);
	if (!peer->shared.session)
		return;
	evidence_completed(peer, now);
	peer->handshakes++;
	peer->call_wanted = false;
	if (!peer->up)
		log_peer(LOG_INFO, peer, "is up, at %s",
			 endpoint_text(&peer->endpoint.remote).text);
	peer->up = true;
}

void peer_follow(struct control_peer *peer, const struct wg_output *output, uint64_t now)
{
	bool rekeyed = peer->shared.session != peer->shared.wg.current;

	if (rekeyed)
		session_follow(peer, now);
	if (rekeyed || output->keepalive)
		message_hint(&peer->control->state->queues[CONTROL_TO_RX],
			     output->keepalive ? MESSAGE_KEEPALIVE : MESSAGE_PEER, peer->shared.id);
	if (output->retrying) {
		if (peer->up)
			log_peer(LOG_WARNING, peer, "does not answer at %s",
				 endpoint_text(&peer->endpoint.remote).text);
		peer->up = false;
		if (peer->config->endpoint_name && !peer->lookup.due)
			peer->lookup.due = now;
	}
}

void peer_restart(struct control_peer *peer)
{
	wg_peer_reset(&peer->shared.wg);
	PUBLISH(peer->shared.session, NULL);
	peer->evidence = (struct evidence){ 0 };
	peer->started = peer->up = false;
	peer->call_wanted = true;
}

static void source_follow(struct control_peer *peer)
{
	uint64_t received = ACQUIRE(peer->shared.open.received);
	struct peer_source source;

	if (received > peer->endpoint_since && peer_source_read(&peer->shared, &source))
		peer_move(peer, &source, received);
}

/* The kernel sees none of the sealed packets, so it must be told that their next hop is in use. */
static void next_hop_use(struct control_peer *peer)
{
	uint64_t used =
		MAX(READ_ONCE(peer->shared.seal.sent), READ_ONCE(peer->shared.seal.blocked));

	if (!peer->shared.path || used == peer->neighbour_used)
		return;
	peer->neighbour_used = used;
	kernel_neighbour_use(peer->control->kernel, peer->way.port, &peer->way.next_hop);
}

static void output_obey(struct control_peer *peer, const struct wg_output *output, uint64_t now)
{
	peer_follow(peer, output, now);
	if (!output->len)
		return;
	handshake_send(peer->tunnel, &peer->endpoint, output);
	evidence_called(peer, now);
}

void peer_advance(struct control_peer *peer)
{
	struct wg_now now = control_now();
	struct wg_output output;

	peer->shared.wg.has_standby = peer->tunnel->config->listen_address.family;
	source_follow(peer);
	if (peer->learned_mtu && now.boot >= peer->learned_until) {
		peer->learned_mtu = 0;
		path_refresh(peer);
	}
	/* An initiation that cannot be sent would only put off the first that can, by 5 s. */
	peer->started |= peer->shared.path != NULL;
	if (peer->started) {
		wg_peer_advance(&peer->shared.wg, now, &output);
		output_obey(peer, &output, now.boot);
	}
	if (peer->call_wanted && peer->shared.path) {
		peer->call_wanted = false;
		if (!peer->shared.wg.handshake.pending ||
		    !evidence_fresh(peer->evidence.calls.last, now.boot)) {
			wg_peer_call(&peer->shared.wg, now, &output);
			output_obey(peer, &output, now.boot);
		}
	}
	next_hop_use(peer);
	evidence_advance(peer, now.boot);
	lookup_advance(peer, now.boot);
}
