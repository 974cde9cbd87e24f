/* SPDX-License-Identifier: BSD-3-Clause */
/* The fast path: sorts received frames into packets to seal and to open. rx stage. */
#include "rx_lane.h"

#define PREFETCH_AHEAD 8

/* Whether clear text may enter a tunnel from this port, by the route to its source. */
static bool source_examine(const struct rx *rx, const struct port *port, const struct route *back)
{
	const struct route *hops = back;
	unsigned int count = 1;

	if (back->flags & ROUTE_SECRET || back->kind == ROUTE_LOCAL || back->kind == ROUTE_LINK ||
	    back->kind == ROUTE_MARTIAN)
		return false;
	if (port->role == ROLE_LAN)
		return true;
	if (back->flags & ROUTE_DEFAULT)
		return false;
	if (back->kind == ROUTE_MULTIPATH) {
		hops = &rx->routes->list[back->first_hop];
		count = back->hop_count;
	}
	for (unsigned int i = 0; i < count; i++)
		if (hops[i].kind == ROUTE_PORT && hops[i].link == port->id)
			return true;
	return false;
}

/* The usual case of source_examine, without a call. */
INLINE bool source_plausible(const struct rx *rx, const struct port *port, const struct route *back)
{
	if (LIKELY(back->kind == ROUTE_PORT && back->link == port->id && !back->flags))
		return true;
	return source_examine(rx, port, back);
}

/* Clear text that is routed into a tunnel. Anything unusual is left to rx_seal. */
INLINE void clear_take(struct rx *rx, unsigned int family, const struct port *port,
		       struct rte_mbuf *buffer, uint8_t *ip, unsigned int len, unsigned int tunnel)
{
	const struct route *back = routes_lookup(rx->routes, family, ip_source(family, ip));
	const struct state *state = rx->state;
	struct peer *peer;
	uint64_t lane;

	if (UNLIKELY(!source_plausible(rx, port, back))) {
		rx_drop(rx, buffer,
			back->kind == ROUTE_LINK || back->kind == ROUTE_MARTIAN
				? DROP_MARTIAN
				: DROP_FORGED_SOURCE);
		return;
	}
	if (UNLIKELY(rx->shedding)) {
		rx_drop(rx, buffer, DROP_OVERLOAD);
		return;
	}
	peer = ACQUIRE(
		state->peers[state_allowed(state, tunnel, family, ip_destination(family, ip))]);
	if (LIKELY(peer && ip_ttl(family, ip) > 1)) {
		lane = lane_find(rx, peer);
		if (lane >= ITEM_PACKETS && LIKELY(!peer->rx.holding))
			lane = lane_start(rx, peer, len);
		if (LIKELY(lane < ITEM_PACKETS && len <= rx->lanes[lane].fit)) {
			lane_add(rx, (unsigned int)lane, buffer, ip, ETHER_LEN, len,
				 MIN((len + 15) & ~15U, rx->lanes[lane].fit),
				 PACKET_FORWARD | (family == AF_INET6 ? PACKET_IPV6 : 0));
			return;
		}
	}
	buffer_frame(buffer, ETHER_LEN, len);
	*buffer_note(buffer) = (struct note){ port->id, (uint16_t)tunnel, ORIGIN_PORT };
	rx_seal(rx, buffer);
}

/* Finds the index of the session's clone in the item being filled, or makes that clone. */
INLINE enum drop clone_find(struct rx *rx, uint32_t index, unsigned int tunnel, uint64_t *clone)
{
	struct wg_session *session = ACQUIRE(rx->state->sessions[index % SESSION_SLOTS]);
	struct item *item = rx->open;

	if (UNLIKELY(!session || session->open.index != index))
		return DROP_UNKNOWN_SESSION;
	*clone = session->clone_mark - rx->open_mark;
	if (*clone < ITEM_PACKETS)
		return LIKELY(rx->open_tunnels[*clone] == tunnel) ? DROP_NONE
								  : DROP_UNKNOWN_SESSION;

	if (UNLIKELY(session_peer(session)->tunnel != tunnel))
		return DROP_UNKNOWN_SESSION;
	if (UNLIKELY(rx->now >= session->open.expires))
		return DROP_KEY_EXPIRED;
	*clone = item->clone_count++;
	memcpy(item->open.keys[*clone], session->open.key, AEAD_KEY_LEN);
	item->open.sessions[*clone] = session;
	rx->open_tunnels[*clone] = (uint16_t)tunnel;
	session->clone_mark = rx->open_mark + *clone;
	return DROP_NONE;
}

