/* SPDX-License-Identifier: BSD-3-Clause */
/* Sends the frames that the kernel has put on a port's TAP. tx stage. */
#include "moonlane/net/parse.h"
#include "tx.h"

#define STRAY_LIFE (10 * SECOND) /* longer than the kernel asks for a neighbour */

static struct stray *stray_place(struct tx *tx, const uint8_t *ip)
{
	unsigned int family = ip_family(ip);
	unsigned int hash = neighbour_hash(family, ip_source(family, ip)) * 31 +
			    neighbour_hash(family, ip_destination(family, ip));

	return &tx->strays[hash % ARRAY_SIZE(tx->strays)];
}

static struct stray stray_of(const uint8_t *ip)
{
	unsigned int family = ip_family(ip);

	return (struct stray){ .source = addr_from(family, ip_source(family, ip)),
			       .destination = addr_from(family, ip_destination(family, ip)) };
}

void tx_note_stray(struct tx *tx, const struct peer *peer, const uint8_t *ip)
{
	struct stray stray = stray_of(ip);

	stray.peer = peer->id;
	stray.until = tx->now + STRAY_LIFE;
	*stray_place(tx, ip) = stray;
}

/* The peer whose opened packet this ICMP error quotes, or NULL. */
static const struct peer *error_peer(struct tx *tx, const uint8_t *ip, unsigned int len)
{
	const uint8_t *quote = icmp_quote(ip, &len);
	const struct stray *known = quote ? stray_place(tx, quote) : NULL;
	struct stray quoted;

	if (!known || tx->now >= known->until)
		return NULL;
	quoted = stray_of(quote);
	return memcmp(known, &quoted, offsetof(struct stray, peer)) == 0
		       ? state_peer(tx->state, known->peer)
		       : NULL;
}

static bool packet_has_escaped(const struct tx *tx, const uint8_t *ip)
{
	unsigned int family = ip_family(ip);

	return tx->detour.kernel & family_bit(family) &&
	       address_shuns_wan(tx->state, tx->routes, family, ip_destination(family, ip),
				 packet_was_forwarded(tx->routes, ip));
}

/* Answers to the port's own address need no record, unless a tunnel would take them for its own. */
static bool answer_needs_record(const struct tx *tx, const struct port *port, const uint8_t *ip,
				unsigned int len)
{
	struct addr source = addr_from(ip_family(ip), ip_source(ip_family(ip), ip));
	const struct udp *udp = transport_udp(ip_transport(ip, len));

	return !address_listed(&tx->routes->port_addresses[port->id], &source) ||
	       (udp && READ_ONCE(tx->state->listeners[udp->source]));
}

/* Looks at a unicast IP packet. Returns true if it has taken the buffer. */
static bool packet_divert(struct tx *tx, const struct port *port, struct rte_mbuf *buffer,
			  unsigned int len, enum admission admission)
{
	const uint8_t *ip = buffer_data(buffer);
	const struct peer *peer = error_peer(tx, ip, len);

	if (peer) {
		buffer_frame(buffer, 0, len);
		*buffer_meta(buffer) = (struct buffer_meta){ peer->id, peer->tunnel, ORIGIN_SELF };
		tx_hairpin(tx, &buffer, 1);
		return true;
	}
	if (!(port->role & ROLE_WAN) || state_datagram_tunnel(tx->state, ip, len) < TUNNELS_MAX)
		return false;
	if (packet_has_escaped(tx, ip)) {
		tx_drop(tx, buffer, DROP_BLACKHOLE);
		return true;
	}
	/* What has come from outside must not earn an answer the way into a tunnel. */
	if (admission == ADMIT_ANYWHERE && answer_needs_record(tx, port, ip, len))
		answers_expect(&tx->state->answers, ip, len, tx->now);
	return false;
}

/* `ip_len` is 0 if the frame holds no IP packet. Under the host's rules, handshakes come here. */
static enum urgency frame_urgency(const struct tx *tx, const struct ether *ether,
				  unsigned int ip_len)
{
	const uint8_t *ip = (const uint8_t *)(ether + 1);

	if (!ip_len)
		return ether->type == htons(TYPE_ARP) ? URGENT_NEIGHBOUR : URGENT_NOT;
	if (state_datagram_tunnel(tx->state, ip, ip_len) < TUNNELS_MAX)
		return message_urgency(ip, ip_len);
	return host_urgency(tx->routes, ip, ip_len);
}

void tx_host_frame(struct tx *tx, const struct message *message)
{
	const struct port *port = &tx->state->ports[message->id];
	const struct ether *ether = (const void *)message->data;
	unsigned int len = message->len - ETHER_LEN, ip_len;
	struct rte_mbuf *buffer;
	enum urgency urgency;

	if (message->len < ETHER_LEN || len > port->mtu) {
		COUNT(tx->counters->drops[message->len < ETHER_LEN ? DROP_MALFORMED
								   : DROP_FRAME_TOO_LONG],
		      1);
		return;
	}
	buffer = buffer_new(tx->state, tx->counters, ether + 1, len);
	if (!buffer)
		return;
	ip_len = frame_ip_length(message->data, message->len);
	if (ip_len && !(ether->destination[0] & 1) &&
	    packet_divert(tx, port, buffer, ip_len, message->admission))
		return;
	if (message->flow == FLOW_MARK_PROBE) {
		rte_pktmbuf_free(buffer);
		return;
	}
	len += port_ether_write(port, buffer_data(buffer), 0, ether->type);
	buffer_frame(buffer, -(int)port_ether_len(port), len);
	memcpy(buffer_data(buffer), ether, offsetof(struct ether, type));
	urgency = frame_urgency(tx, ether, ip_len);
	if (urgency)
		tx_urgent(tx, port->id, buffer, urgency);
	else
		tx_frame(tx, port->id, buffer, len);
}
