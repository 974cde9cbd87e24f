/* SPDX-License-Identifier: BSD-3-Clause */
/* Finds and rewrites the headers of a TCP or UDP frame. Plain buffers; any thread. */
#include "frame.h"

#include "moonlane/net/packet.h"

#define IP4_FRAGMENT_BITS 0x3fff /* more fragments, and the offset */
#define TAG_SIZE 4

/* An IPv6 routing header. Both of these types start their list with the final destination. */
enum {
	ROUTING_TYPE = 2,
	ROUTING_SEGMENTS_LEFT = 3,
	ROUTING_ADDRESSES = 8
};
enum {
	ROUTING_MOBILE = 2,
	ROUTING_SRV6 = 4
};

/* Words are added as they lie in memory, since byte order commutes with the sum. */
uint16_t sum_bytes(uint16_t sum, const uint8_t *bytes, size_t length)
{
	return ntohs(checksum_fold(htons(sum) + checksum_sum(bytes, length)));
}

/* Above 64 KB, BIG TCP writes zero, and a tunnel lets the field overflow. */
static bool length_matches(const uint8_t *field, size_t length)
{
	return field_get16(field) == (uint16_t)length ||
	       (length > UINT16_MAX && !field_get16(field));
}

/* Each returns the transport protocol, or -1. */
static int ipv4_parse(struct frame_layout *layout, const uint8_t *frame, size_t length)
{
	const uint8_t *ip = frame + layout->ip;

	if (length < layout->ip + IP4_SIZE || ip[0] >> 4 != 4 || (ip[0] & 0xf) * 4 < IP4_SIZE ||
	    !length_matches(ip + IP4_LENGTH, length - layout->ip) ||
	    field_get16(ip + IP4_FRAGMENT) & IP4_FRAGMENT_BITS)
		return -1;
	layout->transport = layout->ip + (size_t)(ip[0] & 0xf) * 4;
	layout->destination = layout->ip + IP4_DESTINATION;
	return ip[IP4_PROTOCOL];
}

static int ipv6_parse(struct frame_layout *layout, const uint8_t *frame, size_t length)
{
	const uint8_t *ip = frame + layout->ip;
	size_t at = layout->ip + IP6_SIZE;

	if (length < at || ip[0] >> 4 != 6 || !length_matches(ip + IP6_LENGTH, length - at))
		return -1;
	layout->destination = layout->ip + IP6_DESTINATION;

	int next = ip[IP6_NEXT];
	while ((next == IPPROTO_HOPOPTS || next == IPPROTO_DSTOPTS || next == IPPROTO_ROUTING) &&
	       at + 8 <= length) {
		size_t size = ((size_t)frame[at + 1] + 1) * 8;
		uint8_t type = frame[at + ROUTING_TYPE];

		if (next == IPPROTO_ROUTING && frame[at + ROUTING_SEGMENTS_LEFT]) {
			if ((type != ROUTING_MOBILE && type != ROUTING_SRV6) ||
			    size < ROUTING_ADDRESSES + sizeof(struct in6_addr))
				return -1;
			layout->destination = at + ROUTING_ADDRESSES;
		}
		next = frame[at];
		at += size;
	}
	layout->transport = at;
	return next;
}

int frame_parse_ip(struct frame_layout *layout, size_t ip, const uint8_t *frame, size_t length)
{
	*layout = (struct frame_layout){ .ip = ip, .ipv6 = ip < length && frame[ip] >> 4 == 6 };
	return layout->ipv6 ? ipv6_parse(layout, frame, length) : ipv4_parse(layout, frame, length);
}

bool frame_parse_transport(struct frame_layout *layout, int protocol, const uint8_t *frame,
			   size_t length)
{
	size_t at = layout->transport;

	layout->tcp = protocol == IPPROTO_TCP;
	if (layout->tcp && at + TCP_SIZE <= length) {
		layout->checksum = at + TCP_CHECKSUM;
		layout->payload = at + (size_t)(frame[at + TCP_DATA_OFFSET] >> 4) * 4;
		return layout->payload >= at + TCP_SIZE && layout->payload <= length;
	}
	layout->checksum = at + UDP_CHECKSUM;
	layout->payload = at + UDP_SIZE;
	return protocol == IPPROTO_UDP && layout->payload <= length;
}

uint16_t frame_parse_ether(size_t *payload, const uint8_t *frame, size_t length)
{
	for (*payload = ETHER_HDR_LEN; *payload <= length; *payload += TAG_SIZE) {
		uint16_t type = field_get16(frame + *payload - ETHER_TYPE_LEN);

		if (type != ETH_P_8021Q && type != ETH_P_8021AD)
			return type;
	}
	return 0;
}

bool frame_parse(struct frame_layout *layout, const uint8_t *frame, size_t length)
{
	size_t ip;
	uint16_t type = frame_parse_ether(&ip, frame, length);
	int protocol = frame_parse_ip(layout, ip, frame, length);

	return type == (layout->ipv6 ? ETH_P_IPV6 : ETH_P_IP) &&
	       frame_parse_transport(layout, protocol, frame, length);
}

void frame_set_ip_length(const struct frame_layout *layout, uint8_t *frame, size_t length)
{
	uint8_t *ip = frame + layout->ip;

	if (layout->ipv6) {
		field_put16(ip + IP6_LENGTH, length - layout->ip - IP6_SIZE);
		return;
	}
	field_put16(ip + IP4_LENGTH, length - layout->ip);
	field_put16(ip + IP4_CHECKSUM, 0);
	field_put16(ip + IP4_CHECKSUM, (uint16_t)~sum_bytes(0, ip, layout->transport - layout->ip));
}

void frame_set_length(const struct frame_layout *layout, uint8_t *frame, size_t length)
{
	if (!layout->tcp)
		field_put16(frame + layout->transport + UDP_LENGTH, length - layout->transport);
	frame_set_ip_length(layout, frame, length);
}

uint16_t frame_pseudo_sum(const struct frame_layout *layout, const uint8_t *frame, size_t length)
{
	size_t source = layout->ip + (layout->ipv6 ? IP6_SOURCE : IP4_SOURCE);
	size_t size = layout->ipv6 ? sizeof(struct in6_addr) : sizeof(struct in_addr);
	uint16_t sum = checksum_fold(length - layout->transport +
				     (layout->tcp ? IPPROTO_TCP : IPPROTO_UDP));

	if (LIKELY(layout->destination == source + size))
		return sum_bytes(sum, frame + source, 2 * size);
	return sum_bytes(sum_bytes(sum, frame + source, size), frame + layout->destination, size);
}

void frame_set_checksum(const struct frame_layout *layout, uint8_t *frame, size_t length)
{
	field_put16(frame + layout->checksum, 0);
	checksum_put(frame + layout->checksum,
		     sum_bytes(frame_pseudo_sum(layout, frame, length), frame + layout->transport,
			       length - layout->transport),
		     !layout->tcp);
}
