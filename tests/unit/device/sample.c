/* SPDX-License-Identifier: BSD-3-Clause */
/* Builds TCP and UDP frames for the tests, with none of the code under test. */
#include "sample.h"

#include <arpa/inet.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <string.h>

#define OPTIONS_SIZE 8
#define JUMBO_SIZE 8
#define ROUTING_SIZE 40
#define TCP_HEADER_SIZE 32 /* with timestamps */
#define CWR 0x80

uint16_t sample_sum(uint64_t sum, const uint8_t *bytes, size_t length)
{
	for (size_t i = 0; i < length; i++)
		sum += i % 2 ? bytes[i] : (uint32_t)bytes[i] << 8;
	while (sum >> 16)
		sum = (sum >> 16) + (sum & 0xffff);
	return (uint16_t)sum;
}

/* The protocol that the outer IP header gives, and the size of what lies before the inner one. */
static const struct {
	uint8_t protocol;
	size_t size;
} wrappings[WRAPPINGS] = {
	[WRAP_GRE] = { IPPROTO_GRE, 4 },
	[WRAP_GRE_KEY_CHECKSUM] = { IPPROTO_GRE, 12 },
	[WRAP_GRE_ETHERNET] = { IPPROTO_GRE, 4 + 18 },
	[WRAP_VXLAN] = { IPPROTO_UDP, 8 + 8 + 18 },
	[WRAP_VXLAN_NO_CHECKSUM] = { IPPROTO_UDP, 8 + 8 + 18 },
	[WRAP_VXLAN_REMOTE_CHECKSUM] = { IPPROTO_UDP, 8 + 8 + 18 },
	[WRAP_GENEVE] = { IPPROTO_UDP, 8 + 260 + 18 },
	[WRAP_FOU] = { IPPROTO_UDP, 8 },
};

static size_t link_size(const struct sample *sample)
{
	return sample->vlan ? 18 : 14;
}

static size_t ip_size(const struct sample *sample)
{
	return (sample->ipv6 ? 40 : 20) + (sample->options ? OPTIONS_SIZE : 0) +
	       (sample->jumbo ? JUMBO_SIZE : 0) + (sample->routed ? ROUTING_SIZE : 0);
}

static struct sample outer_of(const struct sample *sample)
{
	return (struct sample){ .ipv6 = sample->outer_ipv6,
				.options = sample->options,
				.routed = sample->routed && sample->outer_ipv6,
				.id = sample->id + 1000 };
}

static size_t ip_offset(const struct sample *sample)
{
	struct sample outer = outer_of(sample);

	if (sample->wrapping == WRAP_NONE)
		return link_size(sample);
	if (sample->wrapping == WRAP_MPLS)
		return link_size(sample) + 4;
	return link_size(sample) + ip_size(&outer) + wrappings[sample->wrapping].size;
}

static size_t transport_offset(const struct sample *sample)
{
	return ip_offset(sample) + ip_size(sample);
}

static void put16(uint8_t *at, uint16_t value)
{
	at[0] = value >> 8;
	at[1] = value & 0xff;
}

static uint16_t length_field(size_t length)
{
	return htons(length > UINT16_MAX ? 0 : length);
}

/* Each returns the sum of the addresses. */
static uint16_t ipv4_build(const struct sample *sample, uint8_t *at, uint8_t protocol,
			   size_t carried)
{
	size_t size = ip_size(sample);
	struct iphdr ip = { .version = 4,
			    .ihl = size / 4,
			    .tot_len = length_field(size + carried),
			    .id = htons(sample->id),
			    .frag_off = htons(IP_DF),
			    .ttl = 63,
			    .protocol = protocol,
			    .saddr = htonl(0xc0000201),
			    .daddr = htonl(0xc6336402) };

	memset(at, IPOPT_NOP, size);
	memcpy(at, &ip, sizeof(ip));
	put16(at + 10, ~sample_sum(0, at, size));
	return sample_sum(0, at + 12, 8);
}

