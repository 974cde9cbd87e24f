/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * All dealings with the kernel's network stack: our interfaces, their routes and guards, and the
 * mirror that feeds the fast path. Control thread. Failures are logged, with their remedy, and
 * returned as a negative errno.
 *
 * Long work goes to the background thread. Meanwhile only the last part of this file may be used.
 */
#pragma once

#include "moonlane/control/guards.h"
#include "moonlane/state/bypass.h"
#include "moonlane/state/neighbours.h"
#include "moonlane/state/routes.h"
#include "moonlane/util/loop.h"

struct kernel;

/* How the mirror hands over what it learns. */
struct kernel_listener {
	void *context;
	struct neighbours *neighbours;
	struct bypass *bypass;
	/*
	 * Takes over a new table, and keeps it until the next call. `changed` holds the addresses
	 * whose routes may differ, in any of the kernel's tables, or is NULL if anything may.
	 */
	void (*routes_changed)(void *context, struct routes *routes,
			       const struct prefix_table *changed);
	/* A neighbour got a MAC, changed it or lost it. Called once for a batch. */
	void (*neighbours_changed)(void *context);
	/* A neighbour no longer has this MAC. May be NULL. */
	void (*neighbour_lost)(void *context, unsigned int port, uint64_t mac);
	/* Frees a block from malloc once no data core can see it any more. */
	void (*retire)(void *context, void *block);
	/* Someone deleted one of our interfaces. */
	void (*interface_lost)(void *context, const char *name);
};

/*
 * Takes over the guards of an earlier run, and deletes its interfaces that are no longer named.
 * The configuration's directories must stay in place. `changes` must rest during background work.
 */
int kernel_open(struct loop *loop, struct loop *changes, const struct kernel_listener *listener,
		const struct config *config, struct kernel **out);
/* The start has succeeded: from now on interfaces outlive the daemon, and guards are stored. */
int kernel_persist(struct kernel *kernel);
/* Closes every TAP and TUN, and retires all neighbours. The guards stay. */
void kernel_close(struct kernel *kernel);

/* Makes or adopts port `id`'s TAP. Returns its non-blocking descriptor. */
int kernel_port_add(struct kernel *kernel, unsigned int id, const char *name);
/*
 * The first gives it what the file says; `position` is the port's in that file. The second must
 * follow, and takes back what an earlier file said. Both can run as kernel_work.
 */
int kernel_port_set(struct kernel *kernel, const struct config_port *port, unsigned int position,
		    const uint8_t mac[6]);
int kernel_port_prune(struct kernel *kernel, unsigned int id);
/* Whether the kernel still refuses something of that. */
bool kernel_port_lacks(const struct kernel *kernel, unsigned int id);
void kernel_port_remove(struct kernel *kernel, unsigned int id);
/* Gives its kernel interface back to the host, unless a port is still on it. Likewise. */
void kernel_port_release(struct kernel *kernel, const struct config_port *former);
/* Says that the ports will change after the next transaction, whose guards are then no news. */
void kernel_ports_expect(struct kernel *kernel, bool due);
/* Before running ports change to those of `config`. `ports` has a bit for each that does, or goes.
 */
int kernel_ports_begin(struct kernel *kernel, const struct config *config, uint32_t ports);
/* Afterwards: as kernel_prepare and kernel_commit. What has `failed` is tried again. */
int kernel_ports_end(struct kernel *kernel, bool release, bool failed);

/* Makes or adopts tunnel `id`'s TUN. Returns its non-blocking descriptor. */
int kernel_tunnel_add(struct kernel *kernel, unsigned int id, const char *name);
/* Closes its descriptor. A TUN that was retired goes, as does one that was never committed. */
void kernel_tunnel_remove(struct kernel *kernel, unsigned int id);

/* Has the next writing of guards cover the routes that others have made into it, in any table. */
int kernel_tunnel_guard_routes(struct kernel *kernel, unsigned int id);
/* Guards them, and replaces the TUN with a bare one. `*tun` is its descriptor, or negative. */
int kernel_tunnel_reset(struct kernel *kernel, unsigned int id, int *tun);
/* Ends HOLD_LENT. The addresses and routes that are missing now stay deleted, until HOLD_BARE. */
int kernel_tunnel_settle(struct kernel *kernel, unsigned int id);

/*
 * A transaction: set or retire each tunnel at most once, prepare, and then commit; or abort after
 * any step. The fast path sees nothing of it before the commit, which cannot fail. The steps
 * before kernel_prepare, and kernel_tunnel_guard_routes, can run as kernel_work.
 */

/* As background_run. */
int kernel_work(struct kernel *kernel, int (*work)(void *argument), void *argument);

/* How far a tunnel's hooks have come. Its guards stand throughout. */
enum kernel_hold {
	HOLD_NONE,
	HOLD_BARE, /* before PreUp has ended, it gets no addresses and no routes */
	HOLD_LENT, /* to PostUp: they are written once, and not restored */
};

