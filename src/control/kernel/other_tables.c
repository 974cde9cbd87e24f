/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Our routes and guards in the tables that `Table` names, other than main. Background thread.
 * The mirror does not follow these tables, so they are dumped when they are written, unless
 * prefixes are only added.
 */
#include "moonlane/util/array.h"
#include "walk.h"

int other_tables_claim(struct kernel *kernel)
{
	for (unsigned int id = 0; id < TUNNELS_MAX; id++) {
		const struct link_setup *setup = &tunnel_link(kernel, id)->setup;

		if (setup->routing.table &&
		    !table_set_include(&kernel->other_tables, setup->routing.table,
				       &setup->table_claims))
			return memory_short("the guards");
	}
	return 0;
}

static void claims_mark(struct kernel *kernel, struct table_guards *table)
{
	for (size_t i = 0; i < table->guards.count; i++)
		table->guards.items[i].claimed = false;
	for (unsigned int id = 0; id < TUNNELS_MAX; id++) {
		const struct link *link = tunnel_link(kernel, id);
		const struct prefix_set *claims = &link->setup.table_claims;

		if (link->retired || link->setup.routing.table != table->table)
			continue;
		for (size_t i = 0; i < claims->count; i++) {
			struct guard *guard = guard_find(&table->guards, &claims->items[i]);

			guard->claimed = true;
			guard->tunnel = (uint16_t)id;
		}
	}
}

/* The routes of one table that are not ours. */
struct survey {
	struct kernel *kernel;
	struct guard_set *guards;
	struct prefix_set elsewhere; /* those that enter no tunnel */
};

/*
 * A removed prefix's guard comes behind the operator's routes into a tunnel, and ahead of any
 * other. The dump has the routes of one prefix together, the best first.
 */
static void survey_note(const struct nlmsghdr *message, void *context)
{
	struct survey *survey = context;
	const struct prefix_set *elsewhere = &survey->elsewhere;
	struct route_message route;
	const struct link *link;
	struct guard *guard;
	uint32_t best;

	if (!route_parse(message, NULL, &route) || route.key.owner ||
	    (elsewhere->count &&
	     prefix_compare(&elsewhere->items[elsewhere->count - 1], &route.key.prefix) == 0))
		return;
	guard = guard_find(survey->guards, &route.key.prefix);
	link = route.path.hop_count == 1 ? link_find(survey->kernel, route.hops[0].ifindex) : NULL;
	if (link && !link->is_port) {
		if (guard && !guard->claimed && !link->retired &&
		    route.key.metric < METRIC_WORST - 1) {
			guard->metric = MAX(guard->metric, route.key.metric + 1);
			guard->behind_route = true;
		}
		return;
	}
	prefix_set_add(&survey->elsewhere, &route.key.prefix);
	best = metric_best(route.key.prefix.addr.family);
	if (guard && !guard->claimed)
		guard->metric = MIN(guard->metric, MAX(route.key.metric, best + 1) - 1);
}

/* Whether a shorter prefix of a tunnel would take the traffic, if this one had no guard. */
static bool tunnel_covers(const struct survey *survey, struct prefix prefix)
{
	while (!prefix_set_has(&survey->elsewhere, &prefix)) {
		const struct guard *guard = guard_find(survey->guards, &prefix);

		if (guard && guard->claimed)
			return true;
		if (!prefix.len--)
			break;
		prefix_mask(&prefix);
	}
	return false;
}