static uint16_t ipv6_build(const struct sample *sample, uint8_t *at, uint8_t protocol,
			   size_t carried)
{
	size_t length = ip_size(sample) - 40 + carried;
	uint8_t *next = at + 6, *end = at + 40;
	struct ip6_hdr ip = { 0 };

	ip.ip6_flow = htonl(0x60012345);
	ip.ip6_plen = length_field(length);
	ip.ip6_hlim = 63;
	inet_pton(AF_INET6, "2001:db8::1", &ip.ip6_src);
	inet_pton(AF_INET6, "2001:db8:1::2", &ip.ip6_dst);
	memcpy(at, &ip, sizeof(ip));

	uint16_t sum = sample_sum(0, at + 8, 32);
	if (sample->jumbo) {
		*next = IPPROTO_HOPOPTS;
		next = end;
		end = mempcpy(end, (uint8_t[]){ 0, 0, IP6OPT_JUMBO, 4 }, 4);
		end = mempcpy(end, &(uint32_t){ htonl(length) }, 4);
	}
	if (sample->routed) {
		*next = IPPROTO_ROUTING;
		next = end;
		at[39] = 99; /* the packet is on its way to another address than its last */
		end = mempcpy(end, (uint8_t[8]){ 0, 4, 4, 1, 1 }, 8);
		end = mempcpy(mempcpy(end, &ip.ip6_dst, 16), at + 24, 16);
	}
	if (sample->options) {
		*next = IPPROTO_DSTOPTS;
		next = memcpy(end, (uint8_t[OPTIONS_SIZE]){ 0, 0, IP6OPT_PADN, 4 }, OPTIONS_SIZE);
	}
	*next = protocol;
	return sum;
}

/* Returns the sum of the pseudo-header. */
static uint32_t ip_build(const struct sample *sample, uint8_t *at, uint8_t protocol, size_t carried)
{
	return (sample->ipv6 ? ipv6_build : ipv4_build)(sample, at, protocol, carried) + protocol +
	       carried;
}

static uint16_t ether_type(bool ipv6)
{
	return ipv6 ? 0x86dd : 0x0800;
}

static void ether_build(uint8_t *at, uint16_t vlan, uint16_t type)
{
	memcpy(at, (uint8_t[]){ 2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1, 0x81, 0 }, 14);
	if (vlan)
		put16(at + 14, vlan);
	put16(at + (vlan ? 16 : 12), type);
}

static void gre_build(const struct sample *sample, uint8_t *at, size_t carried)
{
	put16(at + 2, ether_type(sample->ipv6));
	if (sample->wrapping == WRAP_GRE_ETHERNET) {
		put16(at + 2, 0x6558);
		ether_build(at + 4, 5, ether_type(sample->ipv6));
	} else if (sample->wrapping == WRAP_GRE_KEY_CHECKSUM) {
		put16(at, 0xa000);
		put16(at + 8, 0x4500);
		put16(at + 4, ~sample_sum(0, at, carried));
	}
}

static void udp_tunnel_build(const struct sample *sample, uint8_t *at, size_t carried,
			     uint32_t pseudo)
{
	put16(at, 50000);
	put16(at + 2, 6000);
	put16(at + 4, carried);
	if (sample->wrapping != WRAP_FOU) {
		put16(at + 8, sample->wrapping == WRAP_GENEVE ? 0x3f00 : 0x0800);
		at[9] = sample->wrapping == WRAP_VXLAN_REMOTE_CHECKSUM ? 0x20 : 0;
		ether_build(at + wrappings[sample->wrapping].size - 18, 5,
			    ether_type(sample->ipv6));
	}

	uint16_t full = ~sample_sum(pseudo, at, carried);
	if (sample->wrapping != WRAP_VXLAN_NO_CHECKSUM)
		put16(at + 6, full ? full : 0xffff);
}

