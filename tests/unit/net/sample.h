/* SPDX-License-Identifier: BSD-3-Clause */
/* Packets on the heap, of exactly their size, built and checked without the code under test. */
#pragma once

#include <stdlib.h>

#include "moonlane/net/packet.h"
#include "unit.h"

struct sample {
	uint8_t *ip;
	unsigned int len;
};

/* The same numbers in every run. */
static inline unsigned int below(unsigned int limit)
{
	static uint64_t state = 1;

	state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
	return (unsigned int)((state >> 32) * limit >> 32);
}

static inline uint8_t *exact_copy(const void *bytes, size_t len)
{
	uint8_t *copy = calloc(len ? len : 1, 1);

	if (!copy)
		abort();
	return memcpy(copy, bytes, len);
}

static inline uint8_t *exact_noise(size_t len)
{
	uint8_t *bytes = calloc(len ? len : 1, 1);

	if (!bytes)
		abort();
	for (size_t i = 0; i < len; i++)
		bytes[i] = (uint8_t)below(256);
	return bytes;
}

static inline unsigned int get16(const uint8_t *at)
{
	return at[0] * 256U + at[1];
}

static inline void put16(uint8_t *at, unsigned int value)
{
	at[0] = (uint8_t)(value >> 8);
	at[1] = (uint8_t)value;
}

/* RFC 1071, a byte at a time. 0xffff over anything whose checksum holds. */
static inline unsigned int naive_sum(unsigned int sum, const uint8_t *bytes, size_t len)
{
	for (size_t i = 0; i < len; i++) {
		sum += i % 2 ? bytes[i] : bytes[i] * 256U;
		sum = sum % 65536 + sum / 65536;
	}
	return sum;
}

/* Over the pseudo-header, and all from offset `at` on. */
static inline unsigned int naive_transport_sum(struct sample packet, unsigned int protocol,
					       unsigned int at)
{
	bool v4 = packet.ip[0] >> 4 == 4;
	unsigned int sum =
		naive_sum(protocol + packet.len - at, packet.ip + (v4 ? 12 : 8), v4 ? 8 : 32);

	return naive_sum(sum, packet.ip + at, packet.len - at);
}

static inline unsigned int naive_header_sum(const uint8_t *ip)
{
	return naive_sum(0, ip, (ip[0] & 15) * (size_t)4);
}

static inline void naive_header_seal(uint8_t *ip)
{
	put16(ip + 10, 0);
	put16(ip + 10, ~naive_header_sum(ip));
}

/* From 10.1.0.2 to 10.2.0.2, or from fd01::2 to fd02::2. Noise follows the fixed header. */
static inline struct sample sample_new(unsigned int family, uint8_t next, unsigned int payload_len)
{
	static const uint8_t v4[20] = { 0x45, [4] = 0x12, 0x34, [8] = 64, [12] = 10, 1,
					0,    2,	  10,	2,	  0,	     2 };
	static const uint8_t v6[40] = { 0x60, [7] = 64, 0xfd, 1, [23] = 2, 0xfd, 2, [39] = 2 };
	unsigned int len = payload_len + (family == AF_INET ? sizeof(v4) : sizeof(v6));
	uint8_t *ip = exact_noise(len);

	if (family == AF_INET) {
		memcpy(ip, v4, sizeof(v4));
		put16(ip + 2, len);
		ip[9] = next;
		naive_header_seal(ip);
	} else {
		memcpy(ip, v6, sizeof(v6));
		put16(ip + 4, payload_len);
		ip[6] = next;
	}
	return (struct sample){ ip, len };
}

static inline unsigned int family_any(void)
{
	return below(2) ? AF_INET : AF_INET6;
}
