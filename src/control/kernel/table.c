/* SPDX-License-Identifier: BSD-3-Clause */
/* Builds the fast path's routing table from our copy of the kernel's. Control thread. */
#include <stdlib.h>

#include "translate.h"

#define V4(length, ...)                                                 \
	{                                                               \
		{ .bytes = { __VA_ARGS__ }, .family = AF_INET }, length \
	}
#define V6(length, ...)                                                  \
	{                                                                \
		{ .bytes = { __VA_ARGS__ }, .family = AF_INET6 }, length \
	}

/* What the table holds besides the kernel's routes, in the order of prefix_compare. */
static const struct fixed {
	struct prefix prefix;
	enum route_kind kind; /* ROUTE_TUNNEL for a half that a tunnel's /0 or /1 may claim */
	bool yields;	      /* to the kernel's routes for it and inside it */
} fixed[] = {
	{ V4(1, 0), ROUTE_TUNNEL, true },
	{ V4(8, 0), ROUTE_MARTIAN, false },
	{ V4(8, 127), ROUTE_MARTIAN, false },
	{ V4(1, 128), ROUTE_TUNNEL, true },
	{ V4(16, 169, 254), ROUTE_LINK, true },
	{ V4(4, 224), ROUTE_LINK, false },
	{ V4(32, 255, 255, 255, 255), ROUTE_LINK, false },
	{ V6(1, 0), ROUTE_TUNNEL, true },
	{ V6(128, 0), ROUTE_MARTIAN, false },
	{ V6(128, [15] = 1), ROUTE_MARTIAN, false },
	{ V6(96, [10] = 0xff, 0xff), ROUTE_MARTIAN, false },
	{ V6(1, 0x80), ROUTE_TUNNEL, true },
	{ V6(10, 0xfe, 0x80), ROUTE_LINK, false },
	{ V6(8, 0xff), ROUTE_LINK, false },
};

struct entries {
	struct prefix_entry *items;
	size_t count;
};

/* Prefixes pass through it in order, so only the last of a kind can hold the next. */
struct builder {
	struct kernel *kernel;
	struct route_list list;
	struct entries forward, outer;
	size_t from_kernel;
	size_t next_fixed;
	const struct fixed *closed; /* the last fixed prefix that does not yield */
	const struct prefix *local; /* the last outermost prefix of the local table */
};

static bool prefix_holds(const struct prefix *outer, const struct prefix *inner)
{
	return outer->addr.family == inner->addr.family && outer->len <= inner->len &&
	       prefix_contains(outer, &inner->addr);
}

static void entry_add(struct builder *builder, struct entries *entries, const struct prefix *prefix,
		      const struct route *route)
{
	entries->items[entries->count++] =
		(struct prefix_entry){ *prefix, route_list_add(&builder->list, route, 1) };
}

static const struct link *tunnel_routing(const struct kernel *kernel, const struct prefix *prefix)
{
	for (size_t i = PORTS_MAX; i < LINKS_MAX; i++)
		if (prefix_set_has(&kernel->links[i].routed, prefix))
			return &kernel->links[i];
	return NULL;
}

/* As halves, tunnels beat the kernel's default route and lose to all its others. */
static void half_add(struct builder *builder, const struct prefix *half)
{
	const struct prefix whole = { .addr.family = half->addr.family };
	const struct link *link = tunnel_routing(builder->kernel, half);
	struct route route = { .kind = ROUTE_TUNNEL, .flags = ROUTE_DEFAULT };

	if (!link)
		link = tunnel_routing(builder->kernel, &whole);
	if (!link)
		return;
	route.link = (uint16_t)link->id;
	entry_add(builder, &builder->forward, half, &route);
}

/* Adds the fixed prefixes up to one that the kernel has a route for, or all if that is NULL. */
static void fixed_add(struct builder *builder, const struct prefix *until)
{
	for (; builder->next_fixed < ARRAY_SIZE(fixed); builder->next_fixed++) {
		const struct fixed *next = &fixed[builder->next_fixed];
		int order = until ? prefix_compare(&next->prefix, until) : -1;

		if (order > 0)
			return;
		if (order == 0 && next->yields)
			continue;
		if (!next->yields)
			builder->closed = next;
		if (next->kind == ROUTE_TUNNEL)
			half_add(builder, &next->prefix);
		else
			entry_add(builder, &builder->forward, &next->prefix,
				  &(struct route){ .kind = next->kind });
	}
}

/* The tunnel whose route this is, or whose route may hide behind this one under the same key. */
static const struct link *tunnel_of(const struct kernel *kernel, const struct rib_route *route)
{
	uint32_t id = route->key.metric - METRIC_TUNNEL;

	if (id >= TUNNELS_MAX || !(route->crowded || route->path.protocol == FIB_PROTOCOL))
		return NULL;
	return &kernel->links[PORTS_MAX + id];
}

