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
#define TCP_HEADER_SIZE 32 /* with timestamps */
#define CWR 0x80

uint16_t sample_sum(uint32_t sum, const uint8_t *bytes, size_t length)
{
	for (size_t i = 0; i < length; i++)
		sum += i % 2 ? bytes[i] : (uint32_t)bytes[i] << 8;
	while (sum >> 16)
		sum = (sum >> 16) + (sum & 0xffff);
	return (uint16_t)sum;
}

static size_t ip_offset(const struct sample *sample)
{
	return sample->vlan ? 18 : 14;
}

static size_t transport_offset(const struct sample *sample)
{
	return ip_offset(sample) + (sample->ipv6 ? 40 : 20) + (sample->options ? OPTIONS_SIZE : 0);
}

static void put16(uint8_t *at, uint16_t value)
{
	at[0] = value >> 8;
	at[1] = value & 0xff;
}

/* Each returns the sum of the addresses. */
static uint16_t ipv4_build(const struct sample *sample, uint8_t *at, size_t carried)
{
	size_t size = 20 + (sample->options ? OPTIONS_SIZE : 0);
	struct iphdr ip = { .version = 4,
			    .ihl = size / 4,
			    .tot_len = htons(size + carried),
			    .id = htons(sample->id),
			    .frag_off = htons(IP_DF),
			    .ttl = 63,
			    .protocol = sample->udp ? IPPROTO_UDP : IPPROTO_TCP,
			    .saddr = htonl(0xc0000201),
			    .daddr = htonl(0xc6336402) };

	memset(at, IPOPT_NOP, size);
	memcpy(at, &ip, sizeof(ip));
	put16(at + 10, ~sample_sum(0, at, size));
	return sample_sum(0, at + 12, 8);
}

static uint16_t ipv6_build(const struct sample *sample, uint8_t *at, size_t carried)
{
	uint8_t protocol = sample->udp ? IPPROTO_UDP : IPPROTO_TCP;
	struct ip6_hdr ip = { 0 };

	ip.ip6_flow = htonl(0x60012345);
	ip.ip6_plen = htons(carried + (sample->options ? OPTIONS_SIZE : 0));
	ip.ip6_nxt = sample->options ? IPPROTO_DSTOPTS : protocol;
	ip.ip6_hlim = 63;
	inet_pton(AF_INET6, "2001:db8::1", &ip.ip6_src);
	inet_pton(AF_INET6, "2001:db8:1::2", &ip.ip6_dst);
	memcpy(at, &ip, sizeof(ip));
	if (sample->options)
		memcpy(at + 40, (uint8_t[OPTIONS_SIZE]){ protocol, 0, IP6OPT_PADN, 4 },
		       OPTIONS_SIZE);
	return sample_sum(0, at + 8, 32);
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

	memcpy(frame, (uint8_t[]){ 2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1, 0x81, 0 }, 14);
	put16(frame + 14, sample->vlan);
	put16(ip - 2, sample->ipv6 ? 0x86dd : 0x0800);

	uint32_t pseudo =
		sample->ipv6 ? ipv6_build(sample, ip, carried) : ipv4_build(sample, ip, carried);
	pseudo += carried + (sample->udp ? IPPROTO_UDP : IPPROTO_TCP);
	transport_build(sample, transport, carried);

	uint16_t full = ~sample_sum(pseudo, transport, carried);
	if (sample->udp && full == 0)
		full = 0xffff;
	put16(checksum, sample->partial ? sample_sum(pseudo, NULL, 0) : full);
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

	piece.partial = false;
	piece.id += index;
	piece.position += start;
	piece.size = MIN(segment, whole->size - start);
	if (index > 0)
		piece.flags &= ~CWR;
	if (start + piece.size < whole->size)
		piece.flags &= ~(TH_FIN | TH_PUSH);
	return piece;
}
