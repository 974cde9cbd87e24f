/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The general path of tx: checks one opened packet's counter and source, and routes it. tx stage.
 */
#include "bypass.h"
#include "datapath/answer.h"
#include "datapath/filter_burst.h"
#include "datapath/urgent.h"
#include "tx.h"

/* A peer that alternates between sources must not keep the control thread busy. */
#define ROAM_HINT_INTERVAL (10 * MILLISECOND)

static void peer_hint(struct tx *tx, struct peer *peer)
{
	peer->open.hinted = tx->now;
	message_hint(&tx->state->queues[TX_TO_CONTROL], MESSAGE_PEER, peer->id);
}

static void source_record(struct peer *peer, const struct rte_mbuf *buffer,
			  const struct item_result *result)
{
	const uint8_t *ip = buffer_data(buffer) - result->outer_len;
	const struct udp *udp = (const struct udp *)(buffer_data(buffer) - WG_DATA_HEADER_LEN) - 1;
	unsigned int family = ip_family(ip);
	struct peer_source source = {
		.remote = { addr_from(family, ip_source(family, ip)), ntohs(udp->source) },
		.local = addr_from(family, ip_destination(family, ip)),
	};

	peer_source_write(peer, &source);
	peer->open.source_tag = result->source_tag;
}

/* The packet is authentic and fresh: only now may it have any effect. */
static void peer_stamp(struct tx *tx, struct peer *peer, const struct rte_mbuf *buffer,
		       const struct item_result *result, bool confirms)
{
	bool moved = result->source_tag != peer->open.source_tag;

	if (moved)
		source_record(peer, buffer, result);
	peer_received(peer, tx->now, 1, result->text_len);
	if (confirms || (moved && tx->now - peer->open.hinted > ROAM_HINT_INTERVAL))
		peer_hint(tx, peer);
}

/* Drops the outer headers alone, so that a capture never shows text that failed its checks. */
static void message_drop(struct tx *tx, struct rte_mbuf *buffer, const struct item_result *result,
			 enum drop reason)
{
	buffer_frame(buffer, -(int)result->outer_len, result->outer_len);
	tx_drop(tx, buffer, reason);
}

static void source_refuse(struct tx *tx, struct peer *peer, struct rte_mbuf *buffer,
			  const struct item_result *result)
{
	peer_refusal_write(peer, buffer_data(buffer), tx->now);
	buffer_frame(buffer, 0, result->len);
	tx_drop(tx, buffer, DROP_SOURCE_NOT_ALLOWED);
}

static void opened_to_host(struct tx *tx, const struct peer *peer, struct rte_mbuf *buffer)
{
	struct message message = { .kind = MESSAGE_INNER,
				   .len = buffer->data_len,
				   .id = peer->tunnel };
	bool urgent = ip_is_urgent(buffer_data(buffer), buffer->data_len);

	if (message_send(&tx->state->queues[urgent ? TX_TO_HOST_URGENT : TX_TO_HOST], message,
			 buffer_data(buffer)))
		rte_pktmbuf_free(buffer);
	else
		tx_drop(tx, buffer, DROP_HOST_QUEUE_FULL);
}

static void opened_to_lan(struct tx *tx, const struct peer *peer, struct rte_mbuf *buffer,
			  const struct route *route)
{
	uint8_t *ip = buffer_data(buffer);
	unsigned int family = ip_family(ip), mtu = MAX(route->mtu, MTU_MIN);
	struct addr next_hop = route->gateway.family
				       ? route->gateway
				       : addr_from(family, ip_destination(family, ip));
	struct fragmenter fragmenter = { .ip = ip, .len = buffer->data_len, .mtu = mtu };
	struct rte_mbuf *piece;

	if (ip_ttl(family, ip) <= 1) {
		tx_refuse(tx, peer, buffer, DROP_TTL_EXPIRED, ICMP_ERROR_TTL, 0);
	} else if (buffer->data_len <= mtu) {
		ip_ttl_decrement(family, ip);
		tx_to_neighbour(tx, peer, route->link, &next_hop, buffer);
	} else if (ip_may_fragment(ip)) {
		ip_ttl_decrement(family, ip);
		while ((piece = buffer_fragment(tx->state, tx->counters, &fragmenter)))
			tx_to_neighbour(tx, peer, route->link, &next_hop, piece);
		rte_pktmbuf_free(buffer);
	} else {
		tx_refuse(tx, peer, buffer, DROP_TOO_BIG, ICMP_ERROR_TOO_BIG, mtu);
	}
}

/*
 * Gives back the TTL that the worker took in advance, and clamps the MSS. Returns the buffer to go
 * on with, which may be a copy, or NULL if none was free.
 */
static struct rte_mbuf *opened_restore(struct tx *tx, const struct peer *peer,
				       struct rte_mbuf *buffer, const struct item_result *result)
{
	const struct path *path = ACQUIRE(peer->path);
	struct rte_mbuf *copy;

