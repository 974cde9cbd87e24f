/* SPDX-License-Identifier: BSD-3-Clause */
/* Makes and frees filters, on the control thread; and judges any one packet, in rx or tx. */
#include "moonlane/filter/filter.h"

#include <stdlib.h>

/* A peer with fewer goes without tries: there may be thousands of such peers. */
#define TRIE_RULES_MIN 16

static int rule_compare(const void *left, const void *right)
{
	return strcmp((*(const struct rule *const *)left)->text,
		      (*(const struct rule *const *)right)->text);
}

/* Gives each rule a counter: the old filter's if it had that rule. `sorted` is scratch space. */
static bool counters_make(struct filter *filter, const struct filter *old,
			  const struct rule **sorted)
{
	size_t old_count = old ? old->rules->count : 0;

	for (size_t i = 0; i < old_count; i++)
		sorted[i] = &old->rules->items[i];
	qsort((void *)sorted, old_count, sizeof(*sorted), rule_compare);
	for (size_t i = 0; i < filter->rules->count; i++) {
		const struct rule *rule = &filter->rules->items[i];
		const struct rule **was =
			old ? bsearch(&rule, sorted, old_count, sizeof(*sorted), rule_compare)
			    : NULL;
		struct rule_counter *counter =
			was ? old->counters[*was - old->rules->items]
			    : aligned_alloc(_Alignof(struct rule_counter), sizeof(*counter));

		if (!counter)
			return false;
		if (!was)
			*counter = (struct rule_counter){ .allows = rule->allows };
		counter->users++;
		filter->counters[i] = counter;
	}
	return true;
}

/* Builds the classifier for the rules of one direction. `chosen` is scratch space. */
static bool side_build(struct filter *filter, enum direction direction, const struct rule **chosen)
{
	struct filter_side *side = &filter->sides[direction];
	const struct rule_list *rules = filter->rules;
	unsigned int count = 0;

	side->counters = calloc(rules->count + 1, sizeof(*side->counters));
	if (!side->counters)
		return false;
	for (size_t i = 0; i < rules->count; i++) {
		if (rules->items[i].direction != direction)
			continue;
		side->counters[count] = filter->counters[i];
		chosen[count++] = &rules->items[i];
	}
	side->next = filter_first(filter->next, direction);
	filter->first[direction] = count ? side : side->next;
	return classifier_build(&side->classifier, chosen, count,
				!filter->of_peer || count >= TRIE_RULES_MIN);
}

static struct filter *filter_share(struct filter *filter)
{
	if (filter)
		filter->users++;
	return filter;
}

static struct filter *filter_build(struct rule_list *rules, const struct filter *old,
				   struct filter *next, bool of_peer)
{
	struct filter *filter = filter_share(calloc(1, sizeof(*filter)));
	const struct rule *scratch[RULES_MAX];

	if (!filter)
		return NULL;
	filter->next = filter_share(next);
	filter->rules = rules_share(rules);
	filter->of_peer = of_peer;
	filter->counters = calloc(rules->count, sizeof(*filter->counters));
	if (filter->counters && counters_make(filter, old, scratch) &&
	    side_build(filter, DIRECTION_IN, scratch) && side_build(filter, DIRECTION_OUT, scratch))
		return filter;
	filter_release(filter);
	return NULL;
}

static bool filter_make(struct filter **filter, struct rule_list *rules, struct filter *old,
			struct filter *next, bool of_peer)
{
	if (!rules)
		*filter = filter_share(next);
	else if (old && old->next == next && rules_equal(old->rules, rules))
		*filter = filter_share(old);
	else
		*filter = filter_build(rules, old, next, of_peer);
	return *filter || !rules;
}

bool filter_of_tunnel(struct filter **filter, struct rule_list *rules, struct filter *old)
{
	return filter_make(filter, rules, old, NULL, false);
}

bool filter_of_peer(struct filter **filter, struct rule_list *rules, struct filter *old,
		    struct filter *tunnel)
{
	return filter_make(filter, rules, filter_own(old), tunnel, true);
}

static void filter_free(struct filter *filter)
{
	for (size_t i = 0; filter->counters && i < filter->rules->count; i++)
		if (filter->counters[i] && !--filter->counters[i]->users)
			free(filter->counters[i]);
	for (enum direction direction = 0; direction < DIRECTION_COUNT; direction++) {
		classifier_clear(&filter->sides[direction].classifier);
		free(filter->sides[direction].counters);
	}
	free(filter->counters);
	rules_release(filter->rules);
	free(filter);
}

void filter_release(struct filter *filter)
{
	while (filter && !--filter->users) {
		struct filter *next = filter->next;

		filter_free(filter);
		filter = next;
	}
}

/* Path MTU discovery must work for whatever the rules let out the other way. */
static bool reports_allowed_packet(const struct filter *filter, enum direction direction,
				   const uint8_t *ip, unsigned int len)
{
	enum direction other = direction == DIRECTION_IN ? DIRECTION_OUT : DIRECTION_IN;
	struct tuple quoted = tuple_read_too_big(ip, len);
	const struct rule_counter *counter;

	if (!quoted.addresses)
		return false;
	counter = filter_match(filter->first[other], ip_family(ip), quoted, false);
	return !counter || counter->allows;
}

enum drop filter_judge(const struct filter *filter, enum direction direction, const uint8_t *ip,
		       unsigned int len)
{
	struct rule_counter *counter;
	struct tuple tuple;

	if (!filter_first(filter, direction))
		return DROP_NONE;
	tuple = tuple_read(ip, len);
	if (!tuple.addresses)
		return DROP_UNFILTERABLE;
	counter = filter_match(filter->first[direction], ip_family(ip), tuple, false);
	if (!counter || (!counter->allows && reports_allowed_packet(filter, direction, ip, len)))
		return DROP_NONE;
	COUNT(counter->packets, 1);
	return counter->allows ? DROP_NONE : DROP_FILTERED;
}
