/* SPDX-License-Identifier: BSD-3-Clause */
/* Writes the Ethernet, IP and UDP headers of frames for the gateway under test. One thread. */
#include "sites.h"

void sites_ether(const struct sites *sites, enum side side, uint16_t type, uint8_t *frame)
{
	struct ether *ether = (void *)frame;

	memcpy(ether->destination, sites->gateway_macs[side], sizeof(ether->destination));
	memcpy(ether->source, sites->own_macs[side], sizeof(ether->source));
	ether->type = type;
}

uint8_t *sites_outer(const struct sites *sites, unsigned int peer, unsigned int len, uint8_t *frame)
{
	struct endpoint from = { sites->endpoint, SITES_FIRST_REMOTE_PORT + peer };
	struct endpoint to = { sites->gateways[SIDE_WAN], SITES_GATEWAY_PORT };

	sites_ether(sites, SIDE_WAN, family_ether_type(sites->family), frame);
	return frame + ETHER_LEN + udp_build(frame + ETHER_LEN, &from, &to, 0, len);
}

void sites_outer_finish(const struct sites *sites, uint8_t *frame)
{
	if (sites->family == AF_INET6)
		udp_checksum_set(frame + ETHER_LEN,
				 (void *)(frame + ETHER_LEN + sizeof(struct ipv6)));
}
