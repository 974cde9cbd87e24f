/* SPDX-License-Identifier: BSD-3-Clause */
/* Our copy of the kernel's main and local tables. Control thread. */
#include "rib.h"

#include <search.h>
#include <stdlib.h>

/* A route begins with its key, so this compares either. */
static int key_compare(const void *a, const void *b)
{
	const struct route_key *left = a, *right = b;
	int order = prefix_compare(&left->prefix, &right->prefix);

	if (order)
		return order;
	if (left->table != right->table)
		return left->table == RT_TABLE_LOCAL ? -1 : 1;
	if (left->metric != right->metric)
		return left->metric < right->metric ? -1 : 1;
	return (left->owner > right->owner) - (left->owner < right->owner);
}

static struct rib_route **rib_find(const struct rib *rib, const struct route_key *key)
{
	return tfind(key, &rib->tree, key_compare);
}

bool rib_has(const struct rib *rib, const struct route_key *key)
{
	return rib_find(rib, key);
}

/* A hop's flags change without any event about the route, so they do not tell routes apart. */
static bool route_same(const struct rib_route *ours, const struct route_message *route)
{
	if (memcmp(&ours->path, &route->path, sizeof(ours->path)) != 0)
		return false;
	for (size_t i = 0; i < ours->path.hop_count; i++)
		if (memcmp(&ours->hops[i], &route->hops[i], offsetof(struct hop, flags)) != 0)
			return false;
	return true;
}

bool rib_route_dead(const struct rib_route *route)
{
	for (size_t i = 0; i < route->path.hop_count; i++)
		if (!(route->hops[i].flags & RTNH_F_DEAD))
			return false;
	return route->path.hop_count > 0;
}

/* `place` is that of the route with the same key, or NULL if there is none. */
static bool rib_store(struct rib *rib, struct rib_route **place, const struct route_message *route,
		      bool crowded)
{
	size_t hops_size = route->path.hop_count * sizeof(struct hop);
	struct rib_route *stored = malloc(sizeof(*stored) + hops_size);

	rib->failed |= !stored;
	if (!stored)
		return false;
	*stored = (struct rib_route){
		.key = route->key,
		.seen = rib->dump,
		.crowded = crowded,
		.outranked = place && (*place)->outranked && route_same(*place, route),
		.path = route->path,
	};
	memcpy(stored->hops, route->hops, hops_size);
	if (place) {
		free(*place);
		*place = stored;
		return true;
	}
	if (!tsearch(stored, &rib->tree, key_compare)) {
		free(stored);
		rib->failed = true;
		return false;
	}
	rib->count++;
	return true;
}

static void rib_remove(struct rib *rib, struct rib_route *route)
{
	tdelete(route, &rib->tree, key_compare);
	free(route);
	rib->count--;
}

/* In an event, NLM_F_EXCL says that no other route had the key. */
bool rib_apply_new(struct rib *rib, const struct route_message *route, uint16_t message_flags)
{
	struct rib_route **place = rib_find(rib, &route->key);

	if (!place || message_flags & NLM_F_EXCL || route->key.owner ||
	    (message_flags & NLM_F_REPLACE && !(*place)->crowded))
		return rib_store(rib, place, route, false);
	(*place)->crowded = true;
	return false;
}

/* The event for one hop of an IPv6 multipath route differs from the route, and so asks a dump. */
bool rib_apply_delete(struct rib *rib, const struct route_message *route)
{
	struct rib_route **place = rib_find(rib, &route->key);

	if (!place)
		return true;
	if ((*place)->crowded || !route_same(*place, route))
		return false;
	rib_remove(rib, *place);
	return true;
}

/* A dump gives the routes of one key in the order in which the kernel tries them. */
bool rib_apply_dumped(struct rib *rib, const struct route_message *route)
{
	struct rib_route **place = rib_find(rib, &route->key);

	if (!place || (*place)->seen != rib->dump)
		return rib_store(rib, place, route, false);
	if (rib_route_dead(*place))
		return rib_store(rib, place, route, true);
	(*place)->crowded = true;
	return true;
}

struct listing {
	struct rib_route **routes;
	size_t count;
};

static void listing_add(const void *node, VISIT visit, void *context)
{
	struct listing *listing = context;

	if (visit == postorder || visit == leaf) /* tsearch's name for in order */
		listing->routes[listing->count++] = *(struct rib_route *const *)node;
}

struct rib_route **rib_list(const struct rib *rib)
{
	struct listing listing = { .routes = calloc(rib->count + 1, sizeof(struct rib_route *)) };

	if (listing.routes)
		twalk_r(rib->tree, listing_add, &listing);
	return listing.routes;
}

bool rib_sweep(struct rib *rib, unsigned int family, const struct prefix_set *spared)
{
	struct rib_route **routes = rib_list(rib);
	bool complete = true;

	rib->failed |= !routes;
	if (!routes)
		return false;
	for (struct rib_route **route = routes; *route; route++) {
		const struct prefix address = { .addr = (*route)->key.prefix.addr };

		if ((*route)->seen == rib->dump || address.addr.family != family)
			continue;
		if (prefix_set_has(spared, &address))
			complete = false;
		else
			rib_remove(rib, *route);
	}
	free(routes);
	return complete;
}

void rib_clear(struct rib *rib)
{
	tdestroy(rib->tree, free);
	*rib = (struct rib){ 0 };
}
