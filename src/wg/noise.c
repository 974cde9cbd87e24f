/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The Noise IKpsk2 handshake (section 5.4 of the WireGuard paper). Control thread.
 *
 *   -> e, es, s, ss, {timestamp}
 *   <- e, ee, se, psk, {}
 */
#include "noise.h"

#include <endian.h>
#include <sodium.h>

#include "hash.h"

#define CONSTRUCTION "Noise_IKpsk2_25519_ChaChaPoly_BLAKE2s"
#define IDENTIFIER "WireGuard v1 zx2c4 Jason@zx2c4.com"

#define TAI64_EPOCH UINT64_C(0x400000000000000a)
#define TIMESTAMP_STEP (UINT64_C(1) << 24) /* finer times would tell too much about our clock */

/* Each key of the handshake seals one field only. */
static const uint8_t zero_nonce[crypto_aead_chacha20poly1305_ietf_NPUBBYTES];

static void mix_hash(struct noise *noise, const void *data, size_t len)
{
	hash_pair(noise->transcript.hash, noise->transcript.hash, HASH_LEN, data, len);
}

static void mix_key(struct noise *noise, const uint8_t input[WG_KEY_LEN])
{
	uint8_t *chaining_key = noise->transcript.chaining_key;

	hash_derive(chaining_key, input, WG_KEY_LEN, chaining_key, noise->key, NULL);
}

static void mix_ephemeral(struct noise *noise, const uint8_t public_key[WG_KEY_LEN])
{
	mix_hash(noise, public_key, WG_KEY_LEN);
	mix_key(noise, public_key);
}

/* libsodium refuses an all-zero result. */
static bool mix_dh(struct noise *noise, const uint8_t private_key[WG_KEY_LEN],
		   const uint8_t public_key[WG_KEY_LEN])
{
	uint8_t shared[WG_KEY_LEN];
	bool strong = crypto_scalarmult(shared, private_key, public_key) == 0;

	if (strong)
		mix_key(noise, shared);
	sodium_memzero(shared, sizeof(shared));
	return strong;
}

/* Computed at first use, since 10,000 of them would delay the start by up to a second. */
static bool mix_static_static(struct noise *noise, struct wg_peer *peer)
{
	uint8_t *shared = peer->handshake.static_static;

	if (sodium_is_zero(shared, WG_KEY_LEN) &&
	    (!noise_peer_valid(peer) ||
	     crypto_scalarmult(shared, peer->device->private_key, peer->public_key)))
		return false;
	mix_key(noise, shared);
	return true;
}

static void mix_psk(struct noise *noise, const struct wg_peer *peer)
{
	uint8_t *chaining_key = noise->transcript.chaining_key;
	uint8_t tau[HASH_LEN];

	hash_derive(chaining_key, peer->preshared_key, WG_KEY_LEN, chaining_key, tau, noise->key);
	mix_hash(noise, tau, sizeof(tau));
	sodium_memzero(tau, sizeof(tau));
}

static void field_seal(struct noise *noise, uint8_t *sealed, const uint8_t *plain, size_t len)
{
	crypto_aead_chacha20poly1305_ietf_encrypt(sealed, NULL, plain, len, noise->transcript.hash,
						  HASH_LEN, NULL, zero_nonce, noise->key);
	mix_hash(noise, sealed, len + TAG_LEN);
}

static bool field_open(struct noise *noise, uint8_t *plain, const uint8_t *sealed, size_t len)
{
	if (crypto_aead_chacha20poly1305_ietf_decrypt(plain, NULL, NULL, sealed, len + TAG_LEN,
						      noise->transcript.hash, HASH_LEN, zero_nonce,
						      noise->key))
		return false;
	mix_hash(noise, sealed, len + TAG_LEN);
	return true;
}

static void transcript_start(struct noise *noise, const uint8_t responder[WG_KEY_LEN])
{
	struct wg_transcript *transcript = &noise->transcript;

	hash_pair(transcript->chaining_key, CONSTRUCTION, strlen(CONSTRUCTION), "", 0);
	hash_pair(transcript->hash, transcript->chaining_key, HASH_LEN, IDENTIFIER,
		  strlen(IDENTIFIER));
	mix_hash(noise, responder, WG_KEY_LEN);
}

static void ephemeral_create(struct noise *noise, struct wg_device *device,
			     uint8_t public_key[WG_KEY_LEN])
{
	device->owner->random(device, noise->ephemeral_private, WG_KEY_LEN);
	crypto_scalarmult_base(public_key, noise->ephemeral_private);
	mix_ephemeral(noise, public_key);
}

static uint64_t timestamp_round(uint64_t wall)
{
	return wall - wall % SECOND % TIMESTAMP_STEP;
}

void noise_timestamp_encode(uint64_t time, uint8_t out[WG_TIMESTAMP_LEN])
{
	uint64_t seconds = htobe64(TAI64_EPOCH + time / SECOND);
	uint32_t nanoseconds = htobe32((uint32_t)(time % SECOND));

	memcpy(out, &seconds, sizeof(seconds));
	memcpy(out + sizeof(seconds), &nanoseconds, sizeof(nanoseconds));
}

uint64_t noise_timestamp_decode(const uint8_t timestamp[WG_TIMESTAMP_LEN])
{
	uint64_t seconds;
	uint32_t nanoseconds;

	memcpy(&seconds, timestamp, sizeof(seconds));
	memcpy(&nanoseconds, timestamp + sizeof(seconds), sizeof(nanoseconds));
	seconds = be64toh(seconds);
	nanoseconds = be32toh(nanoseconds);
	if (seconds < TAI64_EPOCH)
		return 0;
	if (seconds - TAI64_EPOCH >= INT64_MAX / SECOND)
		return INT64_MAX / SECOND * SECOND;
	return (seconds - TAI64_EPOCH) * SECOND + MIN(nanoseconds, SECOND - 1);
}

