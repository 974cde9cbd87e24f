/* SPDX-License-Identifier: BSD-3-Clause */
/* Builds the rows and tries that classifier_match reads. Control thread. */
#include "moonlane/filter/classifier.h"

#include <stdlib.h>

#define NODE_SLOTS 256

/* Where a range begins, or has just ended. */
struct edge {
	field_value value;
	uint32_t rule;
	int step;
};

struct edges {
	struct edge *items;
	size_t count;
};

struct trie {
	const struct classifier *classifier;
	int32_t *slots;
	size_t used, capacity;
	enum field field; /* the one being built; its values are looked up in rising order */
	size_t interval;
};

static int edge_compare(const void *left, const void *right)
{
	const struct edge *a = left, *b = right;

	return (a->value > b->value) - (a->value < b->value);
}

static bool edges_gather(struct edges *edges, const struct rule *const *rules, unsigned int count,
			 enum field field)
{
	size_t room = 1;

	for (unsigned int i = 0; i < count; i++)
		room += 2 * rules[i]->fields[field].count;
	edges->items = calloc(room, sizeof(*edges->items));
	if (!edges->items)
		return false;
	edges->items[edges->count++] = (struct edge){ 0, count, 1 }; /* "no rule" takes all */
	for (unsigned int i = 0; i < count; i++) {
		const struct rule_ranges *ranges = &rules[i]->fields[field];

		for (size_t k = 0; k < ranges->count; k++) {
			field_value end = ranges->items[k].last + 1;

			edges->items[edges->count++] =
				(struct edge){ ranges->items[k].first, i, 1 };
			if (end)
				edges->items[edges->count++] = (struct edge){ end, i, -1 };
		}
	}
	qsort(edges->items, edges->count, sizeof(*edges->items), edge_compare);
	return true;
}

static bool edge_starts_interval(const struct edges *edges, size_t i)
{
	return !i || edges->items[i].value != edges->items[i - 1].value;
}

static bool intervals_cut(struct intervals *intervals, const struct edges *edges)
{
	size_t count = 1;

	for (size_t i = 1; i < edges->count; i++)
		count += edge_starts_interval(edges, i);
	intervals->starts = calloc(count, sizeof(*intervals->starts));
	for (size_t i = 0; intervals->starts && i < edges->count; i++)
		if (edge_starts_interval(edges, i))
			intervals->starts[intervals->count++] = edges->items[i].value;
	return intervals->starts;
}

/* One rule's ranges may overlap, so each rule has a count of those that are open. */
static void rows_fill(uint64_t *row, unsigned int words, const struct edges *edges,
		      unsigned int rule_count)
{
	int open[RULES_MAX + 1];

	memset(open, 0, (rule_count + 1) * sizeof(*open));
	memset(row, 0, words * sizeof(*row));
	for (size_t i = 0; i < edges->count; i++) {
		const struct edge *edge = &edges->items[i];
		uint64_t bit = UINT64_C(1) << edge->rule % 64;

		if (i && edge_starts_interval(edges, i))
			row = memcpy(row + words, row, words * sizeof(*row));
		open[edge->rule] += edge->step;
		if (open[edge->rule] > 0)
			row[edge->rule / 64] |= bit;
		else
			row[edge->rule / 64] &= ~bit;
	}
}

static bool rows_build(struct classifier *classifier, const struct rule *const *rules,
		       unsigned int count)
{
	struct edges edges[FIELD_COUNT] = { 0 };
	size_t words = 0;
	bool built = true;

	for (enum field field = 0; field < FIELD_COUNT && built; field++) {
		struct intervals *intervals = &classifier->fields[field];

		built = edges_gather(&edges[field], rules, count, field) &&
			intervals_cut(intervals, &edges[field]);
		intervals->first_row = (uint32_t)words;
		words += (size_t)intervals->count * classifier->words;
	}
	if (built)
		classifier->rows = aligned_alloc(64, roundup(words * sizeof(uint64_t), 64));
	if (classifier->rows)
		classifier->rows_end = (const char *)(classifier->rows + words);
	for (enum field field = 0; field < FIELD_COUNT; field++) {
		if (classifier->rows)
			rows_fill(classifier->rows + classifier->fields[field].first_row,
				  classifier->words, &edges[field], count);
		free(edges[field].items);
	}
	return classifier->rows;
}

