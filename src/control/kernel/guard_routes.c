/* SPDX-License-Identifier: BSD-3-Clause */
/* Brings our routes and blackholes to what the guards need. Background thread. */
#include <stdlib.h>

#include "walk.h"

/* A prefix's route or blackhole as it should be, and what the kernel has instead. */
struct slot {
	struct fib_route route;
	bool wanted;
	const struct rib_route *present;
};

static bool slot_take(struct slot *slot, const struct rib_route *route)
{
	struct fib_route found = route_key_fib(&route->key);

	if (!slot->wanted || found.ifindex != slot->route.ifindex ||
	    found.metric != slot->route.metric)
		return false;
	slot->present = route;
	return true;
}

/* An IPv4 route that is added anew comes first among those of its metric. */
static void slot_renew(struct fib_batch *batch, const struct slot *slot)
{
	if (slot->present)
		fib_delete(batch, &slot->route);
	fib_add(batch, &slot->route);
}

static struct slot route_slot(struct kernel *kernel, const struct guard *guard)
{
	const struct link *link = guard_link(kernel, guard);
	unsigned int family = guard->prefix.addr.family;
	struct slot slot = { .route = { .prefix = guard->prefix, .table = RT_TABLE_MAIN } };

	if (!link || guard_is_apart(guard))
		return slot;
	slot.wanted = true;
	slot.route.ifindex = link->ifindex;
	slot.route.metric =
		guard->kind == GUARD_CONNECTED ? guard->metric - 1 : metric_best(family);
	if (family == AF_INET)
		slot.route.source = address_on(link, &guard->prefix);
	/* PostUp is to find one route for the network of an address: the kernel's. */
	if (slot.route.source.family && guard_is_lent(kernel, guard) && guard->metric == 1)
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
				  .wanted = guard_has_blackhole(guard) && !guard_is_apart(guard) };
	bool ordered = guard->prefix.addr.family == AF_INET && guard->kind != GUARD_ROUTE;
	bool renew = false;

	for (struct rib_route **each = walk->routes; each < walk->end; each++) {
		if (route_is_own(kernel, *each)) {
			if (!slot_take(&route, *each))
				slot_take(&blackhole, *each);
		} else if (ordered && blackhole.wanted && (*each)->key.table == RT_TABLE_MAIN &&
			   (*each)->key.metric == guard->metric && !(*each)->outranked) {
			renew = (*each)->outranked = true;
		}
	}
	renew = blackhole.wanted && (renew || !blackhole.present);
	if (renew)
		slot_renew(batch, &blackhole);
	if (route.wanted && !link_is_held(guard_link(kernel, guard)) &&
	    (!route.present || (renew && ordered) ||
	     !addr_equal(&route.present->path.source, &route.route.source)))
		slot_renew(batch, &route);
	for (struct rib_route **each = walk->routes; each < walk->end; each++) {
		struct fib_route old = route_key_fib(&(*each)->key);

		if (route_is_own(kernel, *each) && *each != route.present &&
		    *each != blackhole.present)
			fib_delete(batch, &old);
	}
}

/*
 * The other tables get their new routes before the main one is written, and lose their old ones
 * after it. So a prefix that passes from one table to another is covered throughout.
 */
int guards_write(struct kernel *kernel, const struct view *view, bool other_tables)
{
	struct fib_batch batch = { .netlink = &kernel->netlink };
	struct route_keys outdated = { 0 };

	batch.error = exceptions_copy_routes(kernel);
	if (!batch.error)
		batch.error = exceptions_write(kernel, FULL_TUNNEL_ADD);
	if (!batch.error && other_tables)
		batch.error = other_tables_add(kernel, &outdated);
	else if (!batch.error)
		additions_add(kernel, &batch);
	for (struct walk walk = walk_start(kernel, view); walk_next(&walk);)
		if (walk.guard && !prefix_is_taken(kernel, &walk))
			prefix_write(kernel, &walk, &batch);
	for (size_t i = 0; i < outdated.count; i++) {
		struct fib_route route = route_key_fib(&outdated.items[i]);

		fib_delete(&batch, &route);
	}
	free(outdated.items);
	return fib_finish(&batch) ? batch.error : exceptions_write(kernel, FULL_TUNNEL_SET);
}
