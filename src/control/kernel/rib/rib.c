/* SPDX-License-Identifier: BSD-3-Clause */
/* Our copy of the kernel's main and local tables. One thread. */
#include "rib.h"

#include <stdlib.h>

#include "moonlane/util/background.h"

/* For two of one prefix. */
static int key_compare(const struct route_key *left, const struct route_key *right)
{
	if (left->table != right->table)
		return left->table == RT_TABLE_LOCAL ? -1 : 1;
	if (left->metric != right->metric)
		return left->metric < right->metric ? -1 : 1;
	if (left->owner != right->owner)
		return left->owner < right->owner ? -1 : 1;
	return (left->link > right->link) - (left->link < right->link);
}

struct rib_route *rib_routes(const struct rib *rib, const struct prefix *prefix)
{
	void **best = prefix_map_find(&rib->map, prefix);

	return best ? *best : NULL;
}

/* Where a route with some key is, or belongs. */
struct place {
	struct rib_route **link; /* NULL if the prefix has no routes */
	struct rib_route *route; /* NULL if none has the key */
	bool first;
};

static struct place rib_find(const struct rib *rib, const struct route_key *key)
{
	struct place place = { (struct rib_route **)prefix_map_find(&rib->map, &key->prefix), NULL,
			       true };

	for (; place.link && *place.link; place.link = &(*place.link)->next, place.first = false) {
		int order = key_compare(&(*place.link)->key, key);

		place.route = order ? NULL : *place.link;
		if (order >= 0)
			break;
	}
	return place;
}

