/* SPDX-License-Identifier: BSD-3-Clause */
/* Reads the fields that the filter's rules look at from an IP packet. Any thread. */
#pragma once

#include "moonlane/config/rule.h"
#include "moonlane/net/packet.h"

struct tuple {
	const uint8_t *addresses; /* the source, then the destination; NULL if it is unreadable */
	const uint8_t *ports;	  /* likewise; zeros if it has none */
	enum packet_kind kind;
	unsigned int protocol;
};

/*
 * A packet is unreadable if its receiver could see other fields than we do: if its headers are cut
 * short or could be overwritten by a fragment, or if it names a further destination.
 */
struct tuple tuple_read(const uint8_t *ip, unsigned int len);
/* Of the packet that a "too big" quotes, if it is such an error and goes to that one's sender. */
struct tuple tuple_read_too_big(const uint8_t *ip, unsigned int len);

/* A segment with ACK, or with RST and no SYN, cannot open a connection, so it counts as a reply. */
INLINE enum packet_kind tcp_kind(uint8_t flags)
{
	return (flags & TCP_FLAG_ACK) || (flags & (TCP_FLAG_RST | TCP_FLAG_SYN)) == TCP_FLAG_RST
		       ? KIND_REPLY
		       : KIND_OTHER;
}

/* As tuple_read, but quick, and only for plain TCP and UDP. Says whether the packet was that. */
INLINE bool tuple_read_plain(struct tuple *tuple, unsigned int family, const uint8_t *ip,
			     unsigned int len)
{
	unsigned int at = family_header_len(family), protocol = ip_next_header(family, ip);

	if (UNLIKELY(family == AF_INET && !ipv4_is_plain(ip)))
		return false;
	*tuple = (struct tuple){ ip_source(family, ip), ip + at, KIND_OTHER, protocol };
	if (protocol == IPPROTO_UDP)
		return LIKELY(len >= at + sizeof(struct udp));
	if (UNLIKELY(protocol != IPPROTO_TCP || len < at + TCP_MIN_LEN))
		return false;
	tuple->kind = tcp_kind(ip[at + TCP_FLAGS_OFFSET]);
	return true;
}

INLINE uint32_t tuple_service(struct tuple tuple)
{
	return field_service(tuple.kind, (uint8_t)tuple.protocol, ntohs(load16(tuple.ports + 2)));
}

INLINE uint32_t tuple_client(struct tuple tuple)
{
	return field_client(tuple.kind, ntohs(load16(tuple.ports)));
}
