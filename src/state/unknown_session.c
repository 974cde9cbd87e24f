/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * When each address last sent data under a session that we do not know. rx writes; control reads.
 * An entry is one word, a time whose low bits are part of the hash, and may be overwritten.
 */
#include <rte_jhash.h>

#include "moonlane/state/state.h"

#define TAG_MASK UINT64_C(0xffff)

static uint32_t stray_hash(unsigned int tunnel, const struct addr *source)
{
	return rte_jhash_32b(source->words, ARRAY_SIZE(source->words), tunnel);
}

void state_stray_note(struct state *state, unsigned int tunnel, const uint8_t *ip, uint64_t now)
{
	struct addr source = addr_from(ip_family(ip), ip_source(ip_family(ip), ip));
	uint32_t hash = stray_hash(tunnel, &source);

	STAMP(state->strays[hash % STRAY_SLOTS], (now & ~TAG_MASK) | hash >> 16);
}

uint64_t state_stray_time(const struct state *state, unsigned int tunnel, const struct addr *source)
{
	uint32_t hash = stray_hash(tunnel, source);
	uint64_t entry = PEEK(state->strays[hash % STRAY_SLOTS]);

	return (entry & TAG_MASK) == hash >> 16 ? entry & ~TAG_MASK : 0;
}
