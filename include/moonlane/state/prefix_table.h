/* SPDX-License-Identifier: BSD-3-Clause */
/* Longest-prefix match in a table that never changes once built. Any thread. */
#pragma once

#include <endian.h>

#include "moonlane/net/addr.h"

#define PREFIX_ROOT_BITS 16
/* Marks a slot that holds a node's offset, not a value. */
#define PREFIX_NODE UINT32_C(0x80000000)
/* Likewise for 256 bare slots, which an IPv4 address's next byte picks from: the quickest step. */
#define PREFIX_BYTES UINT32_C(0xc0000000)

struct prefix_entry {
	struct prefix prefix; /* masked */
	uint32_t value;	      /* below PREFIX_NODE */
};

/*
 * A trie that skips the bits which all prefixes below a node share, and then branches on as many
 * bits as there are prefixes to tell apart. Shorter prefixes are pushed down to the leaves.
 */
struct prefix_node {
	uint64_t shared; /* the bits under `mask` that all below have in one half of the key */
	uint64_t mask;
	uint32_t miss; /* the value for keys that differ in them */
	uint16_t slot_mask;
	uint8_t half;  /* 0 for the first 64 bits of the key, 1 for the rest */
	uint8_t shift; /* of the bits that pick the slot */
	uint32_t slots[];
};

struct prefix_table {
	/* Each begins with its root's slots; a node's offset counts slots from there. */
	const uint32_t *v4, *v6;
};

/* Sorts the entries, whose prefixes must differ. Returns NULL if memory is short. */
struct prefix_table *prefix_table_build(struct prefix_entry *entries, size_t count);
void prefix_table_free(struct prefix_table *table);

INLINE uint32_t prefix_walk(const uint32_t *slots, uint32_t slot, uint64_t high, uint64_t low,
			    bool long_key)
{
	while (slot & PREFIX_NODE) {
		const struct prefix_node *node = (const void *)(slots + (slot & ~PREFIX_NODE));
		uint64_t key = long_key && node->half ? low : high;

		if ((key & node->mask) != node->shared)
			return node->miss;
		slot = node->slots[key >> node->shift & node->slot_mask];
	}
	return slot;
}

INLINE const uint32_t *prefix_slots(const struct prefix_table *table, unsigned int family)
{
	return family == AF_INET ? table->v4 : table->v6;
}

/* As prefix_lookup, for a loop that keeps one family's slots at hand. */
INLINE uint32_t prefix_find(const uint32_t *slots, unsigned int family, const void *bytes)
{
	uint64_t halves[2];
	uint32_t word, slot;

	if (family == AF_INET6) {
		memcpy(halves, bytes, sizeof(halves));
		slot = slots[be64toh(halves[0]) >> (64 - PREFIX_ROOT_BITS)];
		return prefix_walk(slots, slot, be64toh(halves[0]), be64toh(halves[1]), true);
	}
	memcpy(&word, bytes, sizeof(word));
	word = be32toh(word);
	slot = slots[word >> (32 - PREFIX_ROOT_BITS)];
	if (slot >= PREFIX_BYTES) {
		slot = slots[slot - PREFIX_BYTES + (uint8_t)(word >> 8)];
		if (slot >= PREFIX_BYTES)
			return slots[slot - PREFIX_BYTES + (uint8_t)word];
	}
	return UNLIKELY(slot & PREFIX_NODE)
		       ? prefix_walk(slots, slot, (uint64_t)word << 32, 0, false)
		       : slot;
}

/* The value of the longest prefix that holds the address at `bytes`, or 0 if none does. */
INLINE uint32_t prefix_lookup(const struct prefix_table *table, unsigned int family,
			      const void *bytes)
{
	return prefix_find(prefix_slots(table, family), family, bytes);
}
