/* SPDX-License-Identifier: BSD-3-Clause */
/* Goes through the kernel's routes and our guards together, prefix by prefix. Background thread. */
#include "walk.h"

#include <stdlib.h>

#include "moonlane/util/background.h"

#define METRIC_IPV6_DEFAULT 1024

bool route_is_own(struct kernel *kernel, const struct rib_route *route)
{
	bool is_guard = route->key.owner == OWNER_GUARD;
	const struct link *link = is_guard ? NULL : link_find(kernel, route->key.owner);

	return route->key.table == RT_TABLE_MAIN && (is_guard || (link && !link->is_port));
}

bool route_is_others(struct kernel *kernel, const struct rib_route *route)
{
	const struct link *link =
		route->path.hop_count == 1 ? link_find(kernel, route->hops[0].ifindex) : NULL;

	return !(link && link->retired) && !route_is_own(kernel, route);
}

const struct link *route_port(struct kernel *kernel, const struct rib_route *route, enum role mask,
			      enum role role)
{
	for (size_t i = 0; i < route->path.hop_count; i++) {
		const struct link *link = link_find(kernel, route->hops[i].ifindex);

		if (link && link->is_port && (link->role & mask) == role)
			return link;
	}
	return NULL;
}

bool route_enters_tunnel(struct kernel *kernel, const struct rib_route *route)
{
	for (size_t i = 0; i < route->path.hop_count; i++) {
		const struct link *link = link_find(kernel, route->hops[i].ifindex);

		if (!link || link->is_port)
			return false;
	}
	return route->path.hop_count > 0;
}

/* Whether the route came from DHCP or a router advertisement, and so not from the operator. */
static bool route_is_offered(const struct rib_route *route)
{
	return (route->path.protocol == RTPROT_DHCP || route->path.protocol == RTPROT_RA) &&
	       route->path.hop_count && route->hops[0].gateway.family;
}

static const struct link *route_wan_port(struct kernel *kernel, const struct rib_route *route)
{
	return route_port(kernel, route, route_is_offered(route) ? ROLE_WAN : ROLE_BOTH, ROLE_WAN);
}

bool route_is_exposed(struct kernel *kernel, const struct rib_route *route)
{
	if (route->path.type != RTN_UNICAST)
		return route->path.type == RTN_THROW;
	/* A /1 is half a default route, unless it leads to the LAN. */
	if (!route->key.prefix.len ||
	    (route->key.prefix.len == 1 && !route_port(kernel, route, ROLE_LAN, ROLE_LAN)))
		return !route_enters_tunnel(kernel, route);
	return route_wan_port(kernel, route) ||
	       (route_is_offered(route) && !route_port(kernel, route, 0, 0) &&
		!route_enters_tunnel(kernel, route));
}

const struct link *guard_link(struct kernel *kernel, const struct guard *guard)
{
	const struct link *link = tunnel_link(kernel, guard->tunnel);

	return guard->claimed && link->up && link->setup.routing.hold != HOLD_BARE &&
			       (link->has_ipv6 || guard->prefix.addr.family == AF_INET)
		       ? link
		       : NULL;
}

bool guard_is_lent(struct kernel *kernel, const struct guard *guard)
{
	return guard->claimed &&
	       tunnel_link(kernel, guard->tunnel)->setup.routing.hold == HOLD_LENT;
}

static bool post_up_edits(const struct link *link, const struct prefix *prefix)
{
	return link->setup.routing.post_up_edits[prefix->addr.family == AF_INET6];
}

/*
 * wg-quick's IPv6 routes have the default metric. That lets more rivals win, so only a hook that
 * edits routes gets it. Where wg-quick makes no route, ours stands behind one that a hook may add.
 */
uint32_t guard_lent_metric(struct kernel *kernel, const struct guard *guard)
{
	const struct link *link = tunnel_link(kernel, guard->tunnel);
	unsigned int family = guard->prefix.addr.family;
	struct prefix network;

	if (family == AF_INET6 && !post_up_edits(link, &guard->prefix))
		return metric_best(family);
	return (family == AF_INET6 ? METRIC_IPV6_DEFAULT : 0) +
	       prefix_is_in_network(&link->setup, &guard->prefix, &network);
}

