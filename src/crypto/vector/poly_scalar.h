/* SPDX-License-Identifier: BSD-3-Clause */
/* Poly1305 (RFC 8439, 2.5 and 2.8) on one packet, in 64-bit registers. Any thread. */
#pragma once

#include "lanes.h"

struct poly_scalar {
	uint64_t h0, h1, h2; /* h2, the bits from 2^128 up, is at most 4 between steps */
	uint64_t r0, r1, s1; /* r1 is a multiple of 4, so r1 * 2^128 = 5 * r1 / 4 = s1 */
};

/*
 * h = (h + block) * r. In assembly, because gcc passes the carries of __int128 through memory.
 *
 *   t = h0 * r0 + h1 * s1
 *   u = h0 * r1 + h1 * r0 + h2 * s1 + (t >> 64)
 *   v = h2 * r0 + (u >> 64)
 *   h = (t mod 2^64) + (u mod 2^64) * 2^64 + (v mod 4) * 2^128 + (v >> 2) * 5
 */
INLINE void poly_scalar_step(struct poly_scalar *poly, uint64_t low, uint64_t high)
{
	uint64_t t1, u0, u1, a, b;

	__asm__("add %[low], %[h0]\n"
		"adc %[high], %[h1]\n"
		"adc $1, %[h2]\n"
		: [h0] "+&r"(poly->h0), [h1] "+&r"(poly->h1), [h2] "+r"(poly->h2)
		: [low] "rm"(low), [high] "rm"(high)
		: "cc");
	__asm__("mov %[h0], %%rdx\n"
		"mulx %[r1], %[u0], %[u1]\n"
		"mulx %[r0], %[h0], %[t1]\n"
		"mov %[h1], %%rdx\n"
		"mulx %[r0], %[h1], %[b]\n"
		"mulx %[s1], %[a], %%rdx\n"
		"add %[u0], %[h1]\n"
		"adc %[b], %[u1]\n"
		"mov %[h2], %[b]\n"
		"imul %[s1], %[b]\n"
		"imul %[r0], %[h2]\n"
		"add %[b], %[t1]\n" /* below 2^60 + 7.5 * 2^60: no carry */
		"add %[a], %[h0]\n"
		"adc %%rdx, %[t1]\n"
		"add %[t1], %[h1]\n"
		"adc %[u1], %[h2]\n"
		"mov %[h2], %[a]\n"
		"shr $2, %[a]\n"
		"lea (%[a], %[a], 4), %[a]\n"
		"and $3, %[h2]\n"
		"add %[a], %[h0]\n"
		"adc $0, %[h1]\n"
		"adc $0, %[h2]\n"
		: [h0] "+&r"(poly->h0), [h1] "+&r"(poly->h1), [h2] "+&r"(poly->h2), [t1] "=&r"(t1),
		  [u0] "=&r"(u0), [u1] "=&r"(u1), [a] "=&r"(a), [b] "=&r"(b)
		: [r0] "rm"(poly->r0), [r1] "rm"(poly->r1), [s1] "rm"(poly->s1)
		: "rdx", "cc");
}

INLINE uint64_t load_8(const uint8_t *bytes)
{
	uint64_t value;

	memcpy(&value, bytes, sizeof(value));
	return value;
}

/* The text has zeros behind it up to a whole block. */
KERNEL void poly_scalar(const uint8_t *text, uint32_t len, const uint8_t key[32], uint64_t tag[2])
{
	struct poly_scalar poly = {
		.r0 = load_8(key) & UINT64_C(0x0ffffffc0fffffff),
		.r1 = load_8(key + 8) & UINT64_C(0x0ffffffc0ffffffc),
	};
	uint64_t scratch;

	poly.s1 = poly.r1 + (poly.r1 >> 2);
	for (const uint8_t *end = text + len; text < end; text += POLY_BLOCK)
		poly_scalar_step(&poly, load_8(text), load_8(text + 8));
	poly_scalar_step(&poly, 0, len);

	/* h < 2p. If h + 5 reaches 2^130 then h >= p, and h - p has the low bits of h + 5. */
	__asm__("mov %[h0], %[scratch]\n"
		"add $5, %[scratch]\n"
		"mov %[h1], %[scratch]\n"
		"adc $0, %[scratch]\n"
		"adc $0, %[h2]\n"
		"shr $2, %[h2]\n"
		"lea (%[h2], %[h2], 4), %[h2]\n"
		"add %[h2], %[h0]\n"
		"adc $0, %[h1]\n"
		"add %[low], %[h0]\n"
		"adc %[high], %[h1]\n"
		: [h0] "+&r"(poly.h0), [h1] "+&r"(poly.h1), [h2] "+&r"(poly.h2),
		  [scratch] "=&r"(scratch)
		: [low] "rm"(load_8(key + 16)), [high] "rm"(load_8(key + 24))
		: "cc");
	tag[0] = poly.h0;
	tag[1] = poly.h1;
}