/* Writes all that precedes the finished packet. */
static void wrapping_build(const struct sample *sample, uint8_t *frame, size_t length)
{
	struct sample outer = outer_of(sample);
	uint8_t *ip = frame + link_size(sample), protocol = wrappings[sample->wrapping].protocol;

	memset(frame, 0, ip_offset(sample));
	if (sample->wrapping == WRAP_NONE) {
		ether_build(frame, sample->vlan, ether_type(sample->ipv6));
		return;
	}
	if (sample->wrapping == WRAP_MPLS) {
		ether_build(frame, sample->vlan, 0x8847);
		memcpy(ip, (uint8_t[]){ 0x45, 0, 1, 63 }, 4);
		return;
	}
	if (sample->wrapping == WRAP_IP)
		protocol = sample->ipv6 ? IPPROTO_IPV6 : IPPROTO_IPIP;
	ether_build(frame, sample->vlan, ether_type(outer.ipv6));

	size_t carried = length - link_size(sample) - ip_size(&outer);
	uint32_t pseudo = ip_build(&outer, ip, protocol, carried);
	if (protocol == IPPROTO_GRE)
		gre_build(sample, ip + ip_size(&outer), carried);
	else if (protocol == IPPROTO_UDP)
		udp_tunnel_build(sample, ip + ip_size(&outer), carried, pseudo);
}

static void transport_build(const struct sample *sample, uint8_t *at, size_t carried)
{
	static const uint8_t timestamps[] = { 1, 1, 8, 10, 1, 2, 3, 4, 5, 6, 7, 8 };
	struct udphdr udp = { .uh_sport = htons(4000),
			      .uh_dport = htons(5000),
			      .uh_ulen = htons(carried) };
	struct tcphdr tcp = { .th_sport = htons(4000),
			      .th_dport = htons(5000),
			      .th_seq = htonl(sample->position),
			      .th_ack = htonl(77),
			      .th_off = TCP_HEADER_SIZE / 4,
			      .th_flags = TH_ACK | sample->flags,
			      .th_win = htons(512) };

	if (sample->udp) {
		memcpy(at, &udp, sizeof(udp));
	} else {
		memcpy(at, &tcp, sizeof(tcp));
		memcpy(at + sizeof(tcp), timestamps, sizeof(timestamps));
	}
	for (size_t i = 0; i < sample->size; i++)
		at[carried - sample->size + i] =
			(uint32_t)((sample->position + i) * 2654435761U) >> 24;
}

size_t sample_build(const struct sample *sample, uint8_t *frame)
{
	size_t carried = (sample->udp ? sizeof(struct udphdr) : TCP_HEADER_SIZE) + sample->size;
	uint8_t *ip = frame + ip_offset(sample), *transport = frame + transport_offset(sample);
	uint8_t *checksum = transport + sample_offload(sample, 0).csum_offset;
	uint32_t pseudo = ip_build(sample, ip, sample->udp ? IPPROTO_UDP : IPPROTO_TCP, carried);

	transport_build(sample, transport, carried);

	uint16_t full = ~sample_sum(pseudo, transport, carried);
	if (sample->udp && full == 0)
		full = 0xffff;
	put16(checksum, sample->partial ? sample_sum(pseudo, NULL, 0) : full);
	wrapping_build(sample, frame, transport_offset(sample) + carried);
	return transport_offset(sample) + carried;
}

struct virtio_net_hdr sample_offload(const struct sample *sample, size_t segment)
{
	uint8_t tcp = sample->ipv6 ? VIRTIO_NET_HDR_GSO_TCPV6 : VIRTIO_NET_HDR_GSO_TCPV4;
	uint8_t type = sample->udp ? 5 : tcp | (sample->flags & CWR ? VIRTIO_NET_HDR_GSO_ECN : 0);

	return (struct virtio_net_hdr){ .flags = sample->partial ? VIRTIO_NET_HDR_F_NEEDS_CSUM : 0,
					.gso_type = segment ? type : VIRTIO_NET_HDR_GSO_NONE,
					.gso_size = segment,
					.csum_start = transport_offset(sample),
					.csum_offset = sample->udp ? 6 : 16 };
}

struct sample sample_piece(const struct sample *whole, size_t segment, size_t index)
{
	size_t start = MIN(index * segment, whole->size);
	struct sample piece = *whole;

	piece.partial = whole->wrapping == WRAP_VXLAN_REMOTE_CHECKSUM;
	piece.jumbo = false;
	piece.id += index;
	piece.position += start;
	piece.size = MIN(segment, whole->size - start);
	if (index > 0)
		piece.flags &= ~CWR;
	if (start + piece.size < whole->size)
		piece.flags &= ~(TH_FIN | TH_PUSH);
	return piece;
}
