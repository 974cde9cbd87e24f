/* SPDX-License-Identifier: BSD-3-Clause */
/* Brings our routes and blackholes to what the guards need. Background thread. */
#include <stdlib.h>

#include "walk.h"

/* A prefix's route or blackhole as it should be, and what the kernel has instead. */
struct slot {
	struct fib_route route;
	bool wanted;
	bool held; /* it is not written now, so one with any metric will do */
	const struct rib_route *present;
};

static bool slot_take(struct slot *slot, const struct rib_route *route)
{
	struct fib_route found = route_key_fib(&route->key);

	if (!slot->wanted || found.ifindex != slot->route.ifindex ||
	    (found.metric != slot->route.metric && !slot->held))
		return false;
	slot->present = route;
	return true;
}

/*
 * An IPv4 route that is added anew comes first among those of its metric. It is missing for a
 * moment, so this is only for one that has lost its place.
 */
static void slot_renew(struct fib_batch *batch, const struct slot *slot)
{
	if (slot->present)
		fib_delete(batch, &slot->route);
	fib_add(batch, &slot->route);
}

static enum main_contents main_contents(const struct kernel *kernel, const struct guard *guard)
{
	if (guard_is_shared(guard))
		return kernel->full_tunnel.main[guard->prefix.addr.family == AF_INET6];
	return guard_is_wide(guard) ? MAIN_NOTHING : MAIN_GUARDED;
}

static struct slot route_slot(struct kernel *kernel, const struct guard *guard)
{
	const struct link *link = guard_link(kernel, guard);
	unsigned int family = guard->prefix.addr.family;
	struct slot slot = { .route = { .prefix = guard->prefix, .table = RT_TABLE_MAIN } };

	if (!link || main_contents(kernel, guard) == MAIN_NOTHING)
		return slot;
	slot.wanted = true;
	slot.route.ifindex = link->ifindex;
	slot.route.metric =
		guard->kind == GUARD_CONNECTED ? guard->metric - 1 : metric_best(family);
	if (family == AF_INET)
		slot.route.source = address_on(link, &guard->prefix);
	slot.held = link_is_held(link);
	if (!guard_is_lent(kernel, guard) || guard->kind != GUARD_TUNNEL)
		return slot;
	if (guard->metric > guard_lent_metric(kernel, guard))
		slot.route.metric = guard_lent_metric(kernel, guard);
	/* PostUp is to find one route for the network of an address: the kernel's. */
	if (prefix_is_network(link, &guard->prefix) && guard->metric > metric_connected(family))
		slot.wanted = false;
	return slot;
}

/* Whether another instance routes the prefix into a tunnel of its own, and so guards it too. */
static bool prefix_is_taken(struct kernel *kernel, const struct walk *walk)
{
	for (struct rib_route **route = walk->routes; route < walk->end; route++)
		if ((*route)->key.owner && (*route)->key.owner != OWNER_GUARD &&
		    !link_find(kernel, (*route)->key.owner) && walk->prefix->len)
			return !walk->guard->claimed;
	return false;
}

/* New routes are added before old ones are deleted, so the prefix always has one. */
static void prefix_write(struct kernel *kernel, const struct walk *walk, struct fib_batch *batch)
{
	const struct guard *guard = walk->guard;
	struct slot route = route_slot(kernel, guard);
	struct slot blackhole = { .route = { .prefix = guard->prefix,
					     .table = RT_TABLE_MAIN,
					     .metric = guard->metric,
					     .behind = guard->kind == GUARD_ROUTE },
				  .wanted = guard_has_blackhole(guard) &&
					    main_contents(kernel, guard) == MAIN_GUARDED };
	bool ordered = guard->prefix.addr.family == AF_INET && guard->kind != GUARD_ROUTE;
	bool renew = false, rivalled = false;

	for (struct rib_route **each = walk->routes; each < walk->end; each++) {
		if (route_is_own(kernel, *each)) {
			if (!slot_take(&route, *each))
				slot_take(&blackhole, *each);
		} else if (ordered && blackhole.wanted && (*each)->key.table == RT_TABLE_MAIN &&
			   (*each)->key.metric == guard->metric) {
			renew |= !(*each)->outranked;
			rivalled = (*each)->outranked = true;
		}
	}
	/* A held route cannot be put back in front of its guard until the hooks have ended. */
	blackhole.route.behind |= ordered && route.held && !rivalled;
	renew = blackhole.wanted && (renew || !blackhole.present);
	if (renew)
		slot_renew(batch, &blackhole);
	if (route.wanted && !route.held &&
	    (!route.present || (ordered && (renew || route.present->outranked)) ||
	     !addr_equal(&route.present->path.source, &route.route.source)))
		slot_renew(batch, &route);
	for (struct rib_route **each = walk->routes; each < walk->end; each++) {
		struct fib_route old = route_key_fib(&(*each)->key);

		if (route_is_own(kernel, *each) && *each != route.present &&
		    *each != blackhole.present)
			fib_delete(batch, &old);
	}
}

/* Writes the prefixes that leave the main table to a full tunnel's rules, or all the others. */
static void prefixes_write(struct kernel *kernel, const struct view *view, bool leaving,
			   struct fib_batch *batch)
{
	for (struct walk walk = walk_start(kernel, view); walk_next(&walk);)
		if (walk.guard && !prefix_is_taken(kernel, &walk) &&
		    leaving == (guard_is_shared(walk.guard) &&
				main_contents(kernel, walk.guard) == MAIN_NOTHING))
			prefix_write(kernel, &walk, batch);
}

/*
 * The other tables get their new routes before the main one is written, and lose their old ones
 * after it. So a prefix that passes from one table to another is covered throughout.
 */
int guards_write(struct kernel *kernel, const struct view *view, bool other_tables)
{
	struct fib_batch batch = { .netlink = &kernel->netlink };
	struct route_keys outdated = { 0 };

	batch.error = exceptions_copy_routes(kernel, view->scope->whole);
	if (!batch.error)
		batch.error = exceptions_write(kernel, FULL_TUNNEL_ADD);
	if (!batch.error && other_tables)
		batch.error = other_tables_add(kernel, &outdated);
	else if (!batch.error)
		additions_add(kernel, &batch);
	prefixes_write(kernel, view, false, &batch);
	for (size_t i = 0; i < outdated.count; i++) {
		struct fib_route route = route_key_fib(&outdated.items[i]);

		fib_delete(&batch, &route);
	}
	free(outdated.items);
	if (!fib_finish(&batch))
		batch.error = exceptions_write(kernel, FULL_TUNNEL_SET);
	if (full_tunnel_in_main(&kernel->guards, AF_INET) ||
	    full_tunnel_in_main(&kernel->guards, AF_INET6))
		prefixes_write(kernel, view, true, &batch);
	return fib_finish(&batch);
}
