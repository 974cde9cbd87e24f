/* SPDX-License-Identifier: BSD-3-Clause */
/* Reads the fields that the filter's rules look at from an IP packet. Any thread. */
#pragma once

#include "moonlane/packet.h"
#include "moonlane/rule.h"

#define TCP_FLAG_RST 0x04
#define TCP_FLAG_ACK 0x10

struct flow {
	const uint8_t *addresses; /* the source, then the destination; NULL if it is unreadable */
	uint32_t service, client; /* as FIELD_SERVICE and FIELD_CLIENT */
};

/*
 * A packet is unreadable if its receiver could see other fields than we do: if its headers are cut
 * short or could be overwritten by a fragment, or if it names a further destination.
 */
struct flow flow_read_any(const uint8_t *ip, unsigned int len);
/* Of the packet that a "too big" quotes, if it is such an error and goes to that one's sender. */
struct flow flow_read_too_big(const uint8_t *ip, unsigned int len);

/* No such segment opens a connection. */
INLINE enum packet_kind tcp_kind(uint8_t flags)
{
	return (flags & TCP_FLAG_ACK) || (flags & (TCP_FLAG_RST | TCP_FLAG_SYN)) == TCP_FLAG_RST
		       ? KIND_REPLY
		       : KIND_OTHER;
}

INLINE struct flow flow_of_ports(unsigned int family, const uint8_t *ip, enum packet_kind kind,
				 uint8_t protocol, const uint8_t *header)
{
	uint32_t ports = ntohl(load32(header));

	return (struct flow){ ip_source(family, ip), field_service(kind, protocol, (uint16_t)ports),
			      field_client(kind, (uint16_t)(ports >> 16)) };
}

/* As flow_read_any, but quick for plain TCP and UDP. */
INLINE struct flow flow_read(unsigned int family, const uint8_t *ip, unsigned int len)
{
	unsigned int at = family_header_len(family);
	uint8_t protocol = ip_next_header(family, ip);

	if (UNLIKELY(family == AF_INET && (*ip != 0x45 || ipv4_is_fragment(ip))))
		return flow_read_any(ip, len);
	if (protocol == IPPROTO_UDP && LIKELY(len >= at + sizeof(struct udp)))
		return flow_of_ports(family, ip, KIND_OTHER, protocol, ip + at);
	if (LIKELY(protocol == IPPROTO_TCP && len >= at + TCP_MIN_LEN))
		return flow_of_ports(family, ip, tcp_kind(ip[at + TCP_FLAGS_OFFSET]), protocol,
				     ip + at);
	return flow_read_any(ip, len);
}