static bool trie_grow(struct trie *trie, size_t count)
{
	int32_t *slots;

	trie->used += count;
	if (trie->used <= trie->capacity)
		return true;
	trie->capacity = trie->used + trie->used / 2;
	slots = reallocarray(trie->slots, trie->capacity, sizeof(*slots));
	if (slots)
		trie->slots = slots;
	return slots;
}

/* Moves on to the interval that holds the value, and returns its row as a slot would hold it. */
static int32_t interval_seek(struct trie *trie, uint64_t value)
{
	const struct classifier *classifier = trie->classifier;
	const struct intervals *intervals = &classifier->fields[trie->field];

	while (trie->interval + 1 < intervals->count &&
	       intervals->starts[trie->interval + 1] <= value)
		trie->interval++;
	return (int32_t)((const char *)(classifier->rows + intervals->first_row +
					trie->interval * classifier->words) -
			 classifier->rows_end);
}

static bool interval_reaches(const struct trie *trie, uint64_t end)
{
	const struct intervals *intervals = &trie->classifier->fields[trie->field];

	return trie->interval + 1 == intervals->count ||
	       intervals->starts[trie->interval + 1] >= end;
}

static bool stretches_add(struct trie *trie, uint64_t value)
{
	struct stretch stretches[NODE_SLOTS / 32];
	size_t at = trie->used;

	for (size_t i = 0; i < ARRAY_SIZE(stretches); i++, value += 32) {
		stretches[i] = (struct stretch){ .row = interval_seek(trie, value) };
		for (unsigned int bit = 1; bit < 32; bit++) {
			stretches[i].starts |= (uint32_t)!interval_reaches(trie, value + bit + 1)
					       << bit;
			interval_seek(trie, value + bit);
		}
	}
	if (!trie_grow(trie, sizeof(stretches) / (sizeof(*trie->slots))))
		return false;
	memcpy(trie->slots + at, stretches, sizeof(stretches));
	return true;
}

/* Fills the slots from `at` to `end`, each of which stands for 2^shift values, from `value` on. */
/* NOLINTNEXTLINE(misc-no-recursion): each level uses up a byte of a value that has only four. */
static bool slots_fill(struct trie *trie, size_t at, size_t end, uint64_t value, unsigned int shift)
{
	bool address = trie->field == FIELD_SOURCE4 || trie->field == FIELD_DESTINATION4;

	for (uint64_t step = UINT64_C(1) << shift; at < end; at++, value += step) {
		size_t node = trie->used;

		trie->slots[at] = interval_seek(trie, value);
		if (!shift || interval_reaches(trie, value + step))
			continue;
		trie->slots[at] = (int32_t)node;
		if (address && shift == 8) {
			if (!stretches_add(trie, value))
				return false;
		} else if (!trie_grow(trie, NODE_SLOTS) ||
			   !slots_fill(trie, node, node + NODE_SLOTS, value, shift - 8)) {
			return false;
		}
	}
	return true;
}

static bool root_fill(struct trie *trie, enum field field, size_t at, size_t end,
		      unsigned int shift)
{
	trie->field = field;
	trie->interval = 0;
	return slots_fill(trie, at, end, 0, shift);
}

static bool tries_build(struct classifier *classifier)
{
	struct trie trie = { .classifier = classifier };
	bool built = trie_grow(&trie, roundup(ROOT_END, NODE_SLOTS)) &&
		     root_fill(&trie, FIELD_SOURCE4, ROOT_SOURCE4, ROOT_DESTINATION4, 24) &&
		     root_fill(&trie, FIELD_DESTINATION4, ROOT_DESTINATION4, ROOT_SERVICE, 24) &&
		     root_fill(&trie, FIELD_SERVICE, ROOT_SERVICE, ROOT_CLIENT, 16) &&
		     root_fill(&trie, FIELD_CLIENT, ROOT_CLIENT, ROOT_END, 16);

	classifier->slots = trie.slots;
	return built;
}

bool classifier_build(struct classifier *classifier, const struct rule *const *rules,
		      unsigned int count, bool with_tries)
{
	*classifier = (struct classifier){
		.words = count < 64 ? 1 : roundup(count / 64 + 1, CLASSIFIER_BLOCK)
	};
	return !count ||
	       (rows_build(classifier, rules, count) && (!with_tries || tries_build(classifier)));
}

void classifier_clear(struct classifier *classifier)
{
	free(classifier->rows);
	free(classifier->slots);
	for (enum field field = 0; field < FIELD_COUNT; field++)
		free(classifier->fields[field].starts);
}
