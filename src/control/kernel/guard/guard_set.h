/* SPDX-License-Identifier: BSD-3-Clause */
/* The prefixes that belong to a tunnel or once did, and how each is guarded. One thread. */
#pragma once

#include "control/kernel/netlink/fib.h"
#include "control/kernel/netlink/prefix_set.h"

enum guard_kind {
	GUARD_NONE,
	GUARD_TUNNEL,	 /* a tunnel claims it: our route comes first, and its blackhole next */
	GUARD_CONNECTED, /* likewise, but both come behind the connected network that has the prefix
			  */
	GUARD_ROUTE,	 /* the operator routes it into a tunnel: a blackhole behind that route */
	GUARD_REMOVED,	 /* in no tunnel any more, and would leave in clear: a blackhole */
	GUARD_DORMANT,	 /* in no tunnel any more, but has a safe route: no blackhole for now */
	GUARD_KINDS,
};

struct guard {
	struct prefix prefix;
	uint32_t metric; /* of its blackhole */
	uint16_t tunnel; /* the one that claims it */
	bool claimed;	 /* by AllowedIPs, or as the network of a tunnel's Address */
	bool plain;	 /* if claimed: even as a /0 or /1, it gets no rules */
	bool table_main; /* if claimed: its tunnel says `Table = main` */
	bool lan;	 /* the network of a lan port's Address, which no opened packet may miss */
	uint8_t by_port; /* if it is dormant by a route through a port: that one's id plus 1 */
	bool untold;	 /* the log has yet to hear of its kind */
	bool behind_route; /* removed from another table, where the operator routes it into a tunnel
			    */
	bool unneeded;
	uint8_t kind;
	uint8_t settled; /* the kind before the change that is under way */
};

/* Sorted by prefix. */
struct guard_set {
	struct guard *items;
	size_t count, capacity;
};

struct guard *guard_find(const struct guard_set *set, const struct prefix *prefix);
/* The index of the first that is not before this prefix. */
size_t guard_seek(const struct guard_set *set, const struct prefix *prefix);
/* Gives each of the sorted prefixes an entry. False if memory is short, now or for `prefixes`. */
bool guard_set_include(struct guard_set *set, const struct prefix_set *prefixes);
/* Leaves it to the caller to sort them. False if memory is short. */
bool guard_set_append(struct guard_set *set, const struct guard *guard);
void guard_set_clear(struct guard_set *set);

/* Adds the networks of these addresses, but for single hosts, /0 and /1. */
void networks_collect(const struct prefix *addresses, size_t count, struct prefix_set *networks);

/* The metric for a blackhole of this kind, while the other routes for its prefix are unknown. */
uint32_t guard_metric(enum guard_kind kind, unsigned int family);

static inline bool guard_has_blackhole(const struct guard *guard)
{
	return guard->kind != GUARD_NONE && guard->kind != GUARD_DORMANT;
}

/* Whether its blackhole, and any route, stand in a table of their own: see full_tunnel.c. */
static inline bool guard_is_wide(const struct guard *guard)
{
	return guard && prefix_is_wide(&guard->prefix) && !(guard->claimed && guard->plain) &&
	       (guard->kind == GUARD_TUNNEL || guard->kind == GUARD_REMOVED);
}

/* Whether it stands in that table alone, as a /0 with `Table = auto` does under wg-quick. */
static inline bool guard_is_apart(const struct guard *guard)
{
	return guard_is_wide(guard) && !guard->prefix.len && !(guard->claimed && guard->table_main);
}

/* Whether it is wide, and wg-quick would have it in the main table. */
static inline bool guard_is_shared(const struct guard *guard)
{
	return guard_is_wide(guard) && !guard_is_apart(guard);
}

/* Whether it is a /0 that stands apart, and a tunnel has it now. */
static inline bool guard_is_default(const struct guard *guard)
{
	return guard_is_apart(guard) && guard->claimed;
}
