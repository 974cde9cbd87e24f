/* SPDX-License-Identifier: BSD-3-Clause */
/* The fast path's copy of the kernel's neighbours on ports. Control writes it; tx reads it. */
#pragma once

#include "moonlane/net/packet.h"

#define NEIGHBOUR_BUCKET_BITS 14

struct neighbour {
	/* Written by control. */
	struct neighbour *next;
	uint64_t mac; /* in its first six bytes in memory; 0 while it is unknown */
	struct addr addr;
	uint32_t port;

	/* Written by tx: when it last sent here. */
	uint64_t used OWN_LINE;
};

struct neighbours {
	struct neighbour *buckets[1 << NEIGHBOUR_BUCKET_BITS];
};

/* `address` is as long as its family says, so that it can lie in a packet. */
INLINE unsigned int neighbour_hash(unsigned int family, const uint8_t *address)
{
	uint32_t folded = load32(address);

	if (family == AF_INET6)
		folded ^= load32(address + 4) ^ load32(address + 8) ^ load32(address + 12);
	return __builtin_bswap32(folded) * UINT32_C(0x9e3779b1) >> (32 - NEIGHBOUR_BUCKET_BITS);
}

INLINE struct neighbour *neighbour_lookup(const struct neighbours *table, unsigned int port,
					  unsigned int family, const uint8_t *address)
{
	struct neighbour *entry = ACQUIRE(table->buckets[neighbour_hash(family, address)]);

	while (entry && UNLIKELY(entry->port != port || entry->addr.family != family ||
				 (family == AF_INET ? entry->addr.words[0] != load32(address)
						    : memcmp(entry->addr.bytes, address, 16) != 0)))
		entry = ACQUIRE(entry->next);
	return entry;
}

static inline unsigned int neighbour_bucket(const struct addr *addr)
{
	return neighbour_hash(addr->family, addr->bytes);
}

static inline struct neighbour *neighbour_find(const struct neighbours *table, unsigned int port,
					       const struct addr *addr)
{
	return neighbour_lookup(table, port, addr->family, addr->bytes);
}
