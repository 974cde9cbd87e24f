/* SPDX-License-Identifier: BSD-3-Clause */
/* Our copy of the kernel's main and local tables. One thread. */
#pragma once

#include "control/kernel/netlink/prefix_set.h"
#include "control/kernel/netlink/route_message.h"
#include "prefix_map.h"

#define LIST_AHEAD 16

/*
 * The kernel may have several routes with one key. We keep the one that it uses, and leave it to
 * a dump to say which that is after a change.
 */
struct rib_route {
	struct route_key key;
	struct rib_route *next; /* for its prefix, and worse */
	uint32_t ifindex;
	uint16_t seen;	/* the last dump that had it, or after which it came */
	bool crowded;	/* others have its key */
	bool outranked; /* in IPv4: our guard has its metric, and stands in front of it */
	struct route_path path;
	struct hop hops[];
};

struct rib {
	struct prefix_map map; /* to each prefix's best route */
	size_t count;
	uint16_t dump;		   /* counts them */
	struct prefix_set doubted; /* see rib_is_sure */
	bool failed; /* memory was short, and a route is missing; for the owner to clear */
};

void rib_apply_new(struct rib *rib, const struct route_message *route, uint16_t message_flags);
void rib_apply_delete(struct rib *rib, const struct route_message *route);
void rib_apply_dumped(struct rib *rib, const struct route_message *route);
/*
 * False if the events since the last call have left it open which route the kernel uses for some
 * key. A later event can settle what an earlier one has left open.
 */
bool rib_is_sure(struct rib *rib);
/* Removes the route with this key if it is on that link, and has `source` unless that is NULL. */
bool rib_forget(struct rib *rib, const struct route_key *key, unsigned int ifindex,
		const struct addr *source);

/*
 * Removes a family's routes that the last dump did not see, but for those that it may have skipped:
 * all to the addresses in `spared` (sorted, with length 0). Returns false if any such route is
 * left.
 */
bool rib_sweep(struct rib *rib, unsigned int family, const struct prefix_set *spared);

bool rib_has(const struct rib *rib, const struct route_key *key);
/* The best route for exactly this prefix, or NULL. */
struct rib_route *rib_routes(const struct rib *rib, const struct prefix *prefix);
/*
 * The routes for these sorted prefixes, or for NULL all: by prefix, the best first, and then NULL.
 * To be freed. NULL if memory is short.
 */
struct rib_route **rib_list(const struct rib *rib, const struct prefix_set *prefixes);
/* Call for each place in such a list, in order, before its route is read. */
static inline void rib_list_prefetch(struct rib_route *const *place)
{
	if (!place[LIST_AHEAD])
		return;
	__builtin_prefetch(place[LIST_AHEAD]);
	__builtin_prefetch((const char *)place[LIST_AHEAD] + 64);
}

void rib_clear(struct rib *rib);

/* Whether the kernel passes over a route, as all its hops are dead. */
bool rib_route_dead(const struct rib_route *route);
