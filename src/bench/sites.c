/* SPDX-License-Identifier: BSD-3-Clause */
/* The addresses, keys, neighbours and handshakes of what surrounds a gateway under test. */
#include "sites.h"

#include <errno.h>
#include <net/if_arp.h>
#include <netinet/icmp6.h>
#include <sodium.h>
#include <stdlib.h>

#include "moonlane/clock.h"
#include "moonlane/key.h"

#define GATEWAY_PORT 51820
#define FIRST_REMOTE_PORT 1024

struct arp {
	uint16_t hardware, protocol;
	uint8_t hardware_len, protocol_len;
	uint16_t operation;
	uint8_t sender_mac[6], sender[4], target_mac[6], target[4];
} WIRE;

struct advertisement {
	uint8_t type, code;
	uint16_t checksum;
	uint32_t flags;
	uint8_t target[16];
	uint8_t option, option_len, mac[6];
} WIRE;

static const uint8_t own_mac[6] = { 0x02, 0, 0, 0, 0, 0x02 };

static const struct plan {
	const char *lan, *wan, *router, *endpoint, *hosts;
} plans[] = {
	{ "198.18.0.1/16", "192.0.2.1/24", "192.0.2.2", "203.0.113.1", "198.18.1.0" },
	{ "fd00:1::1/64", "fd00:2::1/64", "fd00:2::2", "2001:db8::1", "fd00:1::1:0" },
};

static const struct plan *sites_plan(const struct sites *sites)
{
	return &plans[sites->family == AF_INET6];
}

static struct addr addr_of(const char *text)
{
	struct prefix prefix = { 0 };

	prefix_parse(text, &prefix);
	return prefix.addr;
}

struct addr sites_host(const struct sites *sites, unsigned int host)
{
	struct addr addr = addr_of(sites_plan(sites)->hosts);

	addr.bytes[family_bits(addr.family) / 8 - 1] = (uint8_t)host;
	return addr;
}

struct addr sites_far_host(const struct sites *sites, unsigned int peer, unsigned int host)
{
	struct addr addr = { .family = sites->family };

	if (sites->family == AF_INET) {
		addr.words[0] = htonl(10U << 24 | peer << 8 | host);
	} else {
		addr.words[0] = htonl(0xfd10U << 16 | peer);
		addr.words[3] = htonl(host);
	}
	return addr;
}

void sites_write_port(const struct sites *sites, enum side side, FILE *file)
{
	const struct plan *plan = sites_plan(sites);

	if (side == SIDE_LAN)
		fprintf(file, "Name = lan0\nRole = lan\nAddress = %s\n", plan->lan);
	else
		fprintf(file, "Name = wan0\nRole = wan\nAddress = %s\nGateway = %s\n", plan->wan,
			plan->router);
}

void sites_write_tunnel(const struct sites *sites, FILE *file)
{
	fprintf(file, "[Interface]\nPrivateKey = %s\nListenPort = %d\n",
		key_text(sites->gateway_private).text, GATEWAY_PORT);
	for (unsigned int i = 0; i < sites->remote_count; i++) {
		struct addr network = sites_far_host(sites, i, 0);

		fprintf(file, "\n[Peer]\nPublicKey = %s\nAllowedIPs = %s/%d\n",
			key_text(sites->remotes[i].device.public_key).text,
			addr_text(&network).text, sites->family == AF_INET ? 24 : 32);
	}
}

static void owner_random(struct wg_device *device UNUSED, void *out, size_t len)
{
	randombytes_buf(out, len);
}

static struct wg_peer *owner_peer_by_key(struct wg_device *device, const uint8_t key[WG_KEY_LEN])
{
	struct wg_peer *gateway = &CONTAINER_OF(device, struct remote, device)->gateway;

	return memcmp(key, gateway->public_key, WG_KEY_LEN) == 0 ? gateway : NULL;
}

static struct wg_peer *owner_peer_by_index(struct wg_device *device, uint32_t index UNUSED)
{
	return &CONTAINER_OF(device, struct remote, device)->gateway;
}

/* No timer runs here, so nothing needs stamps. */
static struct wg_activity owner_activity(struct wg_peer *peer UNUSED)
{
	return (struct wg_activity){ 0 };
}

static struct wg_session *owner_session_new(struct wg_peer *peer)
{
	struct wg_session *session = aligned_alloc(_Alignof(struct wg_session), sizeof(*session));
	struct remote *remote = CONTAINER_OF(peer, struct remote, gateway);

