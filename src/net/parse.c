/* SPDX-License-Identifier: BSD-3-Clause */
/* Walks IP options and extension headers, up to the transport header. Any thread. */
#include "moonlane/net/parse.h"

#include <netinet/ip.h>

#define PROTOCOL_HIP 139
#define PROTOCOL_SHIM6 140
#define PROTOCOL_EXPERIMENT 253 /* and the next */

/* Both types of routing header start their list of addresses with the final destination. */
#define ROUTING_MOBILE 2
#define ROUTING_SRV6 4

/* The first eight bytes, which every extension header has. */
struct ipv6_extension {
	uint8_t next_header, length;
	uint8_t routing_type, segments_left; /* in a routing header */
	uint8_t rest[4];
} WIRE;

bool ipv6_is_extension(uint8_t type)
{
	return type == IPPROTO_HOPOPTS || type == IPPROTO_ROUTING || type == IPPROTO_FRAGMENT ||
	       type == IPPROTO_AH || type == IPPROTO_DSTOPTS || type == IPPROTO_MH ||
	       type == PROTOCOL_HIP || type == PROTOCOL_SHIM6 || type == PROTOCOL_EXPERIMENT ||
	       type == PROTOCOL_EXPERIMENT + 1;
}

bool ipv4_may_be_source_routed(const uint8_t *ip)
{
	unsigned int end = ip_header_len(AF_INET, ip);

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

static void routing_parse(struct ip_headers *headers, const struct ipv6_extension *routing,
			  unsigned int at, unsigned int len)
{
	bool readable = (routing->routing_type == ROUTING_MOBILE ||
			 routing->routing_type == ROUTING_SRV6) &&
			len >= sizeof(*routing) + sizeof(struct in6_addr);

	if (!routing->segments_left)
		return;
	headers->segments_left = true;
	headers->destination = readable && headers->destination ? at + sizeof(*routing) : 0;
}

static void fragment_parse(struct ip_headers *headers, const struct ipv6_fragment *fragment)
{
	headers->fragment = true;
	headers->fragment_offset = ntohs(fragment->offset_more) & IPV6_OFFSET;
	headers->more_fragments = ntohs(fragment->offset_more) & IPV6_MORE_FRAGMENTS;
}

struct ip_headers ipv6_parse_extensions(const uint8_t *ip, unsigned int len)
{
	struct ip_headers headers = { .destination = offsetof(struct ipv6, destination),
				      .protocol = ip_next_header(AF_INET6, ip) };
	unsigned int at = sizeof(struct ipv6);

	/* In a later fragment, data follows the fragment header, whatever type that names. */
	while (ipv6_extension_len(headers.protocol, 0) && !headers.fragment_offset) {
		const struct ipv6_extension *extension = (const void *)(ip + at);
		unsigned int extension_len =
			len - at < sizeof(*extension)
				? UINT32_MAX
				: ipv6_extension_len(headers.protocol, extension->length);

		if (extension_len > len - at) {
			headers.cut_short = true;
			return headers;
		}
		headers.fragmented_extension |= headers.fragment;
		if (headers.protocol == IPPROTO_ROUTING)
			routing_parse(&headers, extension, at, extension_len);
		else if (headers.protocol == IPPROTO_FRAGMENT)
			fragment_parse(&headers, (const void *)extension);
		else if (headers.protocol == IPPROTO_AH)
			headers.authenticated = true;
		headers.protocol = extension->next_header;
		at += extension_len;
	}
	headers.payload = at;
	return headers;
}

struct transport ip_transport(const uint8_t *ip, unsigned int len)
{
	struct ip_headers headers = ip_parse(ip, len);
	struct transport transport = { .protocol = headers.protocol,
				       .fragment = headers.fragment,
				       .authenticated = headers.authenticated };

	if (!headers.cut_short && !headers.fragment_offset) {
		transport.header = ip + headers.payload;
		transport.len = len - headers.payload;
	}
	return transport;
}
