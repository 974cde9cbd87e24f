/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * When each address last sent data under a session that we do not know. rx writes; control reads.
 * An entry is one word, a time whose low bits are part of the hash, and may be overwritten.
 */
#include <rte_jhash.h>

#include "moonlane/state/state.h"

#define TAG_MASK UINT64_C(0xffff)

static uint32_t source_hash(unsigned int tunnel, const struct addr *source)
{
	return rte_jhash_32b(source->words, ARRAY_SIZE(source->words), tunnel);
}

void unknown_session_record(struct state *state, unsigned int tunnel, const uint8_t *ip,
			    uint64_t now)
{
	struct addr source = addr_from(ip_family(ip), ip_source(ip_family(ip), ip));
	uint32_t hash = source_hash(tunnel, &source);

	WRITE_ONCE(state->unknown_sessions[hash % UNKNOWN_SESSION_SLOTS],
		   (now & ~TAG_MASK) | hash >> 16);
}

uint64_t unknown_session_time(const struct state *state, unsigned int tunnel,
			      const struct addr *source)
{
	uint32_t hash = source_hash(tunnel, source);
	uint64_t entry = READ_ONCE(state->unknown_sessions[hash % UNKNOWN_SESSION_SLOTS]);

	return (entry & TAG_MASK) == hash >> 16 ? entry & ~TAG_MASK : 0;
}