	if (session)
		*session = (struct wg_session){ .peer = peer,
						.open.index = (uint32_t)++remote->serial << 16 |
							      remote->number };
	return session;
}

static void owner_session_publish(struct wg_session *session UNUSED)
{
}

static void owner_session_retire(struct wg_session *session)
{
	free(session);
}

int sites_open(struct sites *sites)
{
	static const struct wg_owner owner = {
		owner_random,	   owner_peer_by_key,	  owner_peer_by_index,	owner_activity,
		owner_session_new, owner_session_publish, owner_session_retire,
	};

	sites->remotes = calloc(sites->remote_count, sizeof(struct remote));
	if (!sites->remotes)
		return -ENOMEM;
	crypto_box_keypair(sites->gateway_public, sites->gateway_private);
	for (unsigned int i = 0; i < sites->remote_count; i++) {
		struct remote *remote = &sites->remotes[i];
		uint8_t key[WG_KEY_LEN];

		randombytes_buf(key, sizeof(key));
		remote->number = i;
		if (wg_device_init(&remote->device, &owner, key) != 0 ||
		    wg_peer_init(&remote->gateway, &remote->device, sites->gateway_public) != 0)
			return -EINVAL;
	}
	return 0;
}

void sites_close(struct sites *sites)
{
	for (unsigned int i = 0; sites->remotes && i < sites->remote_count; i++)
		if (sites->remotes[i].gateway.device)
			wg_peer_wipe(&sites->remotes[i].gateway);
	free(sites->remotes);
}

void sites_ether(const struct sites *sites, enum side side, uint16_t type, uint8_t *frame)
{
	struct ether *ether = (void *)frame;

	memcpy(ether->destination, sites->gateway_macs[side], sizeof(ether->destination));
	memcpy(ether->source, own_mac, sizeof(ether->source));
	ether->type = type;
}

uint8_t *sites_outer(const struct sites *sites, unsigned int peer, unsigned int len, uint8_t *frame)
{
	struct endpoint from = { addr_of(sites_plan(sites)->endpoint), FIRST_REMOTE_PORT + peer };
	struct endpoint to = { addr_of(sites_plan(sites)->wan), GATEWAY_PORT };

	sites_ether(sites, SIDE_WAN, family_ether_type(sites->family), frame);
	return frame + ETHER_LEN + udp_build(frame + ETHER_LEN, &from, &to, 0, len);
}

void sites_outer_finish(const struct sites *sites, uint8_t *frame)
{
	if (sites->family == AF_INET6)
		udp_checksum_set(frame + ETHER_LEN,
				 (void *)(frame + ETHER_LEN + sizeof(struct ipv6)));
}

static void message_send(struct sites *sites, unsigned int peer, const uint8_t *message, size_t len)
{
	uint8_t frame[SITES_FRAME_MAX], *body = sites_outer(sites, peer, (unsigned int)len, frame);

	memcpy(body, message, len);
	sites_outer_finish(sites, frame);
	sites->send(sites->context, SIDE_WAN, frame, (unsigned int)(body + len - frame));
}

static struct wg_now sites_now(void)
{
	return (struct wg_now){ .boot = clock_boot(), .wall = clock_wall() };
}

void sites_call(struct sites *sites, unsigned int peer)
{
	struct remote *remote = &sites->remotes[peer];
	struct wg_output output;

	/* As after a restart, so that the limit of one initiation in 5 s does not hold it back. */
	wg_peer_wipe(&remote->gateway);
	wg_peer_init(&remote->gateway, &remote->device, sites->gateway_public);
	wg_peer_call(&remote->gateway, sites_now(), &output);
	message_send(sites, peer, output.message, output.len);
}

static void keepalive_send(struct sites *sites, unsigned int peer)
{
	struct wg_session *session = remote_session(sites, peer);
	uint8_t message[WG_DATA_MIN_LEN] = { WG_DATA }, nonce[12] = { 0 };

	store32(message + 4, session->seal.index);
	store64(message + 8, htole64(session->counter++));
	memcpy(nonce + 4, message + 8, 8);
	crypto_aead_chacha20poly1305_ietf_encrypt(message + WG_DATA_HEADER_LEN, NULL, message, 0,
						  NULL, 0, NULL, nonce, session->seal.key);
	message_send(sites, peer, message, sizeof(message));
}

