/* SPDX-License-Identifier: BSD-3-Clause */
/* Decides when a peer's name is looked up, and what becomes of the answer. Control thread. */
#include "bypass.h"
#include "dns.h"
#include "moonlane/util/clock.h"
#include "peer.h"

#define RETRY_DOUBLINGS 4 /* after 1, 2, 4, 8 and then every 16 s */

void lookup_advance(struct control_peer *peer, uint64_t now)
{
	struct lookup *lookup = &peer->lookup;

	if (!lookup->due || now < lookup->due || lookup->running)
		return;
	bypass_follow(peer->registry);
	if (!dns_ask(peer->registry->dns, peer->shared.id, peer->config->endpoint_name))
		return;
	lookup->running = true;
	lookup->started = now;
	lookup->due = 0;
}

/* Each answer starts at another of the addresses, so that all that have a route get their turn. */
static struct peer_source endpoint_choose(struct control_peer *peer, const struct addr *addresses,
					  unsigned int count)
{
	struct peer_source endpoint = { .remote.port = peer->config->endpoint.port };
	unsigned int first = peer->lookup.answers++;
	struct egress egress;

	for (unsigned int i = 0; i <= count; i++) {
		endpoint.remote.addr = addresses[(first + i) % count];
		if (egress_find(peer->tunnel, &endpoint, &egress))
			break;
	}
	return endpoint;
}

/* A peer that has reached us since the lookup began keeps that endpoint, whatever DNS says. */
static bool peer_heard_since(const struct control_peer *peer, uint64_t when)
{
	return peer->up || MAX(peer->endpoint_since, READ_ONCE(peer->shared.open.received)) > when;
}

bool lookup_answered(struct control_peer *peer, const char *name, const struct addr *addresses,
		     unsigned int count, const char *failure)
{
	struct peer_source endpoint;
	uint64_t now = clock_boot();

	peer->lookup.running = false;
	if (!peer->config->endpoint_name || strcmp(peer->config->endpoint_name, name) != 0)
		return false;
	if (count) {
		peer->lookup.failures = 0;
		endpoint = endpoint_choose(peer, addresses, count);
		if (peer->lookup.overrides || !peer_heard_since(peer, peer->lookup.started))
			peer_move(peer, &endpoint, now);
		peer->lookup.overrides = false;
	} else {
		if (!peer->lookup.failures)
			log_peer(LOG_WARNING, peer, "has an Endpoint that does not resolve, %s: %s",
				 name, failure);
		if (!peer->up || peer->lookup.overrides)
			peer->lookup.due =
				now + (SECOND << MIN(peer->lookup.failures, RETRY_DOUBLINGS));
		peer->lookup.failures++;
		peer->lookup.failure = failure;
	}
	WRITE_ONCE(peer->shared.expected, false);
	return true;
}
