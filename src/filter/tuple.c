/* SPDX-License-Identifier: BSD-3-Clause */
/* Finds a packet's ports behind options, extension headers and fragments. Any thread. */
#include "moonlane/filter/tuple.h"

#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

/* All that rules look at lies within so many bytes of a transport header: RFC 1858 and 3128. */
#define GUARDED_LEN 16
#define HEADER_MIN_LEN 8 /* of UDP and ICMP, and all that an error is sure to quote */
#define ROUTING_SEGMENTS_LEFT 3
#define IPV6_MORE_FRAGMENTS 1
#define PROTOCOL_HIP 139
#define PROTOCOL_SHIM6 140
#define PROTOCOL_EXPERIMENT 253 /* and the next */

struct payload {
	unsigned int at;     /* in the packet; 0 if it is unreadable */
	unsigned int offset; /* in the whole datagram's payload */
	uint8_t protocol;
	bool more; /* fragments follow */
};

static bool options_name_route(const uint8_t *ip, unsigned int end)
{
	for (unsigned int at = sizeof(struct ipv4); at < end && ip[at] != IPOPT_EOL;) {
		if (ip[at] == IPOPT_NOP) {
			at++;
			continue;
		}
		/* After a bad length, nobody can say what the receiver takes for an option. */
		if (ip[at] == IPOPT_LSRR || ip[at] == IPOPT_SSRR || at + 1 == end || ip[at + 1] < 2)
			return true;
		at += ip[at + 1];
	}
	return false;
}

static struct payload ipv4_payload(const uint8_t *ip)
{
	const struct ipv4 *header = (const void *)ip;
	unsigned int at = ip_header_len(AF_INET, ip), fragment = ntohs(header->fragment);

	if (options_name_route(ip, at))
		return (struct payload){ 0 };
	return (struct payload){ at, (fragment & IPV4_OFFSET) * 8, header->protocol,
				 fragment & IPV4_MORE_FRAGMENTS };
}

/* All that IANA lists, but for ESP, behind which nothing can be read. */
static bool is_extension(uint8_t type)
{
	return type == IPPROTO_HOPOPTS || type == IPPROTO_ROUTING || type == IPPROTO_FRAGMENT ||
	       type == IPPROTO_AH || type == IPPROTO_DSTOPTS || type == IPPROTO_MH ||
	       type == PROTOCOL_HIP || type == PROTOCOL_SHIM6 || type == PROTOCOL_EXPERIMENT ||
	       type == PROTOCOL_EXPERIMENT + 1;
}

/* 0 for one that a packet may not pass with. */
static unsigned int extension_len(uint8_t type, const uint8_t *header)
{
	if (type == IPPROTO_AH)
		return (header[1] + 2U) * 4;
	if (type == IPPROTO_HOPOPTS || type == IPPROTO_DSTOPTS ||
	    (type == IPPROTO_ROUTING && !header[ROUTING_SEGMENTS_LEFT]))
		return (header[1] + 1U) * 8;
	return 0;
}

/* Extension headers behind a fragment header would move the ports out of the guarded bytes. */
static struct payload fragment_payload(const uint8_t *ip, unsigned int at)
{
	const struct ipv6_fragment *header = (const void *)(ip + at);
	unsigned int field = ntohs(header->offset_more);

	if (is_extension(header->next_header))
		return (struct payload){ 0 };
	return (struct payload){ at + sizeof(*header), field & ~7U, header->next_header,
				 field & IPV6_MORE_FRAGMENTS };
}

static struct payload ipv6_payload(const uint8_t *ip, unsigned int len)
{
	uint8_t type = ip_next_header(AF_INET6, ip);
	unsigned int at = sizeof(struct ipv6), step;

	for (; is_extension(type); type = ip[at], at += step) {
		if (len - at < sizeof(struct ipv6_fragment))
			return (struct payload){ 0 };
		if (type == IPPROTO_FRAGMENT)
			return fragment_payload(ip, at);
		step = extension_len(type, ip + at);
		if (!step || step > len - at)
			return (struct payload){ 0 };
	}
	return (struct payload){ .at = at, .protocol = type };
}

static struct payload payload_find(const uint8_t *ip, unsigned int len)
{
	return ip_family(ip) == AF_INET ? ipv4_payload(ip) : ipv6_payload(ip, len);
}

static bool is_icmp(unsigned int family, uint8_t protocol)
{
	return protocol == (family == AF_INET ? IPPROTO_ICMP : IPPROTO_ICMPV6);
}

static bool icmp_is_reply(unsigned int family, uint8_t type)
{
	if (family == AF_INET6)
		return type == ICMP6_ECHO_REPLY ||
		       (type >= ICMP6_DST_UNREACH && type <= ICMP6_PARAM_PROB);
	return type == ICMP_ECHOREPLY || type == ICMP_DEST_UNREACH || type == ICMP_TIME_EXCEEDED ||
	       type == ICMP_PARAMETERPROB;
}

static struct tuple tuple_portless(const uint8_t *ip, enum packet_kind kind, uint8_t protocol)
{
	static const uint8_t no_ports[4];

	return (struct tuple){ ip_source(ip_family(ip), ip), no_ports, kind, protocol };
}

/* A quote may end before TCP's flags. A segment that was too big is taken to have had ACK. */
static struct tuple tuple_find(const uint8_t *ip, unsigned int len, bool quoted)
{
	struct payload payload = payload_find(ip, len);
	unsigned int family = ip_family(ip), room = len - payload.at;
	const uint8_t *header = ip + payload.at;
	uint8_t protocol = payload.protocol;
	enum packet_kind kind = KIND_OTHER;

	if (!payload.at || (payload.offset && payload.offset < GUARDED_LEN))
		return (struct tuple){ 0 };
	if (payload.offset)
		return tuple_portless(ip, KIND_LATER_FRAGMENT, protocol);
	if (!quoted && ((payload.more && room < GUARDED_LEN) ||
			(protocol == IPPROTO_TCP && room < TCP_MIN_LEN)))
		return (struct tuple){ 0 };
	if (protocol != IPPROTO_TCP && protocol != IPPROTO_UDP && protocol != IPPROTO_SCTP &&
	    !is_icmp(family, protocol))
		return tuple_portless(ip, kind, protocol);
	if (room < HEADER_MIN_LEN)
		return (struct tuple){ 0 };
	if (is_icmp(family, protocol))
		return tuple_portless(ip, icmp_is_reply(family, *header) ? KIND_REPLY : kind,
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
	struct payload payload = payload_find(ip, len);
	unsigned int family = ip_family(ip), at = payload.at + HEADER_MIN_LEN;
	const uint8_t *icmp = ip + payload.at, *quote;

	if (!payload.at || payload.offset || payload.more || !is_icmp(family, payload.protocol) ||
	    len < at + family_header_len(family))
		return (struct tuple){ 0 };
	if (family == AF_INET ? icmp[0] != ICMP_DEST_UNREACH || icmp[1] != ICMP_FRAG_NEEDED
			      : icmp[0] != ICMP6_PACKET_TOO_BIG)
		return (struct tuple){ 0 };
	quote = ip + at;
	if (!ip_length(family, quote, UINT32_MAX) || len - at < ip_header_len(family, quote) ||
	    memcmp(ip_source(family, quote), ip_destination(family, ip), family_bits(family) / 8) !=
		    0)
		return (struct tuple){ 0 };
	return tuple_find(quote, len - at, true);
}
