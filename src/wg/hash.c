/* SPDX-License-Identifier: BSD-3-Clause */
/* The paper's HASH, MAC and KDF, all on BLAKE2s. Any thread. */
#include "hash.h"

#include <blake2.h>
#include <sodium.h>

/* libb2's one-call form would leave its state, and so our secrets, on the stack. */
void hash_pair(uint8_t out[HASH_LEN], const void *a, size_t a_len, const void *b, size_t b_len)
{
	blake2s_state state;

	blake2s_init(&state, HASH_LEN);
	blake2s_update(&state, a, a_len);
	blake2s_update(&state, b, b_len);
	blake2s_final(&state, out, HASH_LEN);
	sodium_memzero(&state, sizeof(state));
}

void hash_mac(uint8_t out[WG_MAC_LEN], const uint8_t *key, size_t key_len, const void *data,
	      size_t len)
{
	blake2s_state state;

	blake2s_init_key(&state, WG_MAC_LEN, key, key_len);
	blake2s_update(&state, data, len);
	blake2s_final(&state, out, WG_MAC_LEN);
	sodium_memzero(&state, sizeof(state));
}

static void hmac_pass(uint8_t out[HASH_LEN], const uint8_t key[HASH_LEN], uint8_t pad,
		      const void *data, size_t len)
{
	uint8_t block[BLAKE2S_BLOCKBYTES];

	memset(block, pad, sizeof(block));
	for (size_t i = 0; i < HASH_LEN; i++)
		block[i] ^= key[i];
	hash_pair(out, block, sizeof(block), data, len);
	sodium_memzero(block, sizeof(block));
}

/* RFC 2104. The output must not overlap the key. */
static void hmac(uint8_t out[HASH_LEN], const uint8_t key[HASH_LEN], const void *data, size_t len)
{
	hmac_pass(out, key, 0x36, data, len);
	hmac_pass(out, key, 0x5c, out, HASH_LEN);
}

/* RFC 5869: each output is the HMAC of the one before it and its own number. */
void hash_derive(const uint8_t chaining_key[HASH_LEN], const void *data, size_t len, uint8_t *first,
		 uint8_t *second, uint8_t *third)
{
	uint8_t *outputs[] = { first, second, third };
	uint8_t secret[HASH_LEN], block[HASH_LEN + 1];

	hmac(secret, chaining_key, data, len);
	for (size_t i = 0; i < ARRAY_SIZE(outputs) && outputs[i]; i++) {
		size_t carried = i ? HASH_LEN : 0;

		block[carried] = (uint8_t)(i + 1);
		hmac(block, secret, block, carried + 1);
		memcpy(outputs[i], block, HASH_LEN);
	}
	sodium_memzero(secret, sizeof(secret));
	sodium_memzero(block, sizeof(block));
}