/* What Table and FwMark say. All zero is `Table = auto`, without a mark. */
struct kernel_routing {
	uint32_t table;	 /* for the AllowedIPs, if it is not the main one */
	bool plain;	 /* a /0 or /1 is a route like any other, and gets no rules */
	bool table_main; /* a /0 is in the main table, even if it gets them */
	bool has_post_up;
	bool post_up_edits[2]; /* it is seen to add, change or delete IPv4 and IPv6 routes */
	uint32_t full_table;   /* for any other /0; 0 for any */
	uint32_t fwmark;
	enum kernel_hold hold;
};

/* `routed` are masked AllowedIPs, or none for `Table = off`. */
int kernel_tunnel_set(struct kernel *kernel, unsigned int id, unsigned int mtu,
		      const struct prefix_list *addresses, const struct prefix_list *routed,
		      struct kernel_routing routing);
/* Instead, for a tunnel in HOLD_NONE: changes `routed` alone, and none of its /0 or /1. */
int kernel_tunnel_route(struct kernel *kernel, unsigned int id, const struct prefix_list *added,
			const struct prefix_list *removed);
void kernel_tunnel_retire(struct kernel *kernel, unsigned int id);
/* Writes routes, rules and guards. With `release`, prefixes that are in no tunnel lose theirs. */
int kernel_prepare(struct kernel *kernel, bool release);
/* Calls routes_changed. */
void kernel_commit(struct kernel *kernel);
void kernel_abort(struct kernel *kernel);
/* Waits until StateDir has the guards as they are now. A failure is only a warning. */
void kernel_store(struct kernel *kernel);

/* Waits until new addresses work, mirrors all, and calls routes_changed before it returns. */
int kernel_sync(struct kernel *kernel);
/* Call on each turn of `changes`. Does what is due, and returns when it next has work. */
uint64_t kernel_advance(struct kernel *kernel, uint64_t now);

/* Lets the host's DNS queries go round a tunnel for everything, in IPv4 and in IPv6. */
void kernel_bypass_dns(struct kernel *kernel, const bool wanted[2]);
/* The first of our interfaces that someone has set down, or NULL. */
const char *kernel_link_down(const struct kernel *kernel);

/* A route that takes part of a tunnel's prefix to a wan port. */
struct kernel_rival {
	const struct prefix *route, *claimed;
	const char *tunnel, *port;
};

void kernel_list_rivals(struct kernel *kernel,
			void (*visit)(void *context, const struct kernel_rival *rival),
			void *context);

/* All that follows may be used at any time. */

void kernel_port_carrier(struct kernel *kernel, unsigned int id, bool up);
/* Call on each turn of `loop`. Returns when it next has work. */
uint64_t kernel_neighbours_advance(struct kernel *kernel, uint64_t now);

/*
 * Says that a neighbour is needed: the kernel is asked to resolve it, or to refresh it if it has
 * gone stale. Cheap to repeat. Neighbours that tx has stamped are refreshed without this.
 */
void kernel_neighbour_use(struct kernel *kernel, unsigned int port, const struct addr *addr);

/* A UDP datagram that the host is to send. */
struct kernel_flow {
	struct endpoint source; /* its address may have family 0 */
	struct endpoint destination;
	uint32_t zone, mark;
};

struct kernel_route {
	/* ROUTE_PORT, ROUTE_TUNNEL, ROUTE_KERNEL or ROUTE_NONE; with `ifindex`, and any `mtu`. */
	struct route hop;
	bool by_main_default;
};

/* Follows the policy rules too, which the mirror does not. */
struct kernel_route kernel_route_query(struct kernel *kernel, const struct kernel_flow *flow);
/* 0 if there is no such interface. */
unsigned int kernel_mtu(const struct kernel *kernel, unsigned int ifindex);
/*
 * Counts the changes that no prefix describes: those of links, addresses and their settings.
 * Others' links without routes, and their link-local addresses, do not count.
 */
uint32_t kernel_routing_changes(const struct kernel *kernel);
/*
 * The families, by family_bit(), with a route that needs no policy rule to apply, and that the
 * mirror cannot follow: one by source or TOS, one in `default`, or another's in a /0's table.
 */
unsigned int kernel_unfollowed(const struct kernel *kernel);
/* How many live default routes lead elsewhere than into a tunnel. */
unsigned int kernel_uplinks(const struct kernel *kernel);

/* Tells the listener now of any interface that has been lost. */
void kernel_links_follow(struct kernel *kernel);

/* The mark of its encrypted packets: its FwMark, or else the one that goes round its /0, or 0. */
uint32_t kernel_fwmark(const struct kernel *kernel, unsigned int id);
/* The name and index of interface `number`: the ports, and from PORTS_MAX the tunnels; or NULL. */
const char *kernel_link(const struct kernel *kernel, unsigned int number, unsigned int *ifindex);
/* The MTU of a tunnel's TUN, which `ip link` can change, within the limits of the MTU key. */
unsigned int kernel_tunnel_mtu(const struct kernel *kernel, unsigned int id);
/* Whether something that the files describe is missing, and cannot be restored. */
bool kernel_is_damaged(const struct kernel *kernel);

/*
 * Names each prefix that is in no tunnel any more, and is held back by its guard: "10.2.0.0/16", or
 * "10.2.0.0/16 table 7".
 */
void kernel_list_removed(const struct kernel *kernel,
			 void (*visit)(void *context, const char *guard), void *context);
