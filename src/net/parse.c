/* SPDX-License-Identifier: BSD-3-Clause */
/* Walks IP options and extension headers, up to the transport header. Any thread. */
#include "moonlane/net/packet.h"

/* The length of an IPv6 extension header, or 0 if `type` is none. */
static unsigned int extension_len(uint8_t type, uint8_t length_field)
{
	switch (type) {
	case IPPROTO_HOPOPTS:
	case IPPROTO_ROUTING:
	case IPPROTO_DSTOPTS:
		return (length_field + 1U) * 8;
	case IPPROTO_AH:
		return (length_field + 2U) * 4;
	case IPPROTO_FRAGMENT:
		return sizeof(struct ipv6_fragment);
	default:
		return 0;
	}
}

static struct transport ipv6_transport(const uint8_t *ip, unsigned int len)
{
	struct transport found = { .protocol = ip_next_header(AF_INET6, ip) };
	unsigned int at = sizeof(struct ipv6);

	while (extension_len(found.protocol, 0)) {
		const struct ipv6_fragment *extension = (const void *)(ip + at);
		bool fragment = found.protocol == IPPROTO_FRAGMENT;

		if (len - at < sizeof(*extension))
			return found;
		at += extension_len(found.protocol, extension->reserved);
		if (at > len)
			return found;
		found.authenticated |= found.protocol == IPPROTO_AH;
		found.protocol = extension->next_header;
		found.fragment |= fragment;
		if (fragment && ntohs(extension->offset_more) >> 3)
			return found;
	}
	found.header = ip + at;
	found.len = len - at;
	return found;
}

struct transport ip_transport(const uint8_t *ip, unsigned int len)
{
	const struct ipv4 *v4 = (const void *)ip;
	struct transport found;

	if (ip_family(ip) == AF_INET6)
		return ipv6_transport(ip, len);
	found = (struct transport){ .protocol = v4->protocol, .fragment = ipv4_is_fragment(ip) };
	if (!(v4->fragment & htons(IPV4_OFFSET))) {
		found.header = ip + ip_header_len(AF_INET, ip);
		found.len = len - ip_header_len(AF_INET, ip);
	}
	return found;
}