/*
 * A tunnel's /0 never yields, since a default route may appear at any time. A removed prefix may be
 * one that any PostUp had routed before the last stop.
 */
bool guard_yields(struct kernel *kernel, const struct guard *guard)
{
	if (guard_is_lent(kernel, guard))
		return guard->prefix.len &&
		       post_up_edits(tunnel_link(kernel, guard->tunnel), &guard->prefix);
	for (unsigned int id = 0; id < TUNNELS_MAX && guard->kind == GUARD_REMOVED; id++) {
		const struct kernel_routing *routing = &tunnel_link(kernel, id)->setup.routing;

		if (routing->hold == HOLD_LENT && routing->has_post_up)
			return true;
	}
	return false;
}

/* Records the current prefix as the one that decides for the longer prefixes inside it. */
static void walk_leave(struct walk *walk)
{
	enum guard_kind kind = walk->guard ? walk->guard->kind : GUARD_NONE;
	struct cover cover = { walk->prefix, walk->guard, walk->best, REACH_EXPOSED };

	if (kind == GUARD_TUNNEL)
		cover.reach = REACH_TUNNEL;
	else if (kind != GUARD_REMOVED && !walk->best)
		return;
	else if (kind != GUARD_REMOVED && !route_is_exposed(walk->kernel, walk->best))
		cover.reach = REACH_SAFE;
	walk->outer[walk->depth++] = cover;
}

static void walk_step_in_all(struct walk *walk)
{
	const struct guard_set *guards = &walk->kernel->guards;
	struct guard *guard = walk->next < guards->count ? &guards->items[walk->next] : NULL;
	const struct prefix *routed = *walk->end ? &(*walk->end)->key.prefix : NULL;

	if (guard && routed && prefix_compare(routed, &guard->prefix) < 0)
		guard = NULL;
	walk->guard = guard;
	walk->next += guard != NULL;
	walk->prefix = guard ? &guard->prefix : routed;
}

static void walk_step_in_scope(struct walk *walk)
{
	const struct prefix_set *prefixes = &walk->scope->prefixes;

	walk->prefix = walk->next < prefixes->count ? &prefixes->items[walk->next++] : NULL;
	walk->guard = walk->prefix ? guard_find(&walk->kernel->guards, walk->prefix) : NULL;
}

bool walk_next(struct walk *walk)
{
	if (walk->prefix)
		walk_leave(walk);
	if (walk->scope->whole)
		walk_step_in_all(walk);
	else
		walk_step_in_scope(walk);
	if (!walk->prefix)
		return false;

	walk->best = NULL;
	for (walk->routes = walk->end;
	     *walk->end && prefix_compare(&(*walk->end)->key.prefix, walk->prefix) == 0;
	     walk->end++) {
		rib_list_prefetch(walk->end);
		if (!walk->best && !rib_route_dead(*walk->end) &&
		    (!walk->guard || route_is_others(walk->kernel, *walk->end)))
			walk->best = *walk->end;
	}
	while (walk->depth && !prefix_holds(walk->outer[walk->depth - 1].prefix, walk->prefix))
		walk->depth--;
	walk->cover = walk->depth ? walk->outer[walk->depth - 1] : (struct cover){ 0 };
	return true;
}

void kernel_list_rivals(struct kernel *kernel,
			void (*visit)(void *context, const struct kernel_rival *rival),
			void *context)
{
	const struct scope all = { .whole = true };
	const struct view view = { &all, rib_list(&kernel->mirror.rib, NULL) };

	for (struct walk walk = walk_start(kernel, &view); view.routes && walk_next(&walk);) {
		const struct guard *own = walk.guard, *guard = walk.cover.guard;
		const struct link *port = walk.best ? route_wan_port(kernel, walk.best) : NULL;

		background_yield();
		if (own && own->kind == GUARD_CONNECTED)
			guard = own;
		else if (walk.cover.reach != REACH_TUNNEL || (own && guard_has_blackhole(own)))
			continue;
		/* A tunnel for everything is meant to leave the uplink's own network out. */
		if (port && !(guard_is_wide(guard) && walk.best->path.protocol == RTPROT_KERNEL))
			visit(context,
			      &(struct kernel_rival){ walk.prefix, &guard->prefix,
						      tunnel_link(kernel, guard->tunnel)->name,
						      port->name });
	}
	free(view.routes);
}
