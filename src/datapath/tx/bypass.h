/* SPDX-License-Identifier: BSD-3-Clause */
/* Finds a peer's packets whose answers the host would send round the tunnel. tx stage. */
#pragma once

#include "moonlane/state/state.h"

/*
 * For an opened packet to the host, by this route. A connection is refused whether or not its
 * answers would go round now, since they may later: a listener is found, or DNS is let out.
 */
static inline bool answer_would_bypass(const struct bypass *bypass, const struct routes *routes,
				       const struct route *route, const uint8_t *ip,
				       unsigned int len)
{
	struct transport transport = ip_transport(ip, len);
	bool tcp = transport.protocol == IPPROTO_TCP, calls, from_dns;
	unsigned int family = ip_family(ip), from;

	if (!transport.header || (!tcp && transport.protocol != IPPROTO_UDP) ||
	    !(routes_lookup(routes, family, ip_source(family, ip))->flags & ROUTE_WIDE))
		return false;
	if (transport.len < (tcp ? TCP_MIN_LEN : sizeof(struct udp)))
		return true; /* the rest of its header is in another fragment */
	from = ntohs(load16(transport.header));
	from_dns = from == PORT_DNS || (tcp && from == PORT_DNS_TLS);
	calls = tcp && (transport.header[TCP_FLAGS_OFFSET] & (TCP_FLAG_SYN | TCP_FLAG_ACK)) ==
			       TCP_FLAG_SYN;
	if (from_dns && (calls || READ_ONCE(bypass->dns[family == AF_INET6])))
		return true;
	return tcp && route->flags & ROUTE_FOREIGN &&
	       (calls || port_set_has(&bypass->listeners, ntohs(load16(transport.header + 2))));
}
