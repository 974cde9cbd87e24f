/* SPDX-License-Identifier: BSD-3-Clause */
/* The functions of chacha_avx2.S, and what they work on. Any thread. */
#pragma once

#include "chacha.h"
#include "layout.h"
#include "poly_scalar.h"

/* One lane's Poly1305. */
struct hash {
	struct poly_scalar poly;
	const uint8_t *text;
};

_Static_assert(offsetof(struct chacha, input) == CHACHA_INPUT_AT, "see layout.h");
_Static_assert(offsetof(struct chacha, ahead) == CHACHA_AHEAD_AT, "see layout.h");
_Static_assert(offsetof(struct chacha, spill) == CHACHA_SPILL_AT, "see layout.h");
_Static_assert(offsetof(struct hash, text) == HASH_TEXT_AT, "see layout.h");
_Static_assert(sizeof(struct hash) == HASH_SIZE, "see layout.h");

/* keys[lane] gets the first 32 bytes of that lane's block. */
void chacha_derive(struct chacha *chacha, words keys[LANES]);

/*
 * XORs each lane's next blocks, at least one, into its place, from byte `from` up to byte `to`.
 * Before each block it also takes 64 bytes into each of the `hashes`, if any, from byte `hashed`
 * on.
 */
void chacha_xor_hash(struct chacha *chacha, uint8_t *const places[LANES], size_t from, size_t to,
		     struct hash *hashes, size_t hashed);

INLINE void chacha_xor(struct chacha *chacha, uint8_t *const places[LANES], size_t from, size_t to)
{
	if (from < to)
		chacha_xor_hash(chacha, places, from, to, NULL, 0);
}