static void datagram_receive(struct sites *sites, const struct udp *udp, unsigned int len)
{
	unsigned int peer = ntohs(udp->destination) - FIRST_REMOTE_PORT;
	struct endpoint gateway = { addr_of(sites_plan(sites)->wan), GATEWAY_PORT };
	struct wg_output output;

	if (peer < sites->remote_count &&
	    wg_receive(&sites->remotes[peer].device, (const uint8_t *)(udp + 1), len - sizeof(*udp),
		       &gateway, false, sites_now(), &output) == WG_ACCEPTED &&
	    output.keepalive)
		keepalive_send(sites, peer);
}

static void arp_send(struct sites *sites, enum side side, unsigned int operation,
		     const uint8_t *sender, const uint8_t *target)
{
	struct {
		uint8_t ether[ETHER_LEN];
		struct arp arp;
	} frame = { .arp = { htons(ARPHRD_ETHER), htons(TYPE_IPV4), 6, 4,
			     .operation = htons((uint16_t)operation) } };

	sites_ether(sites, side, htons(TYPE_ARP), frame.ether);
	memcpy(frame.arp.sender_mac, own_mac, 6);
	memcpy(frame.arp.sender, sender, 4);
	memcpy(frame.arp.target_mac, sites->gateway_macs[side], 6);
	memcpy(frame.arp.target, target, 4);
	sites->send(sites->context, side, frame.ether, sizeof(frame));
}

void sites_ask_arp(struct sites *sites, enum side side)
{
	struct addr asker = addr_of(side == SIDE_LAN ? plans[0].hosts : plans[0].router);
	struct addr gateway = addr_of(side == SIDE_LAN ? plans[0].lan : plans[0].wan);

	arp_send(sites, side, ARPOP_REQUEST, asker.bytes, gateway.bytes);
}

static void solicitation_answer(struct sites *sites, enum side side, const uint8_t *ip,
				const struct advertisement *asked)
{
	struct addr target = addr_from(AF_INET6, asked->target);
	struct addr asker = addr_from(AF_INET6, ip_source(AF_INET6, ip));
	struct {
		uint8_t ether[ETHER_LEN];
		struct ipv6 ip;
		struct advertisement answer;
	} frame = { .answer = { .type = ND_NEIGHBOR_ADVERT,
				.flags = ND_NA_FLAG_SOLICITED | ND_NA_FLAG_OVERRIDE,
				.option = ND_OPT_TARGET_LINKADDR,
				.option_len = 1 } };

	sites_ether(sites, side, htons(TYPE_IPV6), frame.ether);
	ip_build((uint8_t *)&frame.ip, &target, &asker, IPPROTO_ICMPV6, 0, sizeof(frame.answer));
	frame.ip.hop_limit = 255;
	memcpy(frame.answer.target, target.bytes, sizeof(target.bytes));
	memcpy(frame.answer.mac, own_mac, sizeof(own_mac));
	frame.answer.checksum = transport_checksum((uint8_t *)&frame.ip, IPPROTO_ICMPV6,
						   &frame.answer, sizeof(frame.answer));
	sites->send(sites->context, side, frame.ether, sizeof(frame));
}

void sites_receive(struct sites *sites, enum side side, const uint8_t *frame, unsigned int len)
{
	const uint8_t *payload = frame + ETHER_LEN;
	const struct arp *arp = (const void *)payload;
	struct transport transport;
	uint16_t type;

	if (len < ETHER_LEN + sizeof(*arp))
		return;
	type = ((const struct ether *)frame)->type;
	if (type == htons(TYPE_ARP) && arp->operation == htons(ARPOP_REQUEST))
		arp_send(sites, side, ARPOP_REPLY, arp->target, arp->sender);
	else if (type == htons(TYPE_ARP))
		sites->arp_replies++;
	len = type == family_ether_type(sites->family)
		      ? ip_length(sites->family, payload, len - ETHER_LEN)
		      : 0;
	if (!len)
		return;
	transport = ip_transport(payload, len);
	if (transport.protocol == IPPROTO_UDP && transport.len >= sizeof(struct udp))
		datagram_receive(sites, (const void *)transport.header, transport.len);
	else if (transport.protocol == IPPROTO_ICMPV6 &&
		 transport.len >= offsetof(struct advertisement, option) &&
		 transport.header[0] == ND_NEIGHBOR_SOLICIT)
		solicitation_answer(sites, side, payload, (const void *)transport.header);
}
