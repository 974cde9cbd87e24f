/* SPDX-License-Identifier: BSD-3-Clause */
/* The operations that lanes.h lists, in AVX-512. Any thread. */
#pragma once

#define LANE_NUMBERS ((words){ 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15 })
#define EVEN_QUADS _MM_SHUFFLE(2, 0, 2, 0)
#define ODD_QUADS _MM_SHUFFLE(3, 1, 3, 1)

INLINE words words_rotate(words x, int bits)
{
	return x << bits | x >> (32 - bits);
}

INLINE words words_pick(words x, words from)
{
	return (words)_mm512_permutexvar_epi32((__m512i)from, (__m512i)x);
}

/* Transposes the 4 by 4 words in each 128 bits. */
INLINE void quads_transpose(__m512i x[4])
{
	__m512i low01 = _mm512_unpacklo_epi32(x[0], x[1]),
		high01 = _mm512_unpackhi_epi32(x[0], x[1]);
	__m512i low23 = _mm512_unpacklo_epi32(x[2], x[3]),
		high23 = _mm512_unpackhi_epi32(x[2], x[3]);

	x[0] = _mm512_unpacklo_epi64(low01, low23);
	x[1] = _mm512_unpackhi_epi64(low01, low23);
	x[2] = _mm512_unpacklo_epi64(high01, high23);
	x[3] = _mm512_unpackhi_epi64(high01, high23);
}

INLINE __m512i load_32_twice(const uint8_t *low, const uint8_t *high)
{
	return _mm512_inserti64x4(_mm512_castsi256_si512(_mm256_loadu_si256((const void *)low)),
				  _mm256_loadu_si256((const void *)high), 1);
}

INLINE void words_gather(words out[8], const uint8_t *const places[LANES])
{
	__m512i front[4], back[4];

	UNROLLED
	for (int i = 0; i < 4; i++) {
		front[i] = load_32_twice(places[i], places[i + 4]);
		back[i] = load_32_twice(places[i + 8], places[i + 12]);
	}
	quads_transpose(front);
	quads_transpose(back);
	UNROLLED
	for (int i = 0; i < 4; i++) {
		out[i] = (words)_mm512_shuffle_i32x4(front[i], back[i], EVEN_QUADS);
		out[i + 4] = (words)_mm512_shuffle_i32x4(front[i], back[i], ODD_QUADS);
	}
}

/* Puts the LANES / 4 blocks of four rows in the order of memory. */
INLINE void rows_to_blocks(words blocks[4], const words rows[4])
{
	__m512i even01 = _mm512_shuffle_i32x4((__m512i)rows[0], (__m512i)rows[1], EVEN_QUADS);
	__m512i odd01 = _mm512_shuffle_i32x4((__m512i)rows[0], (__m512i)rows[1], ODD_QUADS);
	__m512i even23 = _mm512_shuffle_i32x4((__m512i)rows[2], (__m512i)rows[3], EVEN_QUADS);
	__m512i odd23 = _mm512_shuffle_i32x4((__m512i)rows[2], (__m512i)rows[3], ODD_QUADS);

	blocks[0] = (words)_mm512_shuffle_i32x4(even01, even23, EVEN_QUADS);
	blocks[1] = (words)_mm512_shuffle_i32x4(odd01, odd23, EVEN_QUADS);
	blocks[2] = (words)_mm512_shuffle_i32x4(even01, even23, ODD_QUADS);
	blocks[3] = (words)_mm512_shuffle_i32x4(odd01, odd23, ODD_QUADS);
}

#define row_turn(row, order) ((words)_mm512_shuffle_epi32((__m512i)(row), (_MM_PERM_ENUM)(order)))

INLINE words row_repeat(__m128i row)
{
	return (words)_mm512_broadcast_i32x4(row);
}

/* vzeroall leaves out the sixteen registers that AVX-512 added. */
INLINE void registers_wipe(void)
{
	_mm256_zeroall();
	__asm__ volatile(".irp n, 16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
			 "vpxord %%xmm\\n, %%xmm\\n, %%xmm\\n\n"
			 ".endr"
			 :
			 :
			 : "xmm16", "xmm17", "xmm18", "xmm19", "xmm20", "xmm21", "xmm22", "xmm23",
			   "xmm24", "xmm25", "xmm26", "xmm27", "xmm28", "xmm29", "xmm30", "xmm31");
}
