/* SPDX-License-Identifier: BSD-3-Clause */
/* mac1, mac2 and cookies (sections 5.4.4 and 5.4.7 of the WireGuard paper). Control thread. */
#include "cookie.h"

#include <endian.h>
#include <sodium.h>

#include "hash.h"

#define LABEL_MAC1 "mac1----"
#define LABEL_COOKIE "cookie--"

#define COOKIE_SECRET_MAX_AGE (120 * SECOND)
#define COOKIE_SECRET_LATENCY (5 * SECOND)

static size_t mac1_offset(size_t len)
{
	return len - sizeof(struct macs);
}

static size_t mac2_offset(size_t len)
{
	return len - WG_MAC_LEN;
}

static void label_key(uint8_t out[WG_KEY_LEN], const char *label,
		      const uint8_t public_key[WG_KEY_LEN])
{
	hash_pair(out, label, strlen(label), public_key, WG_KEY_LEN);
}

static bool mac_matches(const uint8_t *key, size_t key_len, const uint8_t *message, size_t offset)
{
	uint8_t mac[WG_MAC_LEN];

	hash_mac(mac, key, key_len, message, offset);
	return crypto_verify_16(mac, message + offset) == 0;
}

void cookie_checker_init(struct wg_device *device)
{
	label_key(device->cookie_checker.mac1_key, LABEL_MAC1, device->public_key);
	label_key(device->cookie_checker.reply_key, LABEL_COOKIE, device->public_key);
}

bool cookie_check_mac1(const struct wg_device *device, const uint8_t *message, size_t len)
{
	return mac_matches(device->cookie_checker.mac1_key, WG_KEY_LEN, message, mac1_offset(len));
}

/* Only we ever compute it, so the endpoint's layout in memory will do. */
static void cookie_make(struct wg_device *device, const struct endpoint *source, uint64_t now,
			uint8_t cookie[WG_MAC_LEN])
{
	struct wg_cookie_checker *checker = &device->cookie_checker;

	if (now >= checker->secret_expires) {
		device->owner->random(device, checker->secret, sizeof(checker->secret));
		checker->secret_expires = now + COOKIE_SECRET_MAX_AGE;
	}
	hash_mac(cookie, checker->secret, sizeof(checker->secret), source, sizeof(*source));
}

static void cookie_create_reply(struct wg_device *device, const uint8_t cookie[WG_MAC_LEN],
				const uint8_t *message, size_t len, struct cookie_reply *reply)
{
	reply->type = htole32(WG_COOKIE_REPLY);
	/* A response has its sender in the same place. */
	reply->receiver = ((const struct initiation *)message)->sender;
	device->owner->random(device, reply->nonce, sizeof(reply->nonce));
	crypto_aead_xchacha20poly1305_ietf_encrypt(reply->sealed_cookie, NULL, cookie, WG_MAC_LEN,
						   message + mac1_offset(len), WG_MAC_LEN, NULL,
						   reply->nonce, device->cookie_checker.reply_key);
}

bool cookie_check_mac2(struct wg_device *device, const uint8_t *message, size_t len,
		       const struct endpoint *source, uint64_t now, struct cookie_reply *reply)
{
	uint8_t cookie[WG_MAC_LEN];
	bool proven;

	cookie_make(device, source, now, cookie);
	proven = mac_matches(cookie, sizeof(cookie), message, mac2_offset(len));
	if (!proven)
		cookie_create_reply(device, cookie, message, len, reply);
	sodium_memzero(cookie, sizeof(cookie));
	return proven;
}

void cookie_add_macs(struct wg_peer *peer, uint8_t *message, size_t len, uint64_t now)
{
	struct wg_cookie *cookie = &peer->cookie;
	uint8_t *mac2 = message + mac2_offset(len);
	uint8_t key[WG_KEY_LEN];

	label_key(key, LABEL_MAC1, peer->public_key);
	hash_mac(cookie->last_mac1, key, sizeof(key), message, mac1_offset(len));
	memcpy(message + mac1_offset(len), cookie->last_mac1, WG_MAC_LEN);
	cookie->awaited = true;
	if (now < cookie->expires)
		hash_mac(mac2, cookie->value, WG_MAC_LEN, message, mac2_offset(len));
	else
		memset(mac2, 0, WG_MAC_LEN);
}

enum wg_verdict cookie_consume_reply(struct wg_peer *peer, const struct cookie_reply *reply,
				     uint64_t now)
{
	struct wg_cookie *cookie = &peer->cookie;
	uint8_t key[WG_KEY_LEN], value[WG_MAC_LEN];

	if (!cookie->awaited)
		return WG_UNEXPECTED;
	label_key(key, LABEL_COOKIE, peer->public_key);
	/* Not in place: on failure, libsodium clears its output. */
	if (crypto_aead_xchacha20poly1305_ietf_decrypt(
		    value, NULL, NULL, reply->sealed_cookie, sizeof(reply->sealed_cookie),
		    cookie->last_mac1, WG_MAC_LEN, reply->nonce, key))
		return WG_BAD_HANDSHAKE;
	memcpy(cookie->value, value, sizeof(value));
	sodium_memzero(value, sizeof(value));
	cookie->expires = now + COOKIE_SECRET_MAX_AGE - COOKIE_SECRET_LATENCY;
	cookie->awaited = false;
	return WG_ACCEPTED;
}
