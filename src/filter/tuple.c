/* SPDX-License-Identifier: BSD-3-Clause */
/* Decides whether a packet's ports can be trusted, and reads its tuple. Any thread. */
#include "moonlane/filter/tuple.h"

#include "moonlane/net/icmp.h"
#include "moonlane/net/parse.h"

/* All that rules look at lies within so many bytes of a transport header: RFC 1858 and 3128. */
#define GUARDED_LEN 16
#define HEADER_MIN_LEN 8 /* of UDP and ICMP, and all that an error is sure to quote */

/*
 * False if the headers are cut short, name a further destination, or end in an extension header
 * that the parser does not walk. Also if one follows a fragment header, since it would move the
 * ports out of the guarded bytes.
 */
static bool headers_readable(const uint8_t *ip, const struct ip_headers *headers)
{
	if (headers->cut_short)
		return false;
	if (ip_family(ip) == AF_INET)
		return headers->payload == sizeof(struct ipv4) || !ipv4_may_be_source_routed(ip);
	return !headers->segments_left && !headers->fragmented_extension &&
	       !ipv6_is_extension(headers->protocol);
}

static struct tuple tuple_portless(const uint8_t *ip, enum packet_kind kind, uint8_t protocol)
{
	static const uint8_t no_ports[4];

	return (struct tuple){ ip_source(ip_family(ip), ip), no_ports, kind, protocol };
}

/* A quote may end before TCP's flags. A segment that was too big is taken to have had ACK. */
static struct tuple tuple_find(const uint8_t *ip, unsigned int len, bool quoted)
{
	struct ip_headers headers = ip_parse(ip, len);
	unsigned int family = ip_family(ip), room = len - headers.payload;
	const uint8_t *header = ip + headers.payload;
	uint8_t protocol = headers.protocol;
	enum packet_kind kind = KIND_OTHER;

	if (!headers_readable(ip, &headers) ||
	    (headers.fragment_offset && headers.fragment_offset < GUARDED_LEN))
		return (struct tuple){ 0 };
	if (headers.fragment_offset)
		return tuple_portless(ip, KIND_LATER_FRAGMENT, protocol);
	if (!quoted && ((headers.more_fragments && room < GUARDED_LEN) ||
			(protocol == IPPROTO_TCP && room < TCP_MIN_LEN)))
		return (struct tuple){ 0 };
	if (protocol != IPPROTO_TCP && protocol != IPPROTO_UDP && protocol != IPPROTO_SCTP &&
	    protocol != icmp_protocol(family))
		return tuple_portless(ip, kind, protocol);
	if (room < HEADER_MIN_LEN)
		return (struct tuple){ 0 };
	if (protocol == icmp_protocol(family))
		return tuple_portless(ip, icmp_is_reply(family, header) ? KIND_REPLY : kind,
				      protocol);
	if (protocol == IPPROTO_TCP)
		kind = quoted ? KIND_REPLY : tcp_kind(header[TCP_FLAGS_OFFSET]);
	return (struct tuple){ ip_source(family, ip), header, kind, protocol };
}

struct tuple tuple_read(const uint8_t *ip, unsigned int len)
{
	return tuple_find(ip, len, false);
}

struct tuple tuple_read_too_big(const uint8_t *ip, unsigned int len)
{
	struct ip_headers headers = ip_parse(ip, len);
	unsigned int family = ip_family(ip), at = headers.payload + HEADER_MIN_LEN;
	const uint8_t *icmp = ip + headers.payload, *quote;

	if (!headers_readable(ip, &headers) || headers.fragment_offset || headers.more_fragments ||
	    headers.protocol != icmp_protocol(family) || len < at + family_header_len(family))
		return (struct tuple){ 0 };
	if (!icmp_is_too_big(family, icmp))
		return (struct tuple){ 0 };
	quote = ip + at;
	if (!ip_length(family, quote, UINT32_MAX) || len - at < ip_header_len(family, quote) ||
	    memcmp(ip_source(family, quote), ip_destination(family, ip), family_bits(family) / 8) !=
		    0)
		return (struct tuple){ 0 };
	return tuple_find(quote, len - at, true);
}
