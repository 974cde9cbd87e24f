/* SPDX-License-Identifier: BSD-3-Clause */
/* The addresses, keys and handshakes of what surrounds a gateway under test. One thread. */
#include "sites.h"

#include <errno.h>
#include <sodium.h>
#include <stdlib.h>

#include "moonlane/util/clock.h"
#include "moonlane/util/key.h"

#define CALLS_APART MILLISECOND /* so that a wave of rekeys does not look like a flood */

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

const char *sites_address(const struct sites *sites, enum side side)
{
	return side == SIDE_LAN ? sites_plan(sites)->lan : sites_plan(sites)->wan;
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
		key_text(sites->gateway_private).text, SITES_GATEWAY_PORT);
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

static struct wg_activity owner_activity(struct wg_peer *peer)
{
	return CONTAINER_OF(peer, struct remote, gateway)->activity;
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

static void owner_session_publish(struct wg_session *session)
{
	CONTAINER_OF(session->peer, struct remote, gateway)->sites->handshakes++;
}

static void owner_session_retire(struct wg_session *session)
{
	free(session);
}

static void addresses_set(struct sites *sites)
{
	const struct plan *plan = sites_plan(sites);

	for (enum side side = SIDE_LAN; side <= SIDE_WAN; side++) {
		sites->gateways[side] = addr_of(sites_address(sites, side));
		memcpy(sites->own_macs[side], (uint8_t[]){ 0x02, 0, 0, 0, 0, 0x02 }, 6);
	}
	sites->first_host = addr_of(plan->hosts);
	sites->router = addr_of(plan->router);
	sites->endpoint = addr_of(plan->endpoint);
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
	addresses_set(sites);
	if (sodium_is_zero(sites->gateway_private, WG_KEY_LEN))
		randombytes_buf(sites->gateway_private, WG_KEY_LEN);
	crypto_scalarmult_base(sites->gateway_public, sites->gateway_private);
	for (unsigned int i = 0; i < sites->remote_count; i++) {
		struct remote *remote = &sites->remotes[i];
		uint8_t key[WG_KEY_LEN];

		crypto_kdf_derive_from_key(key, sizeof(key), i, "moonlane", sites->gateway_private);
		remote->sites = sites;
		remote->serial = (uint16_t)randombytes_random(); /* unlike an earlier run's */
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

	if (session->born < sites->mute_before)
		return;
	sites->remotes[peer].activity.sent = clock_boot();
	store32(message + 4, session->seal.index);
	store64(message + 8, htole64(session->counter++));
	memcpy(nonce + 4, message + 8, 8);
	crypto_aead_chacha20poly1305_ietf_encrypt(message + WG_DATA_HEADER_LEN, NULL, message, 0,
						  NULL, 0, NULL, nonce, session->seal.key);
	message_send(sites, peer, message, sizeof(message));
}

static void output_follow(struct sites *sites, unsigned int peer, const struct wg_output *output)
{
	if (output->len)
		message_send(sites, peer, output->message, output->len);
	if (output->keepalive)
		keepalive_send(sites, peer);
}

void sites_advance_peer(struct sites *sites, unsigned int peer)
{
	struct wg_now now = sites_now();
	struct wg_output output;

	wg_peer_advance(&sites->remotes[peer].gateway, now, &output);
	output_follow(sites, peer, &output);
	sites->next_turn =
		now.boot + MAX(WG_TICK / sites->remote_count, output.len ? CALLS_APART : 0);
}

void sites_advance(struct sites *sites, uint64_t now)
{
	if (now < sites->next_turn)
		return;
	sites->turn = (sites->turn + 1) % sites->remote_count;
	sites_advance_peer(sites, sites->turn);
}

static void keepalive_receive(struct sites *sites, const uint8_t *message)
{
	struct wg_session *session = sites_session(sites, message);
	uint8_t nonce[12] = { 0 };

	memcpy(nonce + 4, message + 8, 8);
	if (session &&
	    crypto_aead_chacha20poly1305_ietf_decrypt(
		    NULL, NULL, NULL, message + WG_DATA_HEADER_LEN,
		    WG_DATA_MIN_LEN - WG_DATA_HEADER_LEN, NULL, 0, nonce, session->open.key) == 0 &&
	    wg_window_accept(&session->window, le64toh(load64(message + 8))))
		CONTAINER_OF(session->peer, struct remote, gateway)->activity.received =
			clock_boot();
}

static void datagram_receive(struct sites *sites, const struct udp *udp, unsigned int len)
{
	unsigned int peer = ntohs(udp->destination) - SITES_FIRST_REMOTE_PORT;
	struct endpoint gateway = { sites->gateways[SIDE_WAN], SITES_GATEWAY_PORT };
	const uint8_t *message = (const uint8_t *)(udp + 1);
	struct wg_output output;

	len -= sizeof(*udp);
	if (len == WG_DATA_MIN_LEN)
		keepalive_receive(sites, message);
	else if (peer < sites->remote_count &&
		 wg_receive(&sites->remotes[peer].device, message, len, &gateway, false,
			    sites_now(), &output) == WG_ACCEPTED)
		output_follow(sites, peer, &output);
}

void sites_receive(struct sites *sites, enum side side, const uint8_t *frame, unsigned int len)
{
	uint16_t type = len >= ETHER_LEN ? ((const struct ether *)frame)->type : 0;
	struct transport transport;

	if (type == htons(TYPE_ARP))
		sites_receive_arp(sites, side, frame, len);
	if (type != family_ether_type(sites->family))
		return;
	len = ip_length(sites->family, frame + ETHER_LEN, len - ETHER_LEN);
	if (!len)
		return;
	transport = ip_transport(frame + ETHER_LEN, len);
	if (transport.protocol == IPPROTO_UDP && transport.len >= sizeof(struct udp))
		datagram_receive(sites, (const void *)transport.header, transport.len);
	else if (transport.protocol == IPPROTO_ICMPV6 && sites->family == AF_INET6)
		sites_receive_icmpv6(sites, side, frame, &transport);
}
