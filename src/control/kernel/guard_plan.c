/* SPDX-License-Identifier: BSD-3-Clause */
/* Decides which prefixes are guarded, and how. Background thread, but for guards_settle. */
#include "moonlane/util/background.h"
#include "walk.h"

/*
 * A guard's metric is this much worse than that of the operator's route: better than DHCP's, but
 * with room for more routes of the operator's.
 */
#define ROUTE_GUARD_GAP 7

/*
 * If one tunnel's AllowedIPs are another's own network, the guard belongs to the first, so that the
 * warning about the connected network names that one.
 */
static void guard_claim(struct guard *guard, const struct link *link)
{
	if (!guard->claimed || !address_on(link, &guard->prefix).family)
		guard->tunnel = (uint16_t)link->id;
	guard->claimed = true;
	guard->plain = link->setup.routing.plain;
	guard->table_main = link->setup.routing.table_main;
}

static void link_claim(struct kernel *kernel, const struct link *link)
{
	for (size_t i = 0; i < link->setup.claims.count && !link->retired; i++)
		guard_claim(guard_find(&kernel->guards, &link->setup.claims.items[i]), link);
}

void guards_reclaim(struct kernel *kernel)
{
	for (size_t i = 0; i < kernel->guards.count; i++)
		kernel->guards.items[i].claimed = false;
	for (unsigned int id = 0; id < TUNNELS_MAX; id++)
		link_claim(kernel, tunnel_link(kernel, id));
}

/* No tunnel is retired, or the scope would be whole. */
static int prefixes_claim(struct kernel *kernel, struct prefix_set *prefixes)
{
	prefix_set_sort(prefixes);
	if (!guard_set_include(&kernel->guards, prefixes))
		return memory_short("the guards");
	for (size_t i = 0; i < prefixes->count; i++) {
		struct guard *guard = guard_find(&kernel->guards, &prefixes->items[i]);

		guard->claimed = false;
		for (unsigned int id = 0; id < TUNNELS_MAX; id++)
			if (prefix_set_has(&tunnel_link(kernel, id)->setup.claims, &guard->prefix))
				guard_claim(guard, tunnel_link(kernel, id));
	}
	return 0;
}

static void lan_collect(const struct link *link, struct prefix_set *networks)
{
	networks_collect(link->setup.addresses.items, link->setup.addresses.count, networks);
	for (size_t i = 0; i < link->routes.count; i++)
		if (!prefix_is_wide(&link->routes.items[i].prefix))
			prefix_set_add(networks, &link->routes.items[i].prefix);
}

int guards_claim(struct kernel *kernel)
{
	struct prefix_set lans = { 0 };
	bool included;

	if (!kernel->unwritten.whole)
		return prefixes_claim(kernel, &kernel->unwritten.prefixes);
	for (const struct link *link = kernel->links; link < kernel->links + PORTS_MAX; link++)
		if (link->role & ROLE_LAN)
			lan_collect(link, &lans);
	prefix_set_sort(&lans);
	included = guard_set_include(&kernel->guards, &lans);
	for (size_t i = 0; i < kernel->guards.count && included; i++)
		kernel->guards.items[i].lan = false;
	for (size_t i = 0; i < lans.count && included; i++)
		guard_find(&kernel->guards, &lans.items[i])->lan = true;
	prefix_set_clear(&lans);
	for (unsigned int id = 0; id < TUNNELS_MAX && included; id++)
		included =
			guard_set_include(&kernel->guards, &tunnel_link(kernel, id)->setup.claims);
	if (!included)
		return memory_short("the guards");
	guards_reclaim(kernel);
	return 0;
}

/*
 * Whether the operator has routed this prefix into a tunnel by hand. A routing daemon's routes get
 * no guard: the daemon withdraws and replaces them when the tunnel is down.
 */
static bool route_is_operators(struct kernel *kernel, const struct rib_route *route)
{
	const struct prefix *prefix = &route->key.prefix;
	bool on_link = prefix->addr.family == AF_INET6 && route->path.protocol == RTPROT_KERNEL &&
		       (prefix->addr.bytes[0] == 0xfe || prefix->len == 128);

	return route->key.table == RT_TABLE_MAIN && route->path.protocol <= RTPROT_STATIC &&
	       !on_link && route_enters_tunnel(kernel, route) && route_is_others(kernel, route);
}