	buffer_frame(buffer, 0, result->len);
	if (!(result->flags & RESULT_LAST_HOP))
		ip_ttl_increment(buffer_data(buffer));
	if (result->flags & RESULT_SYN)
		ip_mss_clamp(buffer_data(buffer), result->len,
			     path ? path->fit : READ_ONCE(peer->mtu));
	if (!(result->flags & RESULT_LONG) || result->len > tx->state->pool_len)
		return buffer;
	/* The packet is short enough for a port, and ports take no buffers of the long pool. */
	copy = buffer_new(tx->state, tx->counters, buffer_data(buffer), result->len);
	rte_pktmbuf_free(buffer);
	return copy;
}

/* Whether the source is the host's own, a group's, or one that no packet on a wire may have. */
static bool source_is_martian(const struct tx *tx, const struct peer *peer, const uint8_t *ip)
{
	unsigned int family = ip_family(ip);
	struct addr source = addr_from(family, ip_source(family, ip));
	const struct route *back = routes_lookup(tx->routes, family, source.bytes);

	if (!source_may_be_martian(back))
		return false;
	/* A port's fe80::1 is another address than the peer's fe80::1. */
	if (family == AF_INET6 && ip_address_link_local(family, source.bytes))
		return address_listed(&tx->routes->tunnel_addresses[peer->tunnel], &source);
	if (back->kind == ROUTE_LINK)
		return !ip_address_link_local(family, source.bytes);
	/* The unspecified address may pass: a client without a lease sends from it. */
	return !addr_equal(&source, &(struct addr){ .family = family });
}

static void opened_route(struct tx *tx, const struct peer *peer, struct rte_mbuf *buffer,
			 const struct item_result *result)
{
	const uint8_t *ip = buffer_data(buffer);
	unsigned int family = ip_family(ip);
	const struct route *route = routes_lookup(tx->routes, family, ip_destination(family, ip));

	buffer = opened_restore(tx, peer, buffer, result);
	if (!buffer || filter_drops(tx->counters, peer, DIRECTION_IN, buffer))
		return;
	if (route->kind == ROUTE_MULTIPATH)
		route = routes_hop(tx->routes, route,
				   ip_flow_hash(buffer_data(buffer), result->len));

	if (route->kind == ROUTE_MARTIAN || source_is_martian(tx, peer, buffer_data(buffer)) ||
	    (result->flags & RESULT_ON_LINK && route->kind != ROUTE_LOCAL &&
	     route->kind != ROUTE_LINK)) {
		tx_drop(tx, buffer, DROP_MARTIAN);
	} else if (route_leads_to_lan(tx, route)) {
		opened_to_lan(tx, peer, buffer, route);
	} else if (route->kind == ROUTE_TUNNEL) {
		*buffer_meta(buffer) = (struct buffer_meta){ peer->id, route->link, ORIGIN_PEER };
		tx_hairpin(tx, buffer);
	} else if (route->kind == ROUTE_BLACKHOLE) {
		tx_drop(tx, buffer, DROP_BLACKHOLE);
	} else if (route->kind == ROUTE_NONE || route_refuses(route)) {
		tx_refuse(tx, peer, buffer, DROP_UNREACHABLE, route_error(route, family), 0);
	} else if (route->kind == ROUTE_LOCAL &&
		   answer_would_bypass(&tx->state->bypass, tx->routes, route, buffer_data(buffer),
				       result->len)) {
		tx_drop(tx, buffer, DROP_ANSWER_IN_CLEAR);
	} else {
		opened_to_host(tx, peer, buffer);
	}
}

static bool source_allowed(const struct tx *tx, const struct peer *peer, const uint8_t *ip)
{
	return state_allowed(tx->state, peer->tunnel, ip_family(ip),
			     ip_source(ip_family(ip), ip)) == peer_slot(peer->id);
}

void tx_opened(struct tx *tx, const struct item *item, unsigned int i)
{
	const struct item_result *result = &item->open.results[i];
	struct wg_session *session = item->open.sessions[result->clone];
	struct rte_mbuf *buffer = item->frames[i];
	struct peer *peer = session_peer(session);
	bool confirms = !session->window.next;

	if (result->verdict) {
		message_drop(tx, buffer, result, result->verdict);
		return;
	}
	if (!wg_window_accept(&session->window, result->counter)) {
		message_drop(tx, buffer, result, DROP_REPLAY);
		return;
	}
	peer_stamp(tx, peer, buffer, result, confirms);
	if (!result->text_len)
		rte_pktmbuf_free(buffer); /* a keepalive */
	else if (!result->len)
		message_drop(tx, buffer, result, DROP_BAD_INNER);
	else if (!source_allowed(tx, peer, buffer_data(buffer)))
		source_refuse(tx, peer, buffer, result);
	else
		opened_route(tx, peer, buffer, result);
}
