/* SPDX-License-Identifier: BSD-3-Clause */
/* Keeps copies of a few routes in a table of their own. Main or control thread. */
#pragma once

#include "route_message.h"

#define COPIES_MAX 64

struct route_copies {
	struct original {
		const struct prefix *prefix;
		const struct route_path *path;
		const struct hop *hops;
	} items[COPIES_MAX]; /* of those with one prefix, the best first */
	size_t count;
};

/* Makes TABLE_COPIES hold just these. One that the kernel refuses is logged, and left out. */
int route_copies_write(struct netlink *netlink, const struct route_copies *copies);
int route_copies_remove(struct netlink *netlink);
