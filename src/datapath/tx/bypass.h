/* SPDX-License-Identifier: BSD-3-Clause */
/* Finds a peer's packets whose answers the host would send round the tunnel. tx stage. */
#pragma once

#include "moonlane/net/parse.h"
#include "moonlane/state/state.h"

/*
 * Whether the host would answer this opened packet in clear; `route` leads to its destination. A
 * new TCP connection is refused even if its answers would use the tunnel now, because control may
 * later find a listener on that port, or let DNS out.
 */
static inline bool answer_would_bypass(const struct bypass *bypass, const struct routes *routes,
				       const struct route *route, const uint8_t *ip,
				       unsigned int len)
{
	struct transport transport = ip_transport(ip, len);
	const struct tcp *tcp = transport_tcp(transport);
	bool connects, from_dns;
	unsigned int family = ip_family(ip), from;

	if (!transport.header ||
	    (transport.protocol != IPPROTO_TCP && transport.protocol != IPPROTO_UDP) ||
	    !(routes_lookup(routes, family, ip_source(family, ip))->flags & ROUTE_WIDE))
		return false;
	if (!tcp && !transport_udp(transport))
		return true; /* the rest of its header is in another fragment */
	from = transport_source_port(transport);
	from_dns = from == PORT_DNS || (tcp && from == PORT_DNS_TLS);
	connects = tcp && (tcp->flags & (TCP_FLAG_SYN | TCP_FLAG_ACK)) == TCP_FLAG_SYN;
	if (from_dns && (connects || READ_ONCE(bypass->dns[family == AF_INET6])))
		return true;
	return tcp && route->flags & ROUTE_FOREIGN &&
	       (connects ||
		port_set_has(&bypass->listeners, transport_destination_port(transport)));
}
