/* SPDX-License-Identifier: BSD-3-Clause */
/* Writes our routes into the kernel's tables. Main or control thread. Failures are logged. */
#pragma once

#include "netlink.h"

/* Marks every route, rule and address of ours: `ip route show proto 77`. */
#define FIB_PROTOCOL 77

/* Gateways come after any default route that is usual. A port adds its position in the file. */
#define METRIC_GATEWAY 1000000
#define METRIC_WORST UINT32_MAX
#define METRIC_YIELDING (METRIC_WORST - 1) /* of a guard that lets PostUp's routes win */

/* To IPv6, 0 means the default of 1,024. */
static inline uint32_t metric_best(unsigned int family)
{
	return family == AF_INET ? 0 : 1;
}

/* Of the route that the kernel makes for the network of an address. */
static inline uint32_t metric_connected(unsigned int family)
{
	return family == AF_INET ? 0 : 256;
}

struct fib_route {
	struct prefix prefix;
	uint32_t table, metric;
	unsigned int ifindex; /* 0 for a blackhole */
	struct addr source;   /* family 0 for any */
	struct addr gateway;  /* family 0 for none */
	bool behind; /* the routes that have its metric already, and not in front of them */
};

/* Changes, which the kernel makes in their order. None is sent once one has failed. */
struct fib_batch {
	struct netlink *netlink;
	size_t count;
	int error;
	struct fib_route routes[NETLINK_BATCH];
	struct request requests[NETLINK_BATCH];
};

/* Both succeed if the work is already done, and touch no route that is not ours. */
void fib_add(struct fib_batch *batch, const struct fib_route *route);
void fib_delete(struct fib_batch *batch, const struct fib_route *route);
/* Sends what is left, and returns the first error. */
int fib_finish(struct fib_batch *batch);

/* These too succeed if the work is already done. */
int fib_add_via(struct netlink *netlink, const char *name, const struct fib_route *route);
/* The route that the kernel makes for the network of an address. */
void fib_add_connected(struct netlink *netlink, unsigned int ifindex, const struct prefix *address);

/* Lists the routes of one protocol in one table. Either may be 0, for all. */
int fib_dump(struct netlink *netlink, uint8_t protocol, uint32_t table, netlink_reader *reader,
	     void *context);
/* Deletes all our routes through an interface, or with 0 those of the whole host. */
int fib_flush(struct netlink *netlink, unsigned int ifindex);
