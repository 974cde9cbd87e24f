/* SPDX-License-Identifier: BSD-3-Clause */
/* Tells the packets that keep links and routes alive from the host's other traffic. rx and tx. */
#pragma once

#include <netinet/icmp6.h>

#include "moonlane/net/parse.h"

#define PROTOCOL_OSPF 89
#define PROTOCOL_VRRP 112
#define PORT_BGP 179
#define PORT_BFD 3784
#define PORT_BFD_ECHO 3785
#define PORT_BFD_MULTIHOP 4784

static inline bool ip_is_urgent(const uint8_t *ip, unsigned int len)
{
	struct transport transport = ip_transport(ip, len);
	unsigned int to;

	if (!transport_has_ports(transport))
		return false;
	to = transport_destination_port(transport);
	switch (transport.protocol) {
	case PROTOCOL_OSPF:
	case PROTOCOL_VRRP:
		return true;
	case IPPROTO_ICMPV6:
		return transport.header[0] >= ND_ROUTER_SOLICIT &&
		       transport.header[0] <= ND_REDIRECT;
	case IPPROTO_TCP:
		return to == PORT_BGP || transport_source_port(transport) == PORT_BGP;
	case IPPROTO_UDP:
		return to == PORT_BFD || to == PORT_BFD_ECHO || to == PORT_BFD_MULTIHOP;
	default:
		return false;
	}
}
