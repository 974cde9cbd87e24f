/* SPDX-License-Identifier: BSD-3-Clause */
/* ChaCha20 (RFC 8439, 2.3) on LANES blocks at once, each with its own key and nonce. Any thread. */
#pragma once

#include "lanes.h"

/* Where things are among the sixteen words of a block's input. */
enum {
	CHACHA_KEY = 4,
	CHACHA_COUNTER = 12,
	CHACHA_NONCE = 13,
};

static const uint32_t chacha_constants[4] = { 0x61707865, 0x3320646e, 0x79622d32, 0x6b206574 };

/* Vector w holds word w of every lane's block. */
struct chacha {
	words input[16];
	/* The input with the first round done on the three columns that the counter is not in. */
	words ahead[16];
};

INLINE void quarter_round(words *a, words *b, words *c, words *d)
{
	*a += *b;
	*d = words_rotate(*d ^ *a, 16);
	*c += *d;
	*b = words_rotate(*b ^ *c, 12);
	*a += *b;
	*d = words_rotate(*d ^ *a, 8);
	*c += *d;
	*b = words_rotate(*b ^ *c, 7);
}

INLINE void column_round(words x[16], int i)
{
	quarter_round(&x[i], &x[4 + i], &x[8 + i], &x[12 + i]);
}

INLINE void diagonal_round(words x[16], int i)
{
	quarter_round(&x[i], &x[4 + (i + 1) % 4], &x[8 + (i + 2) % 4], &x[12 + (i + 3) % 4]);
}

/* Call this once the input's key and the nonce's last two words are set. */
INLINE void chacha_prepare(struct chacha *chacha)
{
	words x[16];

	UNROLLED
	for (int i = 0; i < 4; i++)
		chacha->input[i] = words_all(chacha_constants[i]);
	chacha->input[CHACHA_COUNTER] = chacha->input[CHACHA_NONCE] = words_all(0);
	UNROLLED
	for (int i = 0; i < 16; i++)
		x[i] = chacha->input[i];
	UNROLLED
	for (int i = 1; i < 4; i++)
		column_round(x, i);
	UNROLLED
	for (int i = 0; i < 16; i++)
		chacha->ahead[i] = x[i];
}

INLINE void chacha_block(const struct chacha *chacha, words x[16])
{
	UNROLLED
	for (int i = 0; i < 16; i++)
		x[i] = chacha->ahead[i];
	x[CHACHA_COUNTER] = chacha->input[CHACHA_COUNTER];
	column_round(x, 0);
	for (int round = 2;; round += 2) {
		UNROLLED
		for (int i = 0; i < 4; i++)
			diagonal_round(x, i);
		if (round == 20)
			break;
		UNROLLED
		for (int i = 0; i < 4; i++)
			column_round(x, i);
	}
	UNROLLED
	for (int i = 0; i < 16; i++)
		x[i] += chacha->input[i];
}

/* The first eight words of each lane's block. */
KERNEL void chacha_derive(const struct chacha *chacha, words key[8])
{
	words x[16];

	chacha_block(chacha, x);
	UNROLLED
	for (int i = 0; i < 8; i++)
		key[i] = x[i];
}

/* XORs each lane's next blocks into its place. */
KERNEL void chacha_xor(struct chacha *chacha, uint8_t *const places[LANES], size_t blocks)
{
	for (size_t offset = 0; offset < blocks * CHACHA_BLOCK; offset += CHACHA_BLOCK) {
		words x[16];

		UNROLLED
		for (int lane = 0; lane < LANES; lane++)
			__builtin_prefetch(places[lane] + offset + CHACHA_BLOCK);
		chacha->input[CHACHA_COUNTER] += 1;
		chacha_block(chacha, x);
		blocks_xor(places, offset, x);
	}
}
