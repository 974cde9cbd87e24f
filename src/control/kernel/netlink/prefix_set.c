/* SPDX-License-Identifier: BSD-3-Clause */
/* Growing lists of prefixes, which serve as sets once sorted. Control thread. */
#include "prefix_set.h"

#include "moonlane/util/array.h"

static int item_compare(const void *a, const void *b)
{
	return prefix_compare(a, b);
}

void prefix_set_add(struct prefix_set *set, const struct prefix *prefix)
{
	if (ARRAY_RESERVE(set->items, set->count, set->capacity))
		set->items[set->count++] = *prefix;
	else
		set->failed = true;
}

void prefix_set_sort(struct prefix_set *set)
{
	size_t kept = 1;

	if (!set->count)
		return;
	qsort(set->items, set->count, sizeof(*set->items), item_compare);
	for (size_t i = 1; i < set->count; i++)
		if (prefix_compare(&set->items[kept - 1], &set->items[i]) != 0)
			set->items[kept++] = set->items[i];
	set->count = kept;
}

bool prefix_set_has(const struct prefix_set *set, const struct prefix *prefix)
{
	return set->count && bsearch(prefix, set->items, set->count, sizeof(*prefix), item_compare);
}

void prefix_set_clear(struct prefix_set *set)
{
	free(set->items);
	*set = (struct prefix_set){ 0 };
}
