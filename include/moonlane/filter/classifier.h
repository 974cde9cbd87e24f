/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Finds the first rule that matches a tuple, in a table that never changes once built. Any thread.
 *
 * The rules' ranges cut each field into intervals. Each interval has a row of bits, one for each
 * rule, which is set if the rule takes those values. A tuple picks four rows, and the first bit
 * that is set in all of them is its rule (Lakshman and Stiliadis, 1998).
 */
#pragma once

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "moonlane/filter/tuple.h"

#define CLASSIFIER_BLOCK 16 /* words; a row is one word, or whole blocks */

/* Where each trie starts among the slots. */
enum classifier_root {
	ROOT_SOURCE4 = 0,
	ROOT_DESTINATION4 = 256,
	ROOT_SERVICE = 512,
	ROOT_CLIENT = 1024,
	ROOT_END = ROOT_CLIENT + KIND_LATER_FRAGMENT + 1,
};

/*
 * The last byte of an IPv4 address picks one of eight of these, each for 32 values, instead of one
 * of 256 slots. Rules name few hosts in each of many networks, and this way a network takes one
 * cache line instead of sixteen.
 */
struct stretch {
	uint32_t starts; /* bit N, from 1 on, is set if an interval starts at the Nth value */
	int32_t row;	 /* as in a slot; that of the first value */
};

struct classifier {
	uint64_t *rows; /* NULL without rules. A last bit, for "no rule", is set in all */
	/*
	 * Tries over the short fields, a byte a step; or NULL. A slot holds the index of 256 more,
	 * or if it is negative, a row's offset in bytes from `rows_end`.
	 */
	int32_t *slots;
	const char *rows_end;
	unsigned int words; /* of a row */
	struct intervals {
		field_value *starts; /* rising from 0 */
		uint32_t count;
		uint32_t first_row; /* as all rows, counted in words */
	} fields[FIELD_COUNT];
};

/*
 * `with_tries` makes matching twice as fast, for about 10 KB more. Returns false if memory is
 * short. Call classifier_clear either way.
 */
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

/* Goes down from a slot of the root by up to two bytes. Returns what the last slot holds. */
INLINE ptrdiff_t slots_walk(const int32_t *slots, size_t root_slot, const uint8_t *bytes)
{
	ptrdiff_t slot = slots[root_slot];

	if (slot < 0)
		return slot;
	slot = slots[slot + bytes[0]];
	return slot < 0 ? slot : slots[slot + bytes[1]];
}

INLINE const uint64_t *row_of_port(const struct classifier *classifier, size_t root_slot,
				   const uint8_t *port)
{
	return (const void *)(classifier->rows_end +
			      slots_walk(classifier->slots, root_slot, port));
}

INLINE const uint64_t *row_of_address(const struct classifier *classifier, size_t root,
				      const uint8_t *address)
{
	ptrdiff_t slot = slots_walk(classifier->slots, root + address[0], address + 1);
	const struct stretch *stretch;

	if (slot < 0)
		return (const void *)(classifier->rows_end + slot);
	stretch = (const struct stretch *)(classifier->slots + slot) + address[3] / 32;
	return (const uint64_t *)(classifier->rows_end + stretch->row) +
	       (size_t)__builtin_popcount(stretch->starts << (~address[3] & 31)) *
		       classifier->words;
}

INLINE field_value address6_value(const uint8_t *address)
{
	return (field_value)be64toh(load64(address)) << 64 | be64toh(load64(address + 8));
}

struct rows {
	const uint64_t *source, *destination, *service, *client;
};

INLINE struct rows rows_find(const struct classifier *classifier, unsigned int family,
			     struct tuple tuple)
{
	const uint8_t *source = tuple.addresses, *destination = source + family_bits(family) / 8;
	size_t later = tuple.kind == KIND_LATER_FRAGMENT ? 256 : 0;
	struct rows rows;

	if (family == AF_INET6) {
		rows.source = row_search(classifier, FIELD_SOURCE6, address6_value(source));
		rows.destination =
			row_search(classifier, FIELD_DESTINATION6, address6_value(destination));
	} else if (classifier->slots) {
		rows.source = row_of_address(classifier, ROOT_SOURCE4, source);
		rows.destination = row_of_address(classifier, ROOT_DESTINATION4, destination);
	} else {
		rows.source = row_search(classifier, FIELD_SOURCE4, ntohl(load32(source)));
		rows.destination =
			row_search(classifier, FIELD_DESTINATION4, ntohl(load32(destination)));
	}
	if (classifier->slots) {
		rows.service = row_of_port(classifier, ROOT_SERVICE + later + tuple.protocol,
					   tuple.ports + 2);
		rows.client =
			row_of_port(classifier, (size_t)ROOT_CLIENT + tuple.kind, tuple.ports);
	} else {
		rows.service = row_search(classifier, FIELD_SERVICE, tuple_service(tuple));
		rows.client = row_search(classifier, FIELD_CLIENT, tuple_client(tuple));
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

/* Half a word. */
INLINE uint32_t rows_half(struct rows rows, size_t at)
{
	return ((const uint32_t *)rows.source)[at] & ((const uint32_t *)rows.destination)[at] &
	       ((const uint32_t *)rows.service)[at] & ((const uint32_t *)rows.client)[at];
}

/*
 * Takes a whole block at once, as a branch on where the first bit lies would often miss. Packing
 * makes a byte of each half word, which is 0 only if that was.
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

		if (LIKELY(set)) {
			at = 2 * at + (unsigned int)__builtin_ctz(set);
			return at * 32 + (unsigned int)__builtin_ctz(rows_half(rows, at));
		}
	}
}
#endif

/* The rule's index, or the number of rules if none matches. `avx2` is meant to be a constant. */
INLINE size_t rows_match(const struct classifier *classifier, struct rows rows, bool avx2 UNUSED)
{
	size_t at = 0;

	if (classifier->words == 1)
		return (unsigned int)__builtin_ctzll(rows_word(rows, 0));
#ifdef __x86_64__
	if (avx2)
		return rows_scan_avx2(rows);
#endif
	while (!rows_word(rows, at))
		at++;
	return at * 64 + (unsigned int)__builtin_ctzll(rows_word(rows, at));
}