static COLD void handshake_take(struct rx *rx, struct rte_mbuf *buffer, const uint8_t *ip,
				const struct udp *udp, unsigned int tunnel)
{
	static const uint16_t lengths[] = {
		[WG_INITIATION] = WG_INITIATION_LEN,
		[WG_RESPONSE] = WG_RESPONSE_LEN,
		[WG_COOKIE_REPLY] = WG_COOKIE_REPLY_LEN,
	};
	unsigned int len = ntohs(udp->length) - sizeof(*udp);
	uint32_t type = len >= WG_DATA_MIN_LEN ? le32toh(load32(udp + 1)) : 0;
	struct message message = {
		.kind = MESSAGE_HANDSHAKE,
		.len = (uint16_t)((const uint8_t *)(udp + 1) + len - ip),
		.id = tunnel,
		.checksum_good = (buffer->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK) ==
				 RTE_MBUF_F_RX_L4_CKSUM_GOOD,
	};

	if (!type || type >= ARRAY_SIZE(lengths) || len != lengths[type])
		rx_drop(rx, buffer, DROP_BAD_MESSAGE);
	else if (!message_send(&rx->state->queues[RX_TO_CONTROL_HANDSHAKES], message, ip))
		rx_drop(rx, buffer, DROP_HANDSHAKE_QUEUE_FULL);
	else
		rte_pktmbuf_free(buffer);
}

/* A datagram for a tunnel's port. Its IP packet lies `offset` bytes into the buffer's data. */
INLINE void datagram_take(struct rx *rx, unsigned int family, struct rte_mbuf *buffer, uint8_t *ip,
			  int offset, unsigned int len, unsigned int tunnel, unsigned int flags)
{
	unsigned int header_len = ip_header_len(family, ip), at;
	const struct udp *udp = (const void *)(ip + header_len);
	unsigned int udp_len = ntohs(udp->length);
	unsigned int outer_len = header_len + sizeof(*udp) + WG_DATA_HEADER_LEN;
	const uint8_t *message = (const uint8_t *)(udp + 1);
	struct item *item = rx->open;
	enum drop reason;
	uint64_t clone;

	if (UNLIKELY(udp_len < sizeof(*udp) || udp_len > len - header_len)) {
		rx_drop(rx, buffer, DROP_MALFORMED);
		return;
	}
	if (UNLIKELY(family == AF_INET6 && !udp->checksum)) {
		rx_drop(rx, buffer, DROP_BAD_CHECKSUM);
		return;
	}
	if (UNLIKELY(udp_len < sizeof(*udp) + WG_DATA_MIN_LEN ||
		     load32(message) != htole32(WG_DATA))) {
		handshake_take(rx, buffer, ip, udp, tunnel);
		return;
	}
	reason = UNLIKELY(rx->shedding) ? DROP_OVERLOAD
					: clone_find(rx, load32(message + 4), tunnel, &clone);
	if (UNLIKELY(reason)) {
		rx_drop(rx, buffer, reason);
		return;
	}
	if (udp->checksum &&
	    (buffer->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK) != RTE_MBUF_F_RX_L4_CKSUM_GOOD)
		flags |= PACKET_CHECKSUM;

	at = item->count;
	item->frames[at] = buffer;
	item->packets[at] = (struct item_packet){
		.data = ip + outer_len,
		.text_len = (uint16_t)(udp_len - sizeof(*udp) - WG_DATA_MIN_LEN),
		.clone = (uint8_t)clone,
		.flags = (uint8_t)(flags | (family == AF_INET6 ? PACKET_IPV6 : 0)),
		.outer_len = (uint8_t)outer_len,
	};
	item->count = at + 1;
	buffer->data_off = (uint16_t)(buffer->data_off + offset + (int)outer_len);
}

/* The id, plus 1, of the tunnel that listens on the packet's UDP port; or 0. */
INLINE unsigned int listener_find(const struct rx *rx, unsigned int family, const uint8_t *ip,
				  unsigned int len)
{
	unsigned int header_len = ip_header_len(family, ip);

	if (UNLIKELY(ip_next_header(family, ip) != IPPROTO_UDP ||
		     (family == AF_INET && ipv4_is_fragment(ip)) ||
		     len < header_len + sizeof(struct udp)))
		return 0;
	return PEEK(rx->state->listeners[((const struct udp *)(ip + header_len))->destination]);
}

void rx_datagram(struct rx *rx, struct rte_mbuf *buffer)
{
	uint8_t *ip = buffer_data(buffer);
	unsigned int listener = listener_find(rx, ip_family(ip), ip, buffer->data_len);

	if (listener)
		datagram_take(rx, ip_family(ip), buffer, ip, 0, buffer->data_len, listener - 1,
			      buffer->pool == rx->state->pool ? 0 : PACKET_LONG);
	else
		rx_drop(rx, buffer, DROP_NOT_LISTENING);
}

