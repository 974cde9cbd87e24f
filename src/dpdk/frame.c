/* SPDX-License-Identifier: BSD-3-Clause */
/* Finds and rewrites the headers of a TCP or UDP frame. Plain buffers; any thread. */
#include "frame.h"

#include "moonlane/packet.h"

#define IP4_FRAGMENT_BITS 0x3fff /* more fragments, and the offset */
#define TAG_SIZE 4

/* Words are added as they lie in memory, since byte order commutes with the sum. */
uint16_t sum_bytes(uint16_t sum, const uint8_t *bytes, size_t length)
{
	return ntohs(checksum_fold(htons(sum) + checksum_sum(bytes, length)));
}

/* Each returns the transport protocol, or -1. */
static int ipv4_parse(struct frame_layout *layout, const uint8_t *frame, size_t length)
{
	const uint8_t *ip = frame + layout->ip;

	if (length < layout->ip + IP4_SIZE || ip[0] >> 4 != 4 || (ip[0] & 0xf) * 4 < IP4_SIZE ||
	    field_get16(ip + IP4_LENGTH) != length - layout->ip ||
	    field_get16(ip + IP4_FRAGMENT) & IP4_FRAGMENT_BITS)
		return -1;
	layout->transport = layout->ip + (size_t)(ip[0] & 0xf) * 4;
	return ip[IP4_PROTOCOL];
}

/* Options are passed over. A routing header is not, since it changes the pseudo-header. */
static int ipv6_parse(struct frame_layout *layout, const uint8_t *frame, size_t length)
{
	const uint8_t *ip = frame + layout->ip;
	size_t at = layout->ip + IP6_SIZE;

	if (length < at || ip[0] >> 4 != 6 || field_get16(ip + IP6_LENGTH) != length - at)
		return -1;

	int next = ip[IP6_NEXT];
	while ((next == IPPROTO_HOPOPTS || next == IPPROTO_DSTOPTS) && at + 2 <= length) {
		next = frame[at];
		at += ((size_t)frame[at + 1] + 1) * 8;
	}
	layout->transport = at;
	return next;
}

static bool transport_parse(struct frame_layout *layout, int protocol, const uint8_t *frame,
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

bool frame_parse(struct frame_layout *layout, const uint8_t *frame, size_t length)
{
	for (size_t ip = ETHER_HDR_LEN; ip <= length; ip += TAG_SIZE) {
		uint16_t type = field_get16(frame + ip - ETHER_TYPE_LEN);

		if (type == ETH_P_8021Q || type == ETH_P_8021AD)
			continue;
		if (type != ETH_P_IP && type != ETH_P_IPV6)
			return false;
		*layout = (struct frame_layout){ .ip = ip, .ipv6 = type == ETH_P_IPV6 };
		int protocol = layout->ipv6 ? ipv6_parse(layout, frame, length)
					    : ipv4_parse(layout, frame, length);
		return transport_parse(layout, protocol, frame, length);
	}
	return false;
}

void frame_set_length(const struct frame_layout *layout, uint8_t *frame, size_t length)
{
	uint8_t *ip = frame + layout->ip;

	if (!layout->tcp)
		field_put16(frame + layout->transport + UDP_LENGTH, length - layout->transport);
	if (layout->ipv6) {
		field_put16(ip + IP6_LENGTH, length - layout->ip - IP6_SIZE);
		return;
	}
	field_put16(ip + IP4_LENGTH, length - layout->ip);
	field_put16(ip + IP4_CHECKSUM, 0);
	field_put16(ip + IP4_CHECKSUM, (uint16_t)~sum_bytes(0, ip, layout->transport - layout->ip));
}

uint16_t frame_pseudo_sum(const struct frame_layout *layout, const uint8_t *frame, size_t length)
{
	const uint8_t *ip = frame + layout->ip;
	uint16_t sum = checksum_fold(length - layout->transport +
				     (layout->tcp ? IPPROTO_TCP : IPPROTO_UDP));

	return layout->ipv6 ? sum_bytes(sum, ip + IP6_ADDRESSES, IP6_SIZE - IP6_ADDRESSES)
			    : sum_bytes(sum, ip + IP4_ADDRESSES, IP4_SIZE - IP4_ADDRESSES);
}
