/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * All dealings with the kernel's network stack: our interfaces, their routes and guards, and the
 * mirror that feeds the fast path. Control thread. Failures are logged, with their remedy, and
 * returned as a negative errno.
 */
#pragma once

#include "../loop.h"
#include "moonlane/guards.h"
#include "moonlane/neighbours.h"
#include "moonlane/routes.h"

struct kernel;

/* How the mirror hands over what it learns. */
struct kernel_listener {
	void *context;
	struct neighbours *neighbours;
	/* Takes over a new table. */
	void (*routes_changed)(void *context, struct routes *routes);
	/* A neighbour got a MAC, changed it or lost it. Called once for a batch. */
	void (*neighbours_changed)(void *context);
	/* Frees a block from malloc once no data core can see it any more. */
	void (*retire)(void *context, void *block);
	/* Someone deleted one of our interfaces. */
	void (*interface_lost)(void *context, const char *name);
};

int kernel_open(struct loop *loop, const struct kernel_listener *listener, struct kernel **out);
/* Closes every TAP and TUN that is left, and retires all neighbours. The guards stay. */
void kernel_close(struct kernel *kernel);

/* Makes port `id`'s TAP, with its addresses and gateways. Returns its non-blocking descriptor. */
int kernel_port_add(struct kernel *kernel, unsigned int id, const struct config_port *port,
		    const uint8_t mac[6]);
void kernel_port_carrier(struct kernel *kernel, unsigned int id, bool up);

/* Makes tunnel `id`'s TUN, with a link-local address. Returns its non-blocking descriptor. */
int kernel_tunnel_add(struct kernel *kernel, unsigned int id, const char *name);
/*
 * Brings a tunnel's MTU, addresses and routes to these values, touching only what differs from
 * the last call. `routed` are masked AllowedIPs, or none for `Table = off`; /0 and /1 go to the
 * fast path alone. A guard is set before its route. It is removed by the next kernel_sync or
 * kernel_advance, unless a tunnel needs it by then. A failed call is undone.
 */
int kernel_tunnel_set(struct kernel *kernel, unsigned int id, unsigned int mtu,
		      const struct prefix_list *addresses, const struct prefix_list *routed);
/* Removes the TUN, with its routes and their guards, and closes its descriptor. */
void kernel_tunnel_remove(struct kernel *kernel, unsigned int id);

/* Waits until new addresses work, mirrors all, and calls routes_changed before it returns. */
int kernel_sync(struct kernel *kernel);
/* Call on each turn of the loop. Does what is due, and returns when it next has work. */
uint64_t kernel_advance(struct kernel *kernel, uint64_t now);

/*
 * Says that a neighbour is needed: the kernel is asked to resolve it, or to refresh it if it has
 * gone stale. Cheap to repeat. Neighbours that tx has stamped are refreshed without this.
 */
void kernel_neighbour_use(struct kernel *kernel, unsigned int port, const struct addr *addr);
