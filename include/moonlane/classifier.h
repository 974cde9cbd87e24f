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

/* A slot holds the index of 256 more slots; or with this added, the offset of a row in bytes. */
#define CLASSIFIER_LEAF 1U
#define CLASSIFIER_BLOCK 16 /* words; a row is one word, or whole blocks */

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

INLINE const uint64_t *row_search(const struct classifier *classifier, enum field field,
				  field_value value)
{
	const struct intervals *intervals = &classifier->fields[field];
	size_t at = 0;

	for (size_t count = intervals->count; count > 1; count -= count / 2)
		at += intervals->starts[at + count / 2] <= value ? count / 2 : 0;
	return classifier->rows + intervals->first_row + at * classifier->words;
}

/* Goes down from a slot of the root, by as many of the bytes as it takes. */
INLINE const uint64_t *row_walk(const uint32_t *slots, const uint64_t *rows, size_t root_slot,
				const uint8_t *bytes, unsigned int count)
{
	size_t slot = slots[root_slot];

#pragma GCC unroll 3
	for (unsigned int i = 0; i < count; i++) {
		if (slot & CLASSIFIER_LEAF)
			break;
		slot = slots[slot + bytes[i]];
	}
	return (const void *)((const char *)rows + (slot - CLASSIFIER_LEAF));
}

INLINE const uint64_t *row_of_address4(const uint32_t *slots, const uint64_t *rows, size_t root,
				       const uint8_t *address)
{
	return row_walk(slots, rows, root + address[0], address + 1, 3);
}

INLINE const uint64_t *row_of_port(const uint32_t *slots, const uint64_t *rows, size_t root,
				   uint32_t value)
{
	const uint8_t port[] = { (uint8_t)(value >> 8), (uint8_t)value };

	return row_walk(slots, rows, root + (value >> 16), port, sizeof(port));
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
	const uint8_t *source = flow.addresses, *destination = source + family_bits(family) / 8;
	const uint32_t *slots = classifier->slots;
	const uint64_t *all = classifier->rows;
	struct rows rows;

	if (family == AF_INET6) {
		rows.source = row_search(classifier, FIELD_SOURCE6, address6_value(source));
		rows.destination =
			row_search(classifier, FIELD_DESTINATION6, address6_value(destination));
	} else if (LIKELY(slots)) {
		rows.source = row_of_address4(slots, all, ROOT_SOURCE4, source);
		rows.destination = row_of_address4(slots, all, ROOT_DESTINATION4, destination);
	} else {
		rows.source = row_search(classifier, FIELD_SOURCE4, ntohl(load32(source)));
		rows.destination =
			row_search(classifier, FIELD_DESTINATION4, ntohl(load32(destination)));
	}
	if (LIKELY(slots)) {
		rows.service = row_of_port(slots, all, ROOT_SERVICE, flow.service);
		rows.client = row_of_port(slots, all, ROOT_CLIENT, flow.client);
	} else {
		rows.service = row_search(classifier, FIELD_SERVICE, flow.service);
		rows.client = row_search(classifier, FIELD_CLIENT, flow.client);
	}
	return rows;
}

INLINE uint64_t rows_word(struct rows rows, size_t at)
{
	return rows.source[at] & rows.destination[at] & rows.service[at] & rows.client[at];
}

#ifdef __x86_64__
__attribute__((target("avx2"))) INLINE __m256i rows_vector(struct rows rows, size_t at)
{
	return *(const __m256i *)(rows.source + at) & *(const __m256i *)(rows.destination + at) &
	       *(const __m256i *)(rows.service + at) & *(const __m256i *)(rows.client + at);
}

/*
 * The first word that is not 0. It takes a whole block at once, as a branch on where that lies
 * would often miss. Packing makes a byte of each half word, which is 0 only if that was.
 */
__attribute__((target("avx2"))) static inline size_t rows_scan_avx2(struct rows rows)
{
	const __m256i in_order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);

	for (size_t at = 0;; at += CLASSIFIER_BLOCK) {
		__m256i low = _mm256_packs_epi32(rows_vector(rows, at), rows_vector(rows, at + 4));
		__m256i high =
			_mm256_packs_epi32(rows_vector(rows, at + 8), rows_vector(rows, at + 12));
		__m256i bytes =
			_mm256_permutevar8x32_epi32(_mm256_packs_epi16(low, high), in_order);
		uint32_t set = ~(uint32_t)_mm256_movemask_epi8(
			_mm256_cmpeq_epi8(bytes, _mm256_setzero_si256()));

		if (LIKELY(set))
			return at + (unsigned int)__builtin_ctz(set) / 2;
	}
}
#endif

/* The rule's index, or the number of rules if none matches. `avx2` is meant to be a constant. */
INLINE size_t rows_match(const struct classifier *classifier, struct rows rows, bool avx2)
{
	size_t at = 0;

#ifdef __x86_64__
	if (avx2 && classifier->words > 1)
		at = rows_scan_avx2(rows);
#endif
	while (!avx2 && !rows_word(rows, at))
		at++;
	return at * 64 + (unsigned int)__builtin_ctzll(rows_word(rows, at));
}