INLINE void ip_classify(struct rx *rx, unsigned int family, const struct port *port,
			struct rte_mbuf *buffer, uint8_t *ip, unsigned int room)
{
	unsigned int len = ip_length(family, ip, room), listener;
	const struct route *route;

	if (UNLIKELY(!len || !ip_checksum_holds(family, ip))) {
		rx_drop(rx, buffer, len ? DROP_BAD_CHECKSUM : DROP_MALFORMED);
		return;
	}
	route = routes_lookup(rx->routes, family, ip_destination(family, ip));
	if (UNLIKELY(route->kind == ROUTE_MULTIPATH))
		route = routes_hop(rx->routes, route, ip_flow_hash(ip, len));
	if (route->kind == ROUTE_TUNNEL && LIKELY(port->role & ROLE_LAN)) {
		clear_take(rx, family, port, buffer, ip, len, route->link);
		return;
	}
	listener = route->kind == ROUTE_LOCAL ? listener_find(rx, family, ip, len) : 0;
	if (LIKELY(listener)) {
		datagram_take(rx, family, buffer, ip, ETHER_LEN, len, listener - 1, 0);
		return;
	}
	buffer_frame(buffer, ETHER_LEN, len);
	rx_other_ip(rx, port, buffer, route);
}

/* Takes the tag out of the frame. Returns the port that is on its VLAN, or NULL. */
static const struct port *frame_untag(const struct rx *rx, struct rte_mbuf *buffer)
{
	uint8_t *frame = buffer_data(buffer);
	unsigned int vlan =
		ntohs(load16(frame + ETHER_LEN)) & 0xfff; /* 0 carries a priority only */
	const struct state *state = rx->state;

	memmove(frame + VLAN_LEN, frame, offsetof(struct ether, type));
	rte_pktmbuf_adj(buffer, VLAN_LEN);
	for (unsigned int i = 0; i < state->port_count; i++)
		if (state->ports[i].device == rx->door->device && state->ports[i].vlan == vlan)
			return &state->ports[i];
	return NULL;
}

INLINE void frame_classify(struct rx *rx, const struct port *port, struct rte_mbuf *buffer)
{
	uint8_t *frame = buffer_data(buffer);
	unsigned int room = buffer->data_len - ETHER_LEN;
	uint16_t type = ((struct ether *)frame)->type;

	/* A frame too short for its header wraps around; one in several buffers is too long. */
	if (UNLIKELY(buffer->pkt_len - ETHER_LEN > port->mtu)) {
		rx_drop(rx, buffer,
			buffer->pkt_len < ETHER_LEN ? DROP_MALFORMED : DROP_FRAME_TOO_LONG);
	} else if (LIKELY(mac_load(frame) == port->mac && type == htons(TYPE_IPV4))) {
		ip_classify(rx, AF_INET, port, buffer, frame + ETHER_LEN, room);
	} else if (mac_load(frame) == port->mac && type == htons(TYPE_IPV6)) {
		ip_classify(rx, AF_INET6, port, buffer, frame + ETHER_LEN, room);
	} else {
		buffer_frame(buffer, ETHER_LEN, room);
		rx_other_frame(rx, port, buffer);
	}
}

void rx_classify(struct rx *rx, struct rte_mbuf **frames, unsigned int count)
{
	const struct port *untagged = rx->door->untagged;
	struct counters *counters = rx->counters;

	for (unsigned int i = 0; i < MIN(count, PREFETCH_AHEAD); i++)
		__builtin_prefetch(buffer_data(frames[i]));
	for (unsigned int i = 0; i < count; i++) {
		struct rte_mbuf *buffer = frames[i];
		const struct port *port = untagged;

		if (i + PREFETCH_AHEAD < count)
			__builtin_prefetch(buffer_data(frames[i + PREFETCH_AHEAD]));
		if (((struct ether *)buffer_data(buffer))->type == htons(TYPE_VLAN) &&
		    buffer->data_len >= ETHER_LEN + VLAN_LEN)
			port = frame_untag(rx, buffer);
		if (UNLIKELY(!port)) {
			rx_drop(rx, buffer, DROP_UNKNOWN_VLAN);
			continue;
		}
		COUNT(counters->ports[port->id].packets, 1);
		COUNT(counters->ports[port->id].bytes, buffer->pkt_len);
		frame_classify(rx, port, buffer);
	}
}
