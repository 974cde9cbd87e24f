/* SPDX-License-Identifier: BSD-3-Clause */
/* The paper's HASH, MAC and KDF, all on BLAKE2s. Any thread. */
#pragma once

#include "moonlane/wg/wg.h"

#define HASH_LEN 32

/* Hashes a, then b. In all of these, an output may overlap an input. */
void hash_pair(uint8_t out[HASH_LEN], const void *a, size_t a_len, const void *b, size_t b_len);
void hash_mac(uint8_t out[WG_MAC_LEN], const uint8_t *key, size_t key_len, const void *data,
	      size_t len);
/* HKDF with up to three outputs of HASH_LEN bytes; those at the end may be NULL. */
void hash_derive(const uint8_t chaining_key[HASH_LEN], const void *data, size_t len, uint8_t *first,
		 uint8_t *second, uint8_t *third);
