/* SPDX-License-Identifier: BSD-3-Clause */
/* Cuts IP packets into fragments, and reads the pieces' headers. Any thread. */
#include "moonlane/net/fragment.h"

#include <netinet/ip.h>

#include "moonlane/net/parse.h"

/* Options that belong in the first fragment alone become no-ops: RFC 791, 3.2. */
static void options_drop_uncopied(uint8_t *ip, unsigned int header_len)
{
	for (unsigned int at = sizeof(struct ipv4); at + 1 < header_len && ip[at] != IPOPT_END;) {
		unsigned int len = ip[at] == IPOPT_NOOP ? 1 : MAX(ip[at + 1], 2U);

		len = MIN(len, header_len - at);
		if (!IPOPT_COPIED(ip[at]))
			memset(ip + at, IPOPT_NOOP, len);
		at += len;
	}
}

static void ipv4_fragment_write(const struct fragmenter *fragmenter, uint8_t *out, unsigned int len,
				bool more)
{
	struct ipv4 *header = (void *)out;
	unsigned int flags = ntohs(header->fragment);
	unsigned int offset = ((flags & IPV4_OFFSET) + fragmenter->done / 8) & IPV4_OFFSET;

	/* The packet may itself be a fragment, whose offset and flag carry over. */
	more |= (flags & IPV4_MORE_FRAGMENTS) != 0;
	header->fragment = htons((uint16_t)(offset | (more ? IPV4_MORE_FRAGMENTS : 0)));
	header->length = htons((uint16_t)len);
	if (fragmenter->done)
		options_drop_uncopied(out, ip_header_len(AF_INET, out));
	ipv4_checksum_set(header);
}

static void ipv6_fragment_write(const struct fragmenter *fragmenter, uint8_t *out, unsigned int len,
				bool more)
{
	struct ipv6 *header = (void *)out;

	*(struct ipv6_fragment *)(header + 1) = (struct ipv6_fragment){
		.next_header = header->next_header,
		.offset_more = htons((uint16_t)(fragmenter->done | more)),
		.id = fragmenter->id,
	};
	header->next_header = IPPROTO_FRAGMENT;
	header->payload_length = htons((uint16_t)(len - sizeof(*header)));
}

unsigned int fragmenter_next(struct fragmenter *fragmenter, uint8_t *out)
{
	unsigned int family = ip_family(fragmenter->ip),
		     header_len = ip_header_len(family, fragmenter->ip);
	unsigned int at = header_len + (family == AF_INET6 ? sizeof(struct ipv6_fragment) : 0);
	unsigned int left = fragmenter->len - header_len - fragmenter->done;
	unsigned int take = at + left <= fragmenter->mtu ? left : (fragmenter->mtu - at) & ~7U;

	memcpy(out, fragmenter->ip, header_len);
	memcpy(out + at, fragmenter->ip + header_len + fragmenter->done, take);
	if (family == AF_INET)
		ipv4_fragment_write(fragmenter, out, at + take, take < left);
	else
		ipv6_fragment_write(fragmenter, out, at + take, take < left);
	fragmenter->done += take;
	return at + take;
}

bool fragment_read(const uint8_t *ip, unsigned int len, struct fragment *fragment)
{
	const struct ipv6_fragment *v6 = (const void *)(ip + family_header_len(ip_family(ip)));
	/* The length hides all IPv6 extension headers from the parser but the first. */
	struct ip_headers headers = ip_parse(ip, MIN(len, sizeof(struct ipv6) + sizeof(*v6)));
	bool v4 = ip_family(ip) == AF_INET;

	if (!headers.fragment)
		return false;
	*fragment = (struct fragment){
		.id = v4 ? ntohs(((const struct ipv4 *)ip)->id) : ntohl(v6->id),
		.header_len = (uint16_t)(v4 ? headers.payload : sizeof(struct ipv6) + sizeof(*v6)),
		.offset = headers.fragment_offset,
		.protocol = headers.protocol,
		.more = headers.more_fragments,
	};
	fragment->len = (uint16_t)(len - fragment->header_len);
	return true;
}
