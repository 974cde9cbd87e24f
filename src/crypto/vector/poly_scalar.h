/* SPDX-License-Identifier: BSD-3-Clause */
/* Poly1305 (RFC 8439, 2.5 and 2.8) on one packet, in 64-bit registers. Any thread. */
#pragma once

#include "lanes.h"

struct poly_scalar {
	uint64_t h0, h1, h2; /* h2, the bits from 2^128 up, is at most 4 between steps */
	uint64_t r0, r1, s1; /* r1 is a multiple of 4, so r1 * 2^128 = 5 * r1 / 4 = s1 */
};

INLINE uint64_t load_8(const uint8_t *bytes)
{
	uint64_t value;

	memcpy(&value, bytes, sizeof(value));
	return value;
}

INLINE void poly_scalar_start(struct poly_scalar *poly, const uint8_t key[32])
{
	poly->h0 = poly->h1 = poly->h2 = 0;
	poly->r0 = load_8(key) & UINT64_C(0x0ffffffc0fffffff);
	poly->r1 = load_8(key + 8) & UINT64_C(0x0ffffffc0ffffffc);
	poly->s1 = poly->r1 + (poly->r1 >> 2);
}

/*
 * h = (h + block) * r. In assembly, because gcc passes the carries of __int128 through memory.
 * With h2 at most 6 after the sum:
 *
 *   t = h0 * r0 + h1 * s1 + h2 * s1 * 2^64    below 9.75 * 2^124
 *   u = h0 * r1 + h1 * r0 + h2 * r0 * 2^64    below 2^127
 *   h = t + (u mod 2^66) * 2^64 + (u >> 66) * 5
 */
INLINE void poly_scalar_step(struct poly_scalar *poly, uint64_t low, uint64_t high)
{
	uint64_t t0, t1, u0, u1, scratch;

	__asm__("add %[low], %[h0]\n"
		"adc %[high], %[h1]\n"
		"adc $1, %[h2]\n"
		: [h0] "+&d"(poly->h0), [h1] "+&r"(poly->h1), [h2] "+&r"(poly->h2)
		: [low] "rme"(low), [high] "rm"(high)
		: "cc");
	__asm__("mulx %[r1], %[u0], %[u1]\n"
		"mulx %[r0], %[t0], %[t1]\n"
		"mov %[h1], %[h0]\n"
		"mulx %[r0], %[h1], %[scratch]\n"
		"add %[u0], %[h1]\n"
		"adc %[scratch], %[u1]\n"
		"mulx %[s1], %[h0], %[scratch]\n"
		"mov %[h2], %[u0]\n"
		"imul %[r0], %[h2]\n"
		"imul %[s1], %[u0]\n"
		"add %[u1], %[h2]\n"
		"add %[t0], %[h0]\n"
		"adc %[scratch], %[t1]\n"
		"add %[u0], %[t1]\n"
		"mov %[h2], %[scratch]\n"
		"shr $2, %[scratch]\n"
		"lea (%[scratch], %[scratch], 4), %[scratch]\n"
		"and $3, %[h2]\n"
		"add %[scratch], %[h0]\n"
		"adc %[t1], %[h1]\n"
		"adc $0, %[h2]\n"
		: [h0] "+&d"(poly->h0), [h1] "+&r"(poly->h1), [h2] "+&r"(poly->h2), [t0] "=&r"(t0),
		  [t1] "=&r"(t1), [u0] "=&r"(u0), [u1] "=&r"(u1), [scratch] "=&r"(scratch)
		: [r0] "rm"(poly->r0), [r1] "rm"(poly->r1), [s1] "rm"(poly->s1)
		: "cc");
}

/* Takes in the text from byte `from` on, which has zeros behind it, and makes the tag. */
INLINE void poly_scalar_finish(struct poly_scalar poly, const struct aead_job *job, size_t from,
			       const uint8_t key[32], uint64_t tag[2])
{
	uint64_t scratch;

	for (const uint8_t *block = job->data + from, *end = job->data + job->len; block < end;
	     block += POLY_BLOCK)
		poly_scalar_step(&poly, load_8(block), load_8(block + 8));
	poly_scalar_step(&poly, 0, job->len);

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

KERNEL void poly_scalar(const struct aead_job *job, const uint8_t key[32], uint64_t tag[2])
{
	struct poly_scalar poly;

	poly_scalar_start(&poly, key);
	poly_scalar_finish(poly, job, 0, key, tag);
}