bool rib_has(const struct rib *rib, const struct route_key *key)
{
	return rib_find(rib, key).route;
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

/* Returns NULL if memory is short. */
static struct rib_route *rib_store(struct rib *rib, struct place place,
				   const struct route_message *route, bool crowded)
{
	size_t hops_size = route->path.hop_count * sizeof(struct hop);
	struct rib_route *stored = malloc(sizeof(*stored) + hops_size), *old = place.route;

	rib->failed |= !stored;
	if (!stored)
		return NULL;
	*stored = (struct rib_route){
		.key = route->key,
		.ifindex = route->ifindex,
		.seen = rib->dump,
		.crowded = crowded,
		.path = route->path,
	};
	memcpy(stored->hops, route->hops, hops_size);
	if (place.link) {
		stored->next = old ? old->next : *place.link;
		*place.link = stored;
		free(old);
	} else if (!prefix_map_add(&rib->map, &stored->key.prefix, stored)) {
		free(stored);
		rib->failed = true;
		return NULL;
	}
	rib->count += !old;
	return stored;
}

/* Our blackhole with the route's table and metric, or NULL. Its key sorts last among those. */
static const struct rib_route *guard_beside(const struct rib_route *route)
{
	for (const struct rib_route *next = route->next; next; next = next->next)
		if (next->key.owner == OWNER_GUARD && next->key.table == route->key.table &&
		    next->key.metric == route->key.metric)
			return next;
	return NULL;
}

/* IPv4 puts a new route ahead of those with its metric, unless it is appended. */
static void order_note(struct rib *rib, struct rib_route *added, bool appended)
{
	if (added->key.owner != OWNER_GUARD) {
		added->outranked = appended && guard_beside(added);
		return;
	}
	for (struct rib_route *route = rib_routes(rib, &added->key.prefix); route != added;
	     route = route->next)
		if (guard_beside(route) == added)
			route->outranked = !appended;
}

static void rib_remove(struct rib *rib, struct place place)
{
	if (!place.route)
		return;
	if (place.first && !place.route->next)
		prefix_map_remove(&rib->map, &place.route->key.prefix);
	else
		*place.link = place.route->next;
	free(place.route);
	rib->count--;
}

static bool hops_have(const struct hop *hops, size_t count, const struct hop *hop)
{
	for (size_t i = 0; i < count; i++)
		if (memcmp(&hops[i], hop, offsetof(struct hop, weight)) == 0)
			return true;
	return false;
}

/* How many of our hops the event names too, if they can be those of one IPv6 multipath route. */
static size_t siblings_count(const struct rib_route *ours, const struct route_message *route)
{
	size_t count = 0;

	if (ours->crowded || ours->key.prefix.addr.family != AF_INET6 ||
	    memcmp(&ours->path, &route->path, offsetof(struct route_path, hop_count)) != 0)
		return 0;
	for (size_t i = 0; i < ours->path.hop_count; i++)
		count += hops_have(route->hops, route->path.hop_count, &ours->hops[i]);
	return count;
}

/* The event for a further hop of an IPv6 route names all, the new one first. A dump has it last. */
static void siblings_append(struct rib *rib, struct place place, const struct route_message *route)
{
	const struct rib_route *ours = place.route;
	struct route_message merged = *route;
	size_t count = ours->path.hop_count;

	memcpy(merged.hops, ours->hops, count * sizeof(struct hop));
	for (size_t i = 0; i < route->path.hop_count; i++) {
		size_t at = 0;

		while (at < count && !hops_have(&merged.hops[at], 1, &route->hops[i]))
			at++;
		if (at < route->path.hop_count)
			merged.hops[at] = route->hops[i];
		count += at == count && at < route->path.hop_count;
	}
	rib_store(rib, place, &merged, false);
}

/*
 * IPv6 refuses a second route with the same key and hops, so this one can only be ours again. A
 * dump repeats routes if others are added meanwhile, and the events from its time repeat it too.
 */
static bool route_repeats(const struct rib_route *ours, const struct route_message *route)
{
	if (route->key.prefix.addr.family != AF_INET6 || ours->ifindex != route->ifindex)
		return false;
	for (size_t i = 0; i < route->path.hop_count; i++)
		if (!route->hops[i].ifindex) /* we do not see all that tells such hops apart */
			return false;
	return route->path.hop_count && route_same(ours, route);
}

static void route_doubt(struct rib *rib, struct rib_route *route)
{
	route->crowded = true;
	prefix_set_add(&rib->doubted, &route->key.prefix);
}

/* In an event, NLM_F_EXCL says that no other route had the key. */
void rib_apply_new(struct rib *rib, const struct route_message *route, uint16_t message_flags)
{
	struct place place = rib_find(rib, &route->key);
	struct rib_route *ours = place.route;

	if (!ours || message_flags & NLM_F_EXCL || route->key.owner ||
	    (!ours->crowded && (message_flags & NLM_F_REPLACE || route_repeats(ours, route)))) {
		ours = rib_store(rib, place, route, false);
		if (ours)
			order_note(rib, ours, message_flags & NLM_F_APPEND);
	} else if (ours->path.hop_count && route->path.hop_count > ours->path.hop_count &&
		   siblings_count(ours, route) == ours->path.hop_count) {
		siblings_append(rib, place, route);
	} else {
		route_doubt(rib, ours);
	}
}

/* The event for some hops of an IPv6 route names only those. */
void rib_apply_delete(struct rib *rib, const struct route_message *route)
{
	struct place place = rib_find(rib, &route->key);
	struct rib_route *ours = place.route;
	uint16_t kept = 0;

	if (!ours)
		return;
	if (ours->crowded ||
	    !(route_same(ours, route) ||
	      (route->path.hop_count && siblings_count(ours, route) == route->path.hop_count))) {
		route_doubt(rib, ours);
		return;
	}
	for (size_t i = 0; i < ours->path.hop_count; i++)
		if (!hops_have(route->hops, route->path.hop_count, &ours->hops[i]))
			ours->hops[kept++] = ours->hops[i];
	ours->path.hop_count = kept;
	if (!kept)
		rib_remove(rib, place);
}

/* A dump gives the routes of one key in the order in which the kernel tries them. */
void rib_apply_dumped(struct rib *rib, const struct route_message *route)
{
	struct place place = rib_find(rib, &route->key);
	struct rib_route *stored = NULL;
	const struct rib_route *guard;

	if (!place.route || place.route->seen != rib->dump)
		stored = rib_store(rib, place, route, false);
	else if (route_repeats(place.route, route))
		return;
	else if (rib_route_dead(place.route))
		stored = rib_store(rib, place, route, true);
	else
		place.route->crowded = true;
	guard = stored ? guard_beside(stored) : NULL;
	if (guard && guard->seen == rib->dump)
		stored->outranked = true;
}

bool rib_is_sure(struct rib *rib)
{
	bool sure = !rib->doubted.failed;

	for (size_t i = 0; i < rib->doubted.count; i++)
		for (const struct rib_route *route = rib_routes(rib, &rib->doubted.items[i]); route;
		     route = route->next)
			sure &= !route->crowded;
	prefix_set_clear(&rib->doubted);
	return sure;
}

bool rib_forget(struct rib *rib, const struct route_key *key, unsigned int ifindex,
		const struct addr *source)
{
	struct place place = rib_find(rib, key);
	const struct rib_route *ours = place.route;

	if (ours && ours->crowded)
		return false;
	if (ours && ours->ifindex == ifindex && (!source || addr_equal(source, &ours->path.source)))
		rib_remove(rib, place);
	return true;
}

struct listing {
	struct rib_route **routes; /* NULL while they are only counted */
	size_t count;
};

static void listing_add(struct listing *listing, struct rib_route *route)
{
	for (; route; route = route->next, listing->count++)
		if (listing->routes)
			listing->routes[listing->count] = route;
}

static void listing_fill_all(struct listing *listing, const struct prefix_map *map)
{
	for (size_t at = 0; at < map->count; at++) {
		const struct map_leaf *leaf = &map->leaves[at];

		for (size_t i = 0; i < leaf->count; i++)
			__builtin_prefetch(&((struct rib_route *)leaf->entries[i].value)->next);
		for (size_t i = 0; i < leaf->count; i++)
			listing_add(listing, leaf->entries[i].value);
		background_yield();
	}
}

static void listing_fill(struct listing *listing, const struct rib *rib,
			 const struct prefix_set *prefixes)
{
	for (size_t i = 0; i < prefixes->count; i++)
		listing_add(listing, rib_routes(rib, &prefixes->items[i]));
}

struct rib_route **rib_list(const struct rib *rib, const struct prefix_set *prefixes)
{
	struct listing listing = { .count = prefixes ? 0 : rib->count };

	if (prefixes)
		listing_fill(&listing, rib, prefixes);
	listing = (struct listing){
		calloc(listing.count + 1 + LIST_AHEAD, sizeof(struct rib_route *)), 0
	};
	if (listing.routes && prefixes)
		listing_fill(&listing, rib, prefixes);
	else if (listing.routes)
		listing_fill_all(&listing, &rib->map);
	return listing.routes;
}

bool rib_sweep(struct rib *rib, unsigned int family, const struct prefix_set *spared)
{
	struct rib_route **routes = rib_list(rib, NULL);
	bool complete = true;

	rib->failed |= !routes;
	if (!routes)
		return false;
	for (struct rib_route **route = routes; *route; route++) {
		const struct prefix address = { .addr = (*route)->key.prefix.addr };

		rib_list_prefetch(route);
		if ((*route)->seen == rib->dump || address.addr.family != family)
			continue;
		if (prefix_set_has(spared, &address))
			complete = false;
		else
			rib_remove(rib, rib_find(rib, &(*route)->key));
	}
	free(routes);
	return complete;
}

void rib_clear(struct rib *rib)
{
	for (size_t at = 0; at < rib->map.count; at++) {
		const struct map_leaf *leaf = &rib->map.leaves[at];

		for (size_t i = 0; i < leaf->count; i++)
			for (struct rib_route *route = leaf->entries[i].value, *next; route;
			     route = next) {
				next = route->next;
				free(route);
			}
	}
	prefix_map_clear(&rib->map);
	*rib = (struct rib){ 0 };
}