/* Whether the route that would win without ours is that of another interface's own network. */
static bool network_is_connected(struct kernel *kernel, const struct walk *walk)
{
	const struct rib_route *best = walk->best;

	if (!best || best->path.hop_count != 1 || best->hops[0].gateway.family ||
	    best->hops[0].ifindex == tunnel_link(kernel, walk->guard->tunnel)->ifindex)
		return false;
	/* Network managers make such routes themselves. */
	return best->path.protocol == RTPROT_KERNEL || best->path.protocol == RTPROT_RA ||
	       prefix_contains(walk->prefix, &best->path.source);
}

static bool halves_are_claimed(const struct kernel *kernel, const struct prefix *prefix)
{
	struct prefix half = { prefix->addr, prefix->len + 1 };
	const struct guard *lower = guard_find(&kernel->guards, &half), *upper;

	if (!lower || !lower->claimed)
		return false;
	half.addr.bytes[prefix->len / 8] |= 0x80 >> prefix->len % 8;
	upper = guard_find(&kernel->guards, &half);
	return upper && upper->claimed;
}

static enum guard_kind kind_choose(struct kernel *kernel, const struct walk *walk, bool release)
{
	const struct guard *guard = walk->guard;
	enum reach reach = walk->cover.reach;

	if (guard->claimed)
		return !prefix_is_wide(&guard->prefix) && network_is_connected(kernel, walk)
			       ? GUARD_CONNECTED
			       : GUARD_TUNNEL;
	if (walk->best && route_is_operators(kernel, walk->best))
		return GUARD_ROUTE;
	/* The operator's route has lost to one of a better metric, as it would in Linux. */
	for (struct rib_route **route = walk->routes; route < walk->end; route++)
		if (guard->settled == GUARD_ROUTE && route_is_operators(kernel, *route))
			return GUARD_NONE;
	if (!guard->settled || release || halves_are_claimed(kernel, &guard->prefix))
		return GUARD_NONE;
	if (walk->best)
		reach = route_is_exposed(kernel, walk->best) ? REACH_EXPOSED : REACH_SAFE;
	/* A wider tunnel covers the prefix now, and its guard stays if that tunnel is removed. */
	if (reach == REACH_TUNNEL)
		return GUARD_NONE;
	return reach == REACH_SAFE ? GUARD_DORMANT : GUARD_REMOVED;
}

/* Of the best route that would take the prefix's traffic elsewhere than into a tunnel. */
static uint32_t rival_metric(struct kernel *kernel, const struct walk *walk)
{
	for (struct rib_route **route = walk->routes; route < walk->end; route++)
		if (((*route)->path.type == RTN_UNICAST || (*route)->path.type == RTN_THROW) &&
		    route_is_others(kernel, *route) && !route_enters_tunnel(kernel, *route))
			return (*route)->key.metric;
	return METRIC_WORST;
}

/*
 * A guard comes before the routes that would expose its prefix, and after the safe ones. Behind the
 * operator's route, only another tunnel is safe: the kernel may pass over a TUN without carrier.
 */
static uint32_t metric_choose(struct kernel *kernel, const struct walk *walk)
{
	unsigned int family = walk->prefix->addr.family;
	enum guard_kind kind = walk->guard->kind;
	uint64_t least = metric_best(family), metric = guard_metric(kind, family);

	if (kind == GUARD_CONNECTED) /* leave one metric free for our route */
		return (uint32_t)MIN((uint64_t)walk->best->key.metric + 2, METRIC_WORST);
	if (guard_yields(kernel, walk->guard) && rival_metric(kernel, walk) == METRIC_WORST)
		return METRIC_YIELDING;
	if (guard_is_lent(kernel, walk->guard) &&
	    rival_metric(kernel, walk) > guard_lent_metric(kernel, walk->guard) + 1)
		return guard_lent_metric(kernel, walk->guard) + 1;
	if (kind != GUARD_ROUTE && kind != GUARD_REMOVED)
		return (uint32_t)metric;
	for (struct rib_route **route = walk->routes; route < walk->end; route++) {
		uint64_t its = (*route)->key.metric;
		bool is_behind = kind == GUARD_ROUTE && its > walk->best->key.metric;

		if (!route_is_others(kernel, *route))
			continue;
		if (route_is_exposed(kernel, *route) ||
		    (is_behind && !route_enters_tunnel(kernel, *route)))
			return (uint32_t)MIN(metric, MAX(its, least + 1) - 1);
		if (kind == GUARD_ROUTE) {
			least = its;
			metric = MIN(its + ROUTE_GUARD_GAP, METRIC_WORST);
		}
	}
	return (uint32_t)metric;
}

