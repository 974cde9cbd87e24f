/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Finds the first rule that matches a flow, in a table that never changes once built. Any thread.
 *
 * The rules' ranges cut each field into intervals. Each interval has a row of bits, one for each
 * rule, which is set if the rule takes those values. A flow picks four rows, and the first bit
 * that is set in all of them is its rule (Lakshman and Stiliadis, 1998).
 */
#pragma once

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "moonlane/flow.h"

#define CLASSIFIER_NODE UINT32_C(0x80000000) /* marks a slot that holds 256 more, not a row */
#define CLASSIFIER_STEP 4		     /* words; rows are a multiple of this long */

/* Where each trie starts among the slots. */
enum classifier_root {
	ROOT_SOURCE4 = 0,
	ROOT_DESTINATION4 = 256,
	ROOT_SERVICE = 512,
	ROOT_CLIENT = 1024,
	ROOT_END = ROOT_CLIENT + KIND_LATER_FRAGMENT + 1,
};

struct classifier {
	uint64_t *rows;	 /* NULL without rules. One more bit than there are rules is set in all */
	uint32_t *slots; /* tries over the short fields, a byte a step; or NULL */
	unsigned int words; /* of a row */
	struct intervals {
		field_value *starts; /* rising from 0 */
		uint32_t count;
		uint32_t first_row; /* as all rows, counted in words */
	} fields[FIELD_COUNT];
};

/* Tries make it twice as quick, for about 10 KB. False if memory is short; clear it either way. */
bool classifier_build(struct classifier *classifier, const struct rule *const *rules,
		      unsigned int count, bool with_tries);
void classifier_clear(struct classifier *classifier);

INLINE uint32_t row_search(const struct classifier *classifier, enum field field, field_value value)
{
	const struct intervals *intervals = &classifier->fields[field];
	size_t at = 0;

	for (size_t count = intervals->count; count > 1; count -= count / 2)
		at += intervals->starts[at + count / 2] <= value ? count / 2 : 0;
	return intervals->first_row + (uint32_t)at * classifier->words;
}

/* `shift` is that of the bits which pick the root's slot. */
INLINE uint32_t row_walk(const uint32_t *slots, enum classifier_root root, uint32_t value,
			 unsigned int shift)
{
	uint32_t slot = slots[(size_t)root + (value >> shift)];

#pragma GCC unroll 3
	for (; shift; shift -= 8) {
		if (!(slot & CLASSIFIER_NODE))
			break;
		slot = slots[slot - CLASSIFIER_NODE + (uint8_t)(value >> (shift - 8))];
	}
	return slot;
}

INLINE field_value address6_value(const uint8_t *address)
{
	return (field_value)be64toh(load64(address)) << 64 | be64toh(load64(address + 8));
}

struct rows {
	const uint64_t *source, *destination, *service, *client;
};

INLINE struct rows rows_find(const struct classifier *classifier, unsigned int family,
			     struct flow flow)
{
	const uint32_t *slots = classifier->slots;
	const uint64_t *rows = classifier->rows;
	uint32_t source = ntohl(load32(flow.addresses));
	uint32_t destination = ntohl(load32(flow.addresses + 4));

	if (family == AF_INET6) {
		source = row_search(classifier, FIELD_SOURCE6, address6_value(flow.addresses));
		destination = row_search(classifier, FIELD_DESTINATION6,
					 address6_value(flow.addresses + 16));
	} else if (LIKELY(slots)) {
		source = row_walk(slots, ROOT_SOURCE4, source, 24);
		destination = row_walk(slots, ROOT_DESTINATION4, destination, 24);
	} else {
		source = row_search(classifier, FIELD_SOURCE4, source);
		destination = row_search(classifier, FIELD_DESTINATION4, destination);
	}
	if (LIKELY(slots))
		return (struct rows){ rows + source, rows + destination,
				      rows + row_walk(slots, ROOT_SERVICE, flow.service, 16),
				      rows + row_walk(slots, ROOT_CLIENT, flow.client, 16) };
	return (struct rows){ rows + source, rows + destination,
			      rows + row_search(classifier, FIELD_SERVICE, flow.service),
			      rows + row_search(classifier, FIELD_CLIENT, flow.client) };
}

INLINE uint64_t rows_word(struct rows rows, size_t at)
{
	return rows.source[at] & rows.destination[at] & rows.service[at] & rows.client[at];
}

#ifdef __x86_64__
_Static_assert(RULES_MAX < 64 * 64, "one word has a bit for each word of a row");

/* The first word that is not 0. It reads all, as a branch on where that lies would often miss. */
__attribute__((target("avx2"))) static inline size_t rows_scan_avx2(struct rows rows, size_t words)
{
	uint64_t empty = 0;

	do {
		__m256i all;

		words -= CLASSIFIER_STEP;
		all = *(const __m256i *)(rows.source + words) &
		      *(const __m256i *)(rows.destination + words) &
		      *(const __m256i *)(rows.service + words) &
		      *(const __m256i *)(rows.client + words);
		empty = empty << CLASSIFIER_STEP |
			(unsigned int)_mm256_movemask_pd((__m256d)(all == 0));
	} while (words);
	return (size_t)__builtin_ctzll(~empty);
}
#endif

/* The rule's index, or the number of rules if none matches. `avx2` is meant to be a constant. */
INLINE size_t classifier_match(const struct classifier *classifier, unsigned int family,
			       struct flow flow, bool avx2)
{
	struct rows rows = rows_find(classifier, family, flow);
	size_t at = 0;

#ifdef __x86_64__
	if (avx2)
		at = rows_scan_avx2(rows, classifier->words);
#endif
	while (!avx2 && !rows_word(rows, at))
		at++;
	return at * 64 + (size_t)__builtin_ctzll(rows_word(rows, at));
}
