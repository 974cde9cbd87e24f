/* SPDX-License-Identifier: BSD-3-Clause */
/* The fast path's copy of the kernel's neighbours on ports. Control writes it; tx reads it. */
#pragma once

#include "moonlane/addr.h"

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

INLINE unsigned int neighbour_bucket(const struct addr *addr)
{
	uint32_t folded = addr->words[0] ^ addr->words[1] ^ addr->words[2] ^ addr->words[3];

	return __builtin_bswap32(folded) * UINT32_C(0x9e3779b1) >> (32 - NEIGHBOUR_BUCKET_BITS);
}

INLINE struct neighbour *neighbour_find(const struct neighbours *table, unsigned int port,
					const struct addr *addr)
{
	struct neighbour *entry = ACQUIRE(table->buckets[neighbour_bucket(addr)]);

	while (entry && (entry->port != port || !addr_equal(&entry->addr, addr)))
		entry = ACQUIRE(entry->next);
	return entry;
}
