/* SPDX-License-Identifier: BSD-3-Clause */
/* The operations that lanes.h lists, in AVX2. Any thread. */
#pragma once

#define LANE_NUMBERS ((words){ 0, 1, 2, 3, 4, 5, 6, 7 })

/* Rotations by whole bytes, as shuffles. */
static const words rotate_8 = { 0x02010003, 0x06050407, 0x0a09080b, 0x0e0d0c0f,
				0x02010003, 0x06050407, 0x0a09080b, 0x0e0d0c0f };
static const words rotate_16 = { 0x01000302, 0x05040706, 0x09080b0a, 0x0d0c0f0e,
				 0x01000302, 0x05040706, 0x09080b0a, 0x0d0c0f0e };

INLINE words words_rotate(words x, int bits)
{
	if (bits == 8 || bits == 16)
		return (words)_mm256_shuffle_epi8((__m256i)x,
						  (__m256i)(bits == 8 ? rotate_8 : rotate_16));
	return x << bits | x >> (32 - bits);
}

INLINE words words_pick(words x, words from)
{
	return (words)_mm256_permutevar8x32_epi32((__m256i)x, (__m256i)from);
}

/* Transposes the 4 by 4 words in each 128 bits. */
INLINE void quads_transpose(__m256i x[4])
{
	__m256i low01 = _mm256_unpacklo_epi32(x[0], x[1]),
		high01 = _mm256_unpackhi_epi32(x[0], x[1]);
	__m256i low23 = _mm256_unpacklo_epi32(x[2], x[3]),
		high23 = _mm256_unpackhi_epi32(x[2], x[3]);

	x[0] = _mm256_unpacklo_epi64(low01, low23);
	x[1] = _mm256_unpackhi_epi64(low01, low23);
	x[2] = _mm256_unpacklo_epi64(high01, high23);
	x[3] = _mm256_unpackhi_epi64(high01, high23);
}

INLINE __m256i load_16_twice(const uint8_t *low, const uint8_t *high)
{
	return _mm256_inserti128_si256(_mm256_castsi128_si256(load_16(low)), load_16(high), 1);
}

INLINE void words_gather(words out[8], const uint8_t *const places[LANES])
{
	UNROLLED
	for (int half = 0; half < 2; half++) {
		__m256i x[4];

		UNROLLED
		for (int i = 0; i < 4; i++)
			x[i] = load_16_twice(places[i] + 16 * half, places[i + 4] + 16 * half);
		quads_transpose(x);
		UNROLLED
		for (int i = 0; i < 4; i++)
			out[4 * half + i] = (words)x[i];
	}
}

#define row_turn(row, order) ((words)_mm256_shuffle_epi32((__m256i)(row), order))

INLINE words row_repeat(__m128i row)
{
	return (words)_mm256_broadcastsi128_si256(row);
}

/* Puts the LANES / 4 blocks of four rows in the order of memory. */
INLINE void rows_to_blocks(words blocks[4], const words rows[4])
{
	blocks[0] = (words)_mm256_permute2x128_si256((__m256i)rows[0], (__m256i)rows[1], 0x20);
	blocks[1] = (words)_mm256_permute2x128_si256((__m256i)rows[2], (__m256i)rows[3], 0x20);
	blocks[2] = (words)_mm256_permute2x128_si256((__m256i)rows[0], (__m256i)rows[1], 0x31);
	blocks[3] = (words)_mm256_permute2x128_si256((__m256i)rows[2], (__m256i)rows[3], 0x31);
}

INLINE void registers_wipe(void)
{
	_mm256_zeroall();
}
