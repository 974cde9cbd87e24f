/* SPDX-License-Identifier: BSD-3-Clause */
/* Writes our routes into the kernel's main table. Control thread. Failures are logged. */
#pragma once

#include "netlink.h"
#include "prefix_set.h"

/* Marks every route of ours: `ip route show proto 77`. */
#define FIB_PROTOCOL 77

/*
 * A tunnel or port adds its id, so that routes for one prefix never collide. Tunnels come after
 * connected networks (0, or 256 in IPv6), and gateways after any default route that is usual.
 */
#define METRIC_TUNNEL 512
#define METRIC_GATEWAY 1000000
#define METRIC_GUARD UINT32_MAX

struct fib_target {
	const char *name;     /* for messages */
	unsigned int ifindex; /* 0 for a blackhole */
	uint32_t metric;
};

extern const struct fib_target fib_guard;

/* Neither minds work that is already done, nor touches a route that is not ours. */
int fib_add(struct netlink *netlink, const struct fib_target *target,
	    const struct prefix_set *prefixes);
int fib_remove(struct netlink *netlink, const struct fib_target *target,
	       const struct prefix_set *prefixes);

int fib_add_default(struct netlink *netlink, const struct fib_target *target,
		    const struct addr *gateway);

/* Whether a tunnel's prefix enters the kernel's table: /0 and /1 would take the host's traffic. */
static inline bool fib_takes(const struct prefix *prefix)
{
	return prefix->len > 1;
}