static int table_classify(struct kernel *kernel, struct table_guards *table, bool release)
{
	struct survey survey = { .kernel = kernel, .guards = &table->guards };
	bool any_removed = false;
	int error;

	claims_mark(kernel, table);
	for (size_t i = 0; i < table->guards.count; i++) {
		struct guard *guard = &table->guards.items[i];

		if (guard->claimed)
			guard->kind = GUARD_TUNNEL;
		else
			guard->kind = guard->settled && !release ? GUARD_REMOVED : GUARD_NONE;
		guard->metric =
			guard_metric(guard_is_lent(kernel, guard) ? GUARD_REMOVED : guard->kind,
				     guard->prefix.addr.family);
		guard->behind_route = false;
		any_removed |= guard->kind == GUARD_REMOVED;
	}
	if (!any_removed)
		return 0;
	error = fib_dump(&kernel->netlink, 0, table->table, survey_note, &survey);
	if (!error && survey.elsewhere.failed)
		error = memory_short("the guards");
	prefix_set_sort(&survey.elsewhere);
	for (size_t i = 0; i < table->guards.count && !error; i++) {
		struct guard *guard = &table->guards.items[i];

		if (guard->claimed)
			continue;
		if (tunnel_covers(&survey, guard->prefix))
			guard->kind = GUARD_NONE;
		if (guard_yields(kernel, guard) &&
		    !prefix_set_has(&survey.elsewhere, &guard->prefix))
			guard->metric = METRIC_YIELDING;
	}
	prefix_set_clear(&survey.elsewhere);
	return error;
}

int other_tables_classify(struct kernel *kernel, bool release)
{
	int error = 0;

	for (size_t i = 0; i < kernel->other_tables.count && !error; i++)
		error = table_classify(kernel, &kernel->other_tables.items[i], release);
	return error;
}

/* What a dump has shown of one guard's prefix. */
struct presence {
	bool route, blackhole;
	bool misplaced; /* among the IPv4 routes of their metric, they are not first and second */
};

struct inventory {
	struct kernel *kernel;
	const struct guard_set *guards;
	struct presence *presence; /* one a guard */
	struct route_keys *outdated;
};

/* FwMark can give a tunnel for everything the same table. Its routes are full_tunnel.c's. */
static bool route_is_full_tunnels(const struct kernel *kernel, const struct route_key *key)
{
	if (key->owner == OWNER_GUARD)
		return key->metric == METRIC_WORST;
	return key->table == kernel->full_tunnel.tables[key->prefix.addr.family == AF_INET6] &&
	       guard_is_wide(guard_find(&kernel->guards, &key->prefix));
}

static void inventory_note(const struct nlmsghdr *message, void *context)
{
	struct inventory *inventory = context;
	struct route_keys *outdated = inventory->outdated;
	struct route_message route;
	const struct route_key *key = &route.key;
	const struct guard *guard = route_parse(message, NULL, &route)
					    ? guard_find(inventory->guards, &key->prefix)
					    : NULL;
	const struct link *link;
	struct presence *presence;
	bool ordered;

	if (!guard)
		return;
	link = guard_link(inventory->kernel, guard);
	presence = &inventory->presence[guard - inventory->guards->items];
	ordered = key->prefix.addr.family == AF_INET && key->metric == guard->metric;
	if (!key->owner) {
		presence->misplaced |= ordered && !presence->blackhole;
	} else if (key->owner == OWNER_GUARD && guard->kind && key->metric == guard->metric) {
		presence->blackhole = true;
	} else if (link && key->owner == link->ifindex) {
		presence->route = true;
		presence->misplaced |= ordered && presence->blackhole;
	} else if (!route_is_full_tunnels(inventory->kernel, key)) {
		if (ARRAY_RESERVE(outdated->items, outdated->count, outdated->capacity))
			outdated->items[outdated->count++] = *key;
		else
			outdated->failed = true;
	}
}

/* An IPv4 route that is added anew comes first among those of its metric. */
static void route_renew(struct fib_batch *batch, const struct fib_route *route, bool present)
{
	if (present)
		fib_delete(batch, route);
	fib_add(batch, route);
}

static void guard_add(struct kernel *kernel, struct fib_batch *batch, uint32_t table,
		      const struct guard *guard, struct presence presence)
{
	const struct link *link = guard_link(kernel, guard);
	unsigned int family = guard->prefix.addr.family;
	struct fib_route route = { .prefix = guard->prefix,
				   .table = table,
				   .metric = guard->metric };
	bool renew = guard->kind && (!presence.blackhole || presence.misplaced);

	if (renew)
		route_renew(batch, &route, presence.blackhole);
	if (!link || link_is_held(link) || (presence.route && !(renew && family == AF_INET)))
		return;
	route.ifindex = link->ifindex;
	route.metric = metric_best(family);
	route_renew(batch, &route, presence.route);
}