/*
 * Each timestamp exceeds the last, even if the clock does not, or the peer would drop the
 * initiation as a replay.
 */
static void timestamp_next(struct wg_peer *peer, uint64_t wall, uint8_t out[WG_TIMESTAMP_LEN])
{
	peer->last_timestamp = timestamp_round(MAX(wall, peer->last_timestamp + TIMESTAMP_STEP));
	noise_timestamp_encode(peer->last_timestamp, out);
}

/* The points of small order, with which every DH gives zero. X25519 ignores the top bit. */
static bool key_is_weak(const uint8_t key[WG_KEY_LEN])
{
	static const char *const weak[] = {
		"0000000000000000000000000000000000000000000000000000000000000000",
		"0100000000000000000000000000000000000000000000000000000000000000",
		"e0eb7a7c3b41b8ae1656e3faf19fc46ada098deb9c32b1fd866205165f49b800",
		"5f9c95bca3508c24b1d0b1559c83ef5b04445cc4581c8e86d8224eddd09f1157",
		"ecffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
		"edffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
		"eeffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
	};
	uint8_t point[WG_KEY_LEN];
	char hex[2 * WG_KEY_LEN + 1];

	memcpy(point, key, WG_KEY_LEN);
	point[WG_KEY_LEN - 1] &= 0x7f;
	sodium_bin2hex(hex, sizeof(hex), point, sizeof(point));
	for (size_t i = 0; i < ARRAY_SIZE(weak); i++)
		if (strcmp(hex, weak[i]) == 0)
			return true;
	return false;
}

bool noise_peer_valid(const struct wg_peer *peer)
{
	return memcmp(peer->public_key, peer->device->public_key, WG_KEY_LEN) != 0 &&
	       !key_is_weak(peer->public_key);
}

bool noise_create_initiation(struct noise *noise, struct wg_peer *peer, uint64_t wall,
			     struct initiation *message)
{
	message->type = htole32(WG_INITIATION);
	transcript_start(noise, peer->public_key);
	/* e */
	ephemeral_create(noise, peer->device, message->ephemeral);
	/* es */
	if (!mix_dh(noise, noise->ephemeral_private, peer->public_key))
		return false;
	/* s */
	field_seal(noise, message->sealed_static, peer->device->public_key, WG_KEY_LEN);
	/* ss */
	if (!mix_static_static(noise, peer))
		return false;
	/* {timestamp} */
	timestamp_next(peer, wall, noise->timestamp);
	field_seal(noise, message->sealed_timestamp, noise->timestamp, WG_TIMESTAMP_LEN);
	return true;
}

enum wg_verdict noise_consume_initiation(struct noise *noise, struct wg_device *device,
					 const struct initiation *message, struct wg_output *out)
{
	transcript_start(noise, device->public_key);
	/* e */
	mix_ephemeral(noise, message->ephemeral);
	/* es */
	if (!mix_dh(noise, device->private_key, message->ephemeral))
		return WG_BAD_HANDSHAKE;
	/* s */
	if (!field_open(noise, out->caller, message->sealed_static, WG_KEY_LEN))
		return WG_BAD_HANDSHAKE;
	out->peer = device->owner->peer_by_key(device, out->caller);
	if (!out->peer)
		return WG_UNKNOWN_KEY;
	/* ss */
	if (!mix_static_static(noise, out->peer))
		return WG_BAD_HANDSHAKE;
	/* {timestamp} */
	if (!field_open(noise, noise->timestamp, message->sealed_timestamp, WG_TIMESTAMP_LEN))
		return WG_BAD_HANDSHAKE;
	return WG_ACCEPTED;
}

bool noise_create_response(struct noise *noise, const struct wg_peer *peer,
			   const struct initiation *initiation, struct response *message)
{
	message->type = htole32(WG_RESPONSE);
	/* e */
	ephemeral_create(noise, peer->device, message->ephemeral);
	/* ee, se */
	if (!mix_dh(noise, noise->ephemeral_private, initiation->ephemeral) ||
	    !mix_dh(noise, noise->ephemeral_private, peer->public_key))
		return false;
	/* psk */
	mix_psk(noise, peer);
	/* {} */
	field_seal(noise, message->sealed_nothing, (const uint8_t *)"", 0);
	return true;
}

enum wg_verdict noise_consume_response(struct noise *noise, const struct wg_peer *peer,
				       const struct response *message)
{
	uint8_t nothing[1];

	noise->transcript = peer->handshake.transcript;
	/* e */
	mix_ephemeral(noise, message->ephemeral);
	/* ee, se */
	if (!mix_dh(noise, peer->handshake.ephemeral_private, message->ephemeral) ||
	    !mix_dh(noise, peer->device->private_key, message->ephemeral))
		return WG_BAD_HANDSHAKE;
	/* psk */
	mix_psk(noise, peer);
	/* {} */
	if (!field_open(noise, nothing, message->sealed_nothing, 0))
		return WG_BAD_RESPONSE;
	return WG_ACCEPTED;
}

void noise_split(const struct noise *noise, struct wg_session *session)
{
	struct wg_key *first = session->initiator ? &session->seal : &session->open;
	struct wg_key *second = session->initiator ? &session->open : &session->seal;

	hash_derive(noise->transcript.chaining_key, "", 0, first->key, second->key, NULL);
}
