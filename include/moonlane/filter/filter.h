/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The rules of a peer or a tunnel, ready for the data path. Control builds and frees a filter. Only
 * its counters change: tx writes those of `in` rules, and rx those of `out` rules.
 */
#pragma once

#include "moonlane/filter/classifier.h"
#include "moonlane/state/drop.h"

/* A rule that survives a reload keeps its counter, which the old and the new filter share. */
struct rule_counter {
	uint64_t packets;
	unsigned int users;
	bool allows;
} OWN_LINE;

/* The rules of one direction. */
struct filter_side {
	const struct filter_side *next; /* for the packets that none of them matches; or NULL */
	struct rule_counter **counters; /* of its rules, and then NULL */
	struct classifier classifier;
};

struct filter {
	const struct filter_side *first[DIRECTION_COUNT]; /* the first with rules, or NULL */
	struct filter_side sides[DIRECTION_COUNT];

	/* Control's alone. */
	struct filter *next; /* a peer's is followed by its tunnel's */
	struct rule_list *rules;
	struct rule_counter **counters; /* in the order of `rules` */
	unsigned int users;
	bool of_peer;
};

/*
 * Each makes the successor of `old`, which may be NULL, and is `old` again if nothing has changed.
 * The result is NULL if there are no rules. False if memory is short.
 */
bool filter_of_tunnel(struct filter **filter, struct rule_list *rules, struct filter *old);
bool filter_of_peer(struct filter **filter, struct rule_list *rules, struct filter *old,
		    struct filter *tunnel);
void filter_release(struct filter *filter);

/* A peer's filter if it has rules of its own, or else NULL. */
static inline struct filter *filter_own(struct filter *filter)
{
	return filter && filter->of_peer ? filter : NULL;
}

/* For the stage that owns the direction: counts the packet, and says why it is to be dropped. */
enum drop filter_judge(const struct filter *filter, enum direction direction, const uint8_t *ip,
		       unsigned int len);

INLINE const struct filter_side *filter_first(const struct filter *filter, enum direction direction)
{
	return filter ? filter->first[direction] : NULL;
}

/* The counter of the first rule that matches, from this side on; or NULL. */
INLINE struct rule_counter *filter_match(const struct filter_side *side, unsigned int family,
					 struct tuple tuple, bool avx2)
{
	struct rule_counter *counter = NULL;

	for (; side && !counter; side = side->next)
		counter = side->counters[rows_match(
			&side->classifier, rows_find(&side->classifier, family, tuple), avx2)];
	return counter;
}