static int table_add(struct kernel *kernel, const struct table_guards *table,
		     struct route_keys *outdated)
{
	struct presence *presence = calloc(table->guards.count + 1, sizeof(*presence));
	struct inventory inventory = { kernel, &table->guards, presence, outdated };
	struct fib_batch batch = { .netlink = &kernel->netlink };

	if (!presence)
		return memory_short("the guards");
	batch.error = fib_dump(&kernel->netlink, 0, table->table, inventory_note, &inventory);
	for (size_t i = 0; i < table->guards.count; i++)
		guard_add(kernel, &batch, table->table, &table->guards.items[i], presence[i]);
	free(presence);
	return fib_finish(&batch);
}

int other_tables_add(struct kernel *kernel, struct route_keys *outdated)
{
	int error = 0;

	for (size_t i = 0; i < kernel->other_tables.count && !error; i++)
		error = table_add(kernel, &kernel->other_tables.items[i], outdated);
	return !error && outdated->failed ? memory_short("the guards") : error;
}

static void table_settle(struct kernel *kernel, struct table_guards *table)
{
	struct guard_set *set = &table->guards;
	size_t kept = 0, removed = 0;
	struct prefix first;

	for (size_t i = 0; i < set->count; i++) {
		struct guard guard = set->items[i];

		kernel->store.stale |= guard.kind != guard.settled;
		if (guard.kind != guard.settled && guard.kind == GUARD_REMOVED && !removed++)
			first = guard.prefix;
		guard.settled = guard.kind;
		if (guard.kind)
			set->items[kept++] = guard;
	}
	set->count = kept;
	if (removed)
		removal_log(&first, table->table, removed);
}

void other_tables_settle(struct kernel *kernel)
{
	for (size_t i = 0; i < kernel->other_tables.count; i++)
		table_settle(kernel, &kernel->other_tables.items[i]);
	table_set_compact(&kernel->other_tables);
	kernel->removed_listed = false;
}

/* Whether the prefix has no guard yet, and takes over no removed one. */
static bool prefix_is_fresh(const struct guard_set *guards, const struct prefix *prefix)
{
	for (size_t at = guard_seek(guards, prefix);
	     at < guards->count && prefix_holds(prefix, &guards->items[at].prefix); at++)
		if (!guards->items[at].claimed || guards->items[at].prefix.len == prefix->len)
			return false;
	return !prefix_is_wide(prefix);
}

static struct guard *addition_guard(const struct kernel *kernel, size_t index)
{
	return table_guard_find(&kernel->other_tables, kernel->additions.link->setup.routing.table,
				&kernel->additions.prefixes.items[index]);
}

bool additions_claim(struct kernel *kernel)
{
	const struct prefix_set *prefixes = &kernel->additions.prefixes;
	const struct link *link = kernel->additions.link;
	struct guard_set *guards;

	if (!link)
		return true;
	guards = table_set_find(&kernel->other_tables, link->setup.routing.table);
	if (!guards || link->setup.routing.hold != HOLD_NONE)
		return false;
	for (size_t i = 0; i < prefixes->count; i++)
		if (!prefix_is_fresh(guards, &prefixes->items[i]) ||
		    !prefix_set_has(&link->setup.table_claims, &prefixes->items[i]))
			return false;
	if (!guard_set_include(guards, prefixes))
		return false;
	for (size_t i = 0; i < prefixes->count; i++) {
		struct guard *guard = addition_guard(kernel, i);

		guard->claimed = true;
		guard->tunnel = (uint16_t)link->id;
		guard->kind = GUARD_TUNNEL;
		guard->metric = guard_metric(GUARD_TUNNEL, guard->prefix.addr.family);
	}
	return true;
}

void additions_add(struct kernel *kernel, struct fib_batch *batch)
{
	for (size_t i = 0; i < kernel->additions.prefixes.count; i++)
		guard_add(kernel, batch, kernel->additions.link->setup.routing.table,
			  addition_guard(kernel, i), (struct presence){ 0 });
}

void additions_settle(struct kernel *kernel)
{
	for (size_t i = 0; i < kernel->additions.prefixes.count; i++) {
		struct guard *guard = addition_guard(kernel, i);

		guard->settled = guard->kind;
		store_note(kernel, kernel->additions.link->setup.routing.table, guard);
	}
}
