/* SPDX-License-Identifier: BSD-3-Clause */
/* ARP and neighbour discovery for what surrounds a gateway under test. One thread. */
#include <net/if_arp.h>
#include <netinet/icmp6.h>

#include "sites.h"

struct arp {
	uint16_t hardware, protocol;
	uint8_t hardware_len, protocol_len;
	uint16_t operation;
	uint8_t sender_mac[6], sender[4], target_mac[6], target[4];
} WIRE;

/* A solicitation or an advertisement. */
struct discovery {
	uint8_t type, code;
	uint16_t checksum;
	uint32_t flags;
	uint8_t target[16];
	uint8_t option, option_len, mac[6];
} WIRE;

/* The link may have other stations, whose addresses must stay theirs. */
static bool address_is_ours(const struct sites *sites, enum side side, const struct addr *addr)
{
	struct prefix hosts = { sites->first_host, family_bits(sites->family) - 8 };

	return side == SIDE_LAN ? prefix_contains(&hosts, addr) : addr_equal(addr, &sites->router);
}

static void answer_note(struct sites *sites, enum side side, const struct addr *sender,
			const uint8_t *mac)
{
	if (!addr_equal(sender, &sites->gateways[side]))
		return;
	memcpy(sites->gateway_macs[side], mac, 6);
	sites->arp_replies++;
}

static void arp_send(struct sites *sites, enum side side, unsigned int operation,
		     const uint8_t *sender, const uint8_t *target, const uint8_t *mac)
{
	struct {
		uint8_t ether[ETHER_LEN];
		struct arp arp;
	} frame = { .arp = { htons(ARPHRD_ETHER), htons(TYPE_IPV4), 6, 4,
			     .operation = htons((uint16_t)operation) } };

	sites_ether(sites, side, htons(TYPE_ARP), frame.ether);
	memcpy(frame.ether, mac, 6);
	memcpy(frame.arp.sender_mac, sites->own_macs[side], 6);
	memcpy(frame.arp.sender, sender, 4);
	memcpy(frame.arp.target_mac, mac, 6);
	memcpy(frame.arp.target, target, 4);
	sites->send(sites->context, side, frame.ether, sizeof(frame));
}

static void discovery_send(struct sites *sites, enum side side, struct discovery message,
			   const struct addr *from, const struct addr *to, const uint8_t *mac)
{
	struct {
		uint8_t ether[ETHER_LEN];
		struct ipv6 ip;
		struct discovery message;
	} frame = { .message = message };

	sites_ether(sites, side, htons(TYPE_IPV6), frame.ether);
	memcpy(frame.ether, mac, 6);
	ip_build((uint8_t *)&frame.ip, from, to, IPPROTO_ICMPV6, 0, sizeof(message));
	frame.ip.hop_limit = 255;
	frame.message.option_len = 1;
	memcpy(frame.message.mac, sites->own_macs[side], 6);
	frame.message.checksum = transport_checksum((uint8_t *)&frame.ip, IPPROTO_ICMPV6,
						    &frame.message, sizeof(message));
	sites->send(sites->context, side, frame.ether, sizeof(frame));
}

void sites_ask_arp(struct sites *sites, enum side side)
{
	const struct addr *asker = side == SIDE_LAN ? &sites->first_host : &sites->router;
	const uint8_t *gateway = sites->gateways[side].bytes;
	struct discovery question = { ND_NEIGHBOR_SOLICIT, .option = ND_OPT_SOURCE_LINKADDR };
	struct addr group = { .bytes = { 0xff, 0x02, [11] = 0x01, 0xff }, .family = AF_INET6 };
	uint8_t mac[6] = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff };

	if (sites->family == AF_INET) {
		arp_send(sites, side, ARPOP_REQUEST, asker->bytes, gateway, mac);
		return;
	}
	/* To the solicited-node group: RFC 4291, section 2.7.1. */
	memcpy(group.bytes + 13, gateway + 13, 3);
	mac[0] = mac[1] = 0x33;
	memcpy(mac + 2, group.bytes + 12, 4);
	memcpy(question.target, gateway, sizeof(question.target));
	discovery_send(sites, side, question, asker, &group, mac);
}

void sites_receive_arp(struct sites *sites, enum side side, const uint8_t *frame, unsigned int len)
{
	const struct arp *arp = (const void *)(frame + ETHER_LEN);
	struct addr sender, target;

	if (len < ETHER_LEN + sizeof(*arp))
		return;
	sender = addr_from(AF_INET, arp->sender);
	target = addr_from(AF_INET, arp->target);
	if (arp->operation == htons(ARPOP_REPLY))
		answer_note(sites, side, &sender, arp->sender_mac);
	else if (address_is_ours(sites, side, &target))
		arp_send(sites, side, ARPOP_REPLY, arp->target, arp->sender, arp->sender_mac);
}

void sites_receive_icmpv6(struct sites *sites, enum side side, const uint8_t *frame,
			  const struct transport *icmp)
{
	const struct discovery *message = (const void *)icmp->header;
	const uint8_t *mac = ((const struct ether *)frame)->source;
	struct addr asker = addr_from(AF_INET6, ip_source(AF_INET6, frame + ETHER_LEN)), target;
	struct discovery answer = { ND_NEIGHBOR_ADVERT,
				    .flags = ND_NA_FLAG_SOLICITED | ND_NA_FLAG_OVERRIDE,
				    .option = ND_OPT_TARGET_LINKADDR };

	if (icmp->len < offsetof(struct discovery, option))
		return;
	target = addr_from(AF_INET6, message->target);
	memcpy(answer.target, target.bytes, sizeof(answer.target));
	if (message->type == ND_NEIGHBOR_ADVERT)
		answer_note(sites, side, &target, mac);
	else if (message->type == ND_NEIGHBOR_SOLICIT && address_is_ours(sites, side, &target))
		discovery_send(sites, side, answer, &target, &asker, mac);
}
