/* SPDX-License-Identifier: BSD-3-Clause */
/* ICMP errors about packets that came from a peer. rx and tx stages. */
#include "answer.h"

/* The far side only accepts a source that it has in its AllowedIPs for us. */
static struct addr answer_source(const struct state *state, const struct peer *peer,
				 const uint8_t *ip)
{
	const struct routes *routes = ACQUIRE(state->routes);
	unsigned int family = ip_family(ip);
	struct addr sender = addr_from(family, ip_source(family, ip));
	struct addr target = addr_from(family, ip_destination(family, ip));
	const struct route *onward = routes_lookup(routes, family, target.bytes);
	struct addr source = address_choose(&routes->tunnel_addresses[peer->tunnel], &sender);

	if (!source.family && onward->kind == ROUTE_PORT)
		source = address_choose(&routes->port_addresses[onward->link], &target);
	/* Without an address of our own, use the packet's destination, which the peer allows. */
	return source.family ? source : target;
}

struct rte_mbuf *answer_peer(struct state *state, struct counters *counters,
			     const struct peer *peer, const struct rte_mbuf *buffer,
			     enum icmp_error error, unsigned int mtu)
{
	struct rte_mbuf *answer = buffer_new(state, counters, NULL, ICMP_ERROR_MAX);
	struct addr source = answer_source(state, peer, buffer_data(buffer));

	if (!answer)
		return NULL;
	buffer_frame(answer, 0,
		     icmp_build(buffer_data(answer), error, mtu, &source, buffer_data(buffer),
				buffer->data_len));
	*buffer_meta(answer) = (struct buffer_meta){ peer->id, peer->tunnel, ORIGIN_SELF };
	return answer;
}