/* `routes` are all those for the winner's prefix. */
static void losers_warn(const struct builder *builder, const struct route *winner,
			struct rib_route **routes, struct rib_route **end)
{
	for (; routes < end && winner->kind != ROUTE_LOCAL; routes++) {
		struct rib_route *route = *routes;
		const struct link *link = route->warned ? NULL : tunnel_of(builder->kernel, route);

		if (!link || (winner->kind == ROUTE_TUNNEL && winner->link == link->id) ||
		    !prefix_set_has(&link->routed, &route->key.prefix))
			continue;
		route->warned = true;
		log_limited(LOG_WARNING,
			    "%s: %s does not enter this tunnel, as another route for it comes "
			    "first; remove that route, or take the prefix out of AllowedIPs",
			    link->name, prefix_text(&route->key.prefix).text);
	}
}

/* Of the routes inside a closed prefix, only the host's IPv6 link-local addresses count. */
static bool route_shut_out(const struct builder *builder, const struct rib_route *route)
{
	const struct fixed *closed = builder->closed;

	if (!closed || !prefix_holds(&closed->prefix, &route->key.prefix))
		return false;
	return route->path.type != RTN_LOCAL || closed->kind != ROUTE_LINK ||
	       closed->prefix.addr.bytes[0] != 0xfe || closed->prefix.len == route->key.prefix.len;
}

static void forward_add(struct builder *builder, struct rib_route **best, struct rib_route **end)
{
	const struct route_key *key = &(*best)->key;
	bool under_local = builder->local && prefix_holds(builder->local, &key->prefix);
	struct route route;

	if (key->table != RT_TABLE_LOCAL && under_local)
		return;
	if (key->table == RT_TABLE_LOCAL && !under_local)
		builder->local = &key->prefix;
	route = route_translate(builder->kernel, &builder->list, *best, false);
	entry_add(builder, &builder->forward, &key->prefix, &route);
	builder->from_kernel++;
	losers_warn(builder, &route, best, end);
}

static void outer_add(struct builder *builder, struct rib_route **routes, struct rib_route **end)
{
	for (; routes < end; routes++) {
		struct route route =
			route_translate(builder->kernel, &builder->list, *routes, true);

		if (route.kind != ROUTE_NONE) {
			entry_add(builder, &builder->outer, &(*routes)->key.prefix, &route);
			return;
		}
	}
}

static void routes_add(struct builder *builder, struct rib_route **routes)
{
	while (*routes) {
		struct rib_route **best = routes;

		while (*routes && prefix_compare(&(*routes)->key.prefix, &(*best)->key.prefix) == 0)
			routes++;
		while (best < routes && rib_route_dead(*best))
			best++;
		if (best == routes)
			continue;
		fixed_add(builder, &(*best)->key.prefix);
		if (route_shut_out(builder, *best))
			continue;
		forward_add(builder, best, routes);
		outer_add(builder, best, routes);
	}
	fixed_add(builder, NULL);
}

static bool addresses_copy(const struct kernel *kernel, struct routes *routes)
{
	bool failed = false;

	for (const struct link *link = kernel->links; link < kernel->links + LINKS_MAX; link++) {
		struct prefix_list *lists =
			link->is_port ? routes->port_addresses : routes->tunnel_addresses;
		struct prefix_set all = { 0 };

		for (size_t rank = 0; rank < ARRAY_SIZE(link->usable); rank++) {
			for (size_t i = 0; i < link->usable[rank].count; i++)
				prefix_set_add(&all, &link->usable[rank].items[i]);
			failed |= link->usable[rank].failed;
		}
		failed |= all.failed;
		lists[link->id] = (struct prefix_list){ all.items, all.count };
	}
	return !failed;
}

struct routes *table_build(struct kernel *kernel)
{
	size_t capacity = kernel->mirror.rib.count + ARRAY_SIZE(fixed);
	struct rib_route **listed = rib_list(&kernel->mirror.rib);
	struct routes *routes = calloc(1, sizeof(*routes));
	struct builder builder = {
		.kernel = kernel,
		.forward.items = calloc(capacity, sizeof(struct prefix_entry)),
		.outer.items = calloc(capacity, sizeof(struct prefix_entry)),
	};

	if (listed && routes && builder.forward.items && builder.outer.items) {
		route_list_add(&builder.list, &(struct route){ .kind = ROUTE_NONE }, 1);
		routes_add(&builder, listed);
		routes->list = route_list_finish(&builder.list);
		routes->forward = prefix_table_build(builder.forward.items, builder.forward.count);
		routes->outer = prefix_table_build(builder.outer.items, builder.outer.count);
		routes->route_count = builder.from_kernel;
	}
	free(listed);
	free(builder.forward.items);
	free(builder.outer.items);
	if (routes && routes->list && routes->forward && routes->outer &&
	    addresses_copy(kernel, routes))
		return routes;
	routes_free(routes);
	return NULL;
}
