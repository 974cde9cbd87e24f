/* SPDX-License-Identifier: BSD-3-Clause */
/* Reads the kernel's messages about routes and nexthop objects. Control thread. */
#pragma once

#include "fib.h"

#define HOPS_MAX 128 /* of one route; any more go unused */

struct hop {
	struct addr gateway;
	uint32_t ifindex; /* 0 if only the kernel can take this hop, as when it encapsulates */
	uint32_t weight;
	uint32_t flags; /* RTNH_F_DEAD and RTNH_F_LINKDOWN */
};

struct route_key {
	struct prefix prefix;
	uint32_t table; /* RT_TABLE_LOCAL or RT_TABLE_MAIN */
	uint32_t metric;
};

/* Where a route leads. Its hops are kept beside it. */
struct path {
	struct addr source;
	uint32_t mtu; /* 0 if it has none of its own */
	uint8_t type; /* RTN_ */
	uint8_t protocol;
	uint16_t hop_count;
};

struct route_message {
	struct route_key key;
	struct path path;
	struct hop hops[HOPS_MAX];
};

struct nexthops {
	void *tree;
	bool failed; /* memory was short */
};

/* A netlink_reader for a dump of nexthop objects into a `struct nexthops`. */
void nexthops_note(const struct nlmsghdr *message, void *context);
void nexthops_clear(struct nexthops *nexthops);

/* False for a route that the fast path does not follow. `nexthops` may be NULL. */
bool route_parse(const struct nlmsghdr *message, const struct nexthops *nexthops,
		 struct route_message *route);

static inline bool path_is_guard(const struct route_key *key, const struct path *path)
{
	return path->type == RTN_BLACKHOLE && path->protocol == FIB_PROTOCOL &&
	       key->metric == METRIC_GUARD && key->table == RT_TABLE_MAIN;
}