int guards_classify(struct kernel *kernel, const struct view *view, bool release)
{
	struct prefix_set operators = { 0 };
	bool included;

	for (struct rib_route **route = view->routes; *route; route++) {
		rib_list_prefetch(route);
		if (route_is_operators(kernel, *route))
			prefix_set_add(&operators, &(*route)->key.prefix);
	}
	prefix_set_sort(&operators);
	included = guard_set_include(&kernel->guards, &operators);
	prefix_set_clear(&operators);
	if (!included)
		return memory_short("the guards");
	for (struct walk walk = walk_start(kernel, view); walk_next(&walk);) {
		const struct link *port;

		if (!walk.guard)
			continue;
		walk.guard->kind = (uint8_t)kind_choose(kernel, &walk, release);
		walk.guard->metric = metric_choose(kernel, &walk);
		port = walk.guard->kind == GUARD_DORMANT
			       ? route_port(kernel, walk.best ? walk.best : walk.cover.route, 0, 0)
			       : NULL;
		walk.guard->by_port = port ? (uint8_t)(port->id + 1) : 0;
	}
	return 0;
}

void removal_log(const struct prefix *first, uint32_t table, size_t count)
{
	log_limited(LOG_INFO,
		    "%s%s in no tunnel any more; the traffic is dropped until `moonlane reload "
		    "--release`",
		    guard_text(first, table).text, count > 1 ? " and others are" : " is");
}

struct settlement {
	size_t removed;
	struct prefix first_removed;
	size_t first_unneeded;
};

static void guard_tell(struct kernel *kernel, struct guard *guard, struct settlement *settlement)
{
	const struct link *link = tunnel_link(kernel, guard->tunnel);

	guard->untold = false;
	if (guard->kind == GUARD_REMOVED && !settlement->removed++)
		settlement->first_removed = guard->prefix;
	if (guard->kind == GUARD_CONNECTED && !address_on(link, &guard->prefix).family)
		log_limited(LOG_WARNING,
			    "%s: %s does not enter this tunnel, as it is a connected network; take "
			    "it out of AllowedIPs",
			    link->name, prefix_text(&guard->prefix).text);
}

static void guard_settle(struct kernel *kernel, struct guard *guard, bool written,
			 struct settlement *settlement)
{
	guard->unneeded = written && !guard->kind && !guard->lan;
	if (guard->unneeded)
		settlement->first_unneeded =
			MIN(settlement->first_unneeded, (size_t)(guard - kernel->guards.items));
	if (guard->kind != guard->settled) {
		kernel->removed_listed &=
			guard->kind != GUARD_REMOVED && guard->settled != GUARD_REMOVED;
		guard->settled = guard->kind;
		guard->untold = true;
		store_note(kernel, RT_TABLE_MAIN, guard);
		if (!written)
			repair_schedule_prefix(kernel, &guard->prefix, false);
	}
	if (guard->untold && !kernel->ports_due)
		guard_tell(kernel, guard, settlement);
}

void guards_settle(struct kernel *kernel, const struct scope *scope, bool written)
{
	struct guard_set *set = &kernel->guards;
	struct settlement settlement = { .first_unneeded = set->count };
	size_t kept;

	for (size_t i = 0; i < (scope->whole ? set->count : scope->prefixes.count); i++) {
		struct guard *guard =
			scope->whole ? &set->items[i] : guard_find(set, &scope->prefixes.items[i]);

		if (guard)
			guard_settle(kernel, guard, written, &settlement);
		background_yield();
	}
	kept = settlement.first_unneeded;
	for (size_t i = kept; i < set->count; i++)
		if (!set->items[i].unneeded)
			set->items[kept++] = set->items[i];
	set->count = kept;
	if (settlement.removed)
		removal_log(&settlement.first_removed, RT_TABLE_MAIN, settlement.removed);
}

void guards_note_deletion(struct kernel *kernel, const struct route_message *route, bool replaced)
{
	struct guard *guard = guard_find(&kernel->guards, &route->key.prefix);
	const struct link *link =
		route->path.hop_count ? link_find(kernel, route->hops[0].ifindex) : NULL;

	if (!guard || guard->settled != GUARD_ROUTE || !(replaced || (link && !link->is_port)))
		return;
	guard->settled = GUARD_NONE;
	store_note(kernel, RT_TABLE_MAIN, guard);
}
