/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the files of this folder share. While the background thread works, all of it is that
 * thread's, but for what `struct kernel` lists first.
 */
#pragma once

#include <errno.h>

#include "control/kernel/guard/full_tunnel.h"
#include "control/kernel/guard/guard_file.h"
#include "control/kernel/netlink/repeats.h"
#include "control/kernel/netlink/solicitor.h"
#include "control/kernel/rib/link_uses.h"
#include "control/kernel/rib/rib.h"
#include "control/kernel/rib/route_list.h"
#include "control/kernel/rib/scope.h"
#include "kernel.h"
#include "moonlane/flow/summary.h"
#include "moonlane/util/file_writer.h"
#include "moonlane/util/log.h"

#define IFF_HAS_CARRIER (1 << 16) /* IFF_LOWER_UP, which <net/if.h> lacks */
#define LINK_STATE (IFF_UP | IFF_RUNNING | IFF_HAS_CARRIER)
#define PENDING_MAX 512 /* half of what the host's neighbour table holds by default */

/* What the files say of an interface. */
struct link_setup {
	unsigned int mtu;
	struct prefix_set addresses; /* in their order, as the first of a network is primary */
	struct prefix_set claims; /* a tunnel's networks and AllowedIPs in the main table, sorted */
	struct prefix_set table_claims; /* its AllowedIPs in routing.table instead, sorted */
	struct kernel_routing routing;
};

/* What a port's Gateway and Route keys say. */
struct port_routes {
	struct addr gateways[2];
	uint32_t gateway_metric;
	struct config_route *items;
	size_t count;
};

/* A port's TAP or a tunnel's TUN. */
struct link {
	char name[IFNAMSIZ]; /* empty while the id is free */
	int fd;
	unsigned int ifindex; /* 0 once someone has deleted it */
	unsigned int id;
	bool is_port;
	bool up;
	bool persistent;
	bool sysctl_failed; /* and that has been logged */
	struct link_setup setup;

	/* A port's. */
	enum role role;
	struct port_routes routes, former_routes; /* the second until kernel_port_prune */
	bool lacking;				  /* the kernel has refused something of it */
	const struct link *gateway_deleters[2]; /* the tunnel whose PostUp has deleted that route */
	uint8_t mac[6];
	char interface[IFNAMSIZ]; /* the kernel interface behind it, if any */
	unsigned int guarded;	  /* the index at which that last got its drop */
	bool loose;		  /* its reverse path filter is */

	/* A tunnel's. */
	struct prefix link_local;
	bool has_ipv6;
	bool changed, retired;	   /* by the transaction that is under way */
	struct link_setup former;  /* if `changed` */
	struct link_setup deleted; /* by its hooks; the sets are sorted */
	struct prefix_set added;   /* what they have routed into it in the main table, sorted */
	bool untouched;		   /* we have made it, and given it nothing yet */

	/* As last dumped. */
	unsigned int kernel_mtu;
	struct prefix_set usable[3]; /* addresses, by enum address_rank */
};

enum address_rank {
	RANK_PRIMARY,
	RANK_SECONDARY, /* also temporary or deprecated */
	RANK_LINK_LOCAL,
};

/* What changed while routes were dumped, which may have made the dump skip others. */
struct dump_race {
	bool anything;
	bool ipv6_deleted;
	struct prefix_set ipv4_changed; /* addresses, with length 0 */
};

struct mirror {
	struct subscription events;
	struct rib rib;
	struct nexthops nexthops;
	struct dump_race *race;	 /* while catching up after a dump */
	unsigned int unfollowed; /* see kernel_unfollowed */
	uint32_t changes;	 /* see kernel_routing_changes */
	struct repeats repeats;
	struct link_uses uses;
	bool dump_due, addresses_due;
	unsigned int unswept; /* the families whose last dump may have skipped routes */
};

/* The prefixes that an update looks at, and their routes from rib_list. */
struct view {
	const struct scope *scope;
	struct rib_route **routes;
};

enum update_kind {
	UPDATE_FOLLOW,	    /* writes nothing to the kernel */
	UPDATE_SYNC,	    /* likewise, but waits for new addresses */
	UPDATE_REPAIR,	    /* writes our routes */
	UPDATE_TRANSACTION, /* waits, and writes */
};

struct update {
	struct scope scope;
	bool classifies, writes, other_tables;
	uint32_t changes;	      /* the mirror's count */
	struct routes *routes;	      /* the new table */
	struct prefix_table *changed; /* for routes_changed */
};

struct pending {
	struct addr addr;
	unsigned int port;
	uint64_t until; /* the slot is free from then on */
};

struct resolver {
	struct subscription events;
	struct solicitor solicitor;
	struct pending pending[PENDING_MAX];
	uint32_t dump; /* counts them */
	bool changed;  /* and the listener has yet to hear of it */
	uint64_t next_scan;
};

struct repair {
	uint64_t due;	      /* 0 if none is */
	uint64_t spent_until; /* grows with each repair that another program makes us do */
	uint64_t quiet_until; /* repairs before then belong to one that has been logged */
	bool provoked;	      /* another program has deleted something since the last */
	bool of_all;	      /* not only of the prefixes in `unwritten` */
};

struct exceptions {
	struct services services;
	bool dns[2];
	bool copies_stale;
	uint64_t next_look;
};

struct guard_store {
	struct port_set listeners; /* all since the start, as sshd stops before we do */
	bool stale;		   /* the file must be written anew */
	struct table_set changes;  /* or else these are to be appended */
	size_t appended;
	bool failing;
	uint64_t rest_until;

	struct file_writer writer;
	char *text; /* until the writer takes it */
};

struct route_keys {
	struct route_key *items;
	size_t count, capacity;
	bool failed; /* memory was short, and something is missing */
};

/* What one tunnel gains in the table that its `Table` names, if nothing else changes there. */
struct additions {
	const struct link *link;
	struct prefix_set prefixes;
};

/* Copies, for the questions that the control thread asks at any time. */
struct kernel_shared {
	uint32_t marks[TUNNELS_MAX];
	unsigned int mtus[TUNNELS_MAX];
	uint32_t changes;
	unsigned int unfollowed, uplinks;
	bool damaged;
	struct route_keys removed;
};

struct kernel {
	/* The control thread's alone. So are each link's name, descriptor and index. */
	struct loop *loop, *changes;
	struct kernel_listener listener;
	struct kernel_shared shared;
	struct netlink queries; /* for those that handshakes need, and that take no lock */
	struct netlink link_queries;
	struct resolver resolver;

	const char *instance; /* its RuntimeDir */
	struct netlink netlink;
	struct link links[LINKS_MAX]; /* the ports, then the tunnels */
	struct subscription link_events;
	struct mirror mirror;

	struct guard_set guards;
	struct table_set other_tables;
	struct full_tunnel full_tunnel;
	struct exceptions exceptions;
	struct repair repair;
	struct guard_store store;
	bool removed_listed; /* in `shared` */
	bool configured;     /* a transaction has been committed, so `guards` has all claims */
	bool persistent;
	bool ports_due; /* see kernel_ports_expect */

	struct scope stale;	/* in the fast path's table */
	struct scope unwritten; /* our routes for these may be wrong */
	bool other_tables_due;	/* likewise, in the tables that `Table` names */
	struct additions additions;
	struct update update;
	uint64_t rest_until, trim_at;

	struct routes *published; /* the listener's */
	uint32_t published_changes;
	struct route_list route_list;
	uint32_t routes_in_use; /* of those, when the table was last built whole */
	bool has_dead_lan;
};

static inline int memory_short(const char *purpose)
{
	log_limited(LOG_ERR, "out of memory for %s", purpose);
	return -ENOMEM;
}

/* Whether its addresses and routes are not to be written now. */
static inline bool link_is_held(const struct link *link)
{
	enum kernel_hold hold = link->setup.routing.hold;

	return hold == HOLD_BARE ||
	       (hold == HOLD_LENT && !(link->changed && link->former.routing.hold == HOLD_BARE));
}

/* Whether this run has written the rules of a tunnel for everything. */
static inline bool exceptions_are_written(const struct kernel *kernel)
{
	return kernel->full_tunnel.tables[0] || kernel->full_tunnel.tables[1];
}

static inline struct link *tunnel_link(struct kernel *kernel, unsigned int id)
{
	return &kernel->links[PORTS_MAX + id];
}

/*
 * guards.c: finds the guards that earlier runs left in StateDir and in the kernel, as `settled`
 * kinds. Removes the drops of interfaces that are no ports any more.
 */
int guards_recall(struct netlink *netlink, const struct config *config, struct guard_file *file);

/* link.c. An interface that is adopted has the addresses that we gave it in its setup. */
int link_create(struct kernel *kernel, struct link *link, const char *name);
void link_destroy(struct link *link);
/* Has it outlive the daemon, once the start has succeeded. */
void link_persist(const struct kernel *kernel, struct link *link);
void link_setup_clear(struct link_setup *setup);
/* Whether wg-quick would make no route for it, as it lies inside the `network` of an address. */
bool prefix_is_in_network(const struct link_setup *setup, const struct prefix *prefix,
			  struct prefix *network);
/* Takes out what the link's hooks have deleted, and the claims that would hide their routes. */
void link_setup_subtract(struct link_setup *setup, const struct link *link);
struct link *link_find(struct kernel *kernel, unsigned int ifindex);
/* A tunnel whose PostUp is running, or NULL. */
const struct link *link_lent(struct kernel *kernel);
/* Writes /proc/sys/net/GROUP/LINK/NAME. A failure is only a warning. */
void link_sysctl(struct link *link, const char *group, const char *name, int value);
/* Whether its routes give way while it has no carrier. In IPv4, `all` can force them to. */
void link_yield(struct link *link, bool yields);
/* Gives a port's TAP its device's MAC back, if someone has changed it. */
void link_keep_mac(const struct link *link);
/* `mac` is NULL for a TUN. */
int link_start(struct kernel *kernel, struct link *link, const uint8_t *mac);
/* Ignores the answer. */
void link_query(struct kernel *kernel, const struct link *link);
int link_set_mtu(struct kernel *kernel, const struct link *link, unsigned int mtu);

/* address.c */
int addresses_adopt(struct kernel *kernel, struct link *link);
/* Logs nothing, and does not mind work that is already done. */
int address_change(struct kernel *kernel, const struct link *link, uint16_t type,
		   const struct prefix *address);
/* Adds those of the link's setup, with their networks' routes, and deletes the `former` others. */
int addresses_write(struct kernel *kernel, const struct link *link,
		    const struct prefix_set *former);
/* The link's first configured address on this network, or family 0. */
struct addr address_on(const struct link *link, const struct prefix *network);
/* Whether it is the network of an address, for which the kernel makes a route. */
bool prefix_is_network(const struct link *link, const struct prefix *prefix);

/* port.c and tunnel.c: these add whatever is configured and missing, but for a tunnel's routes. */
int port_restore(struct kernel *kernel, struct link *link);
int tunnel_restore(struct kernel *kernel, struct link *link);
/* Takes a tunnel from its former setup to its present one. */
int tunnel_write(struct kernel *kernel, struct link *link);
/* Sets the ingress drop if the port's kernel interface has been made anew. */
void port_guard(struct kernel *kernel, struct link *link);
/* Whether a port has a Route for it. */
bool ports_route(const struct kernel *kernel, const struct prefix *prefix);
/* For a route that another program has deleted. What PostUp deletes stays so while it is up. */
void port_note_deletion(struct kernel *kernel, const struct route_message *route);
void ports_undo_deletions(struct kernel *kernel, const struct link *tunnel);

/*
 * guard_plan.c. These mark what the links claim: the first among the `unwritten` prefixes, and the
 * second among all, which must have their entries.
 */
int guards_claim(struct kernel *kernel);
void guards_reclaim(struct kernel *kernel);
/* Decides each guard's kind and metric. */
int guards_classify(struct kernel *kernel, const struct view *view, bool release);
/* The kinds are now in force. With `written` the kernel has them too, so the unneeded go. */
void guards_settle(struct kernel *kernel, const struct scope *scope, bool written);
/* For a route, not ours, that some program has deleted or replaced. */
void guards_note_deletion(struct kernel *kernel, const struct route_message *route, bool replaced);

/* Says that `count` prefixes of a table have just been removed. */
void removal_log(const struct prefix *first, uint32_t table, size_t count);

/* other_tables.c: the same steps for the tables that `Table` names. */
int other_tables_claim(struct kernel *kernel);
int other_tables_classify(struct kernel *kernel, bool release);
/* Adds what is missing, and lists those of our routes that are to be deleted afterwards. */
int other_tables_add(struct kernel *kernel, struct route_keys *outdated);
void other_tables_settle(struct kernel *kernel);
/* The same for the additions alone. The first fails if they need the steps above after all. */
bool additions_claim(struct kernel *kernel);
void additions_add(struct kernel *kernel, struct fib_batch *batch);
void additions_settle(struct kernel *kernel);

/* guard_routes.c: brings our routes, blackholes and rules to what has been decided. */
int guards_write(struct kernel *kernel, const struct view *view, bool other_tables);

/* port_change.c: sets the guards that are dormant by these ports' routes, before those may go. */
int dormant_guards_set(struct kernel *kernel, uint32_t ports);

/* guard_store.c. For a guard whose `settled` has changed. */
void store_note(struct kernel *kernel, uint32_t table, const struct guard *guard);
void store_advance(struct kernel *kernel, uint64_t now);

/* exceptions.c. Writes all that a tunnel for everything needs, if there is or was one. */
int exceptions_write(struct kernel *kernel, enum full_tunnel_writing writing);
/* Copies the default routes, if they have changed or `anew` is set. */
int exceptions_copy_routes(struct kernel *kernel, bool anew);
void exceptions_advance(struct kernel *kernel, uint64_t now);

/* repair_timer.c. `provoked` says that another program has deleted something. */
void repair_schedule(struct kernel *kernel, bool provoked);
void repair_schedule_prefix(struct kernel *kernel, const struct prefix *prefix, bool provoked);
/* For a rule or a default route of the host's, which a tunnel for everything must follow. */
void repair_schedule_exceptions(struct kernel *kernel, bool provoked);
/* Counts a repair that another program has caused, which puts off later ones. */
void repair_charge(struct repair *repair, uint64_t now);

/* repair.c */
int guards_restore(struct kernel *kernel);
void repair_run(struct kernel *kernel);
void repair_advance(struct kernel *kernel, uint64_t now);

/* mirror.c */
int mirror_open(struct kernel *kernel);
void mirror_close(struct kernel *kernel);
/* `settled` waits for new addresses. */
int mirror_catch_up(struct kernel *kernel, bool settled);

static inline bool mirror_is_behind(const struct mirror *mirror)
{
	return mirror->dump_due || mirror->addresses_due || mirror->unswept || mirror->events.saved;
}

/* mirror_events.c: reads up to `limit`, and says whether it has now seen every event there was. */
bool mirror_read(struct kernel *kernel, unsigned int limit);
/* For a message about a link. Returns whether that is ours. */
bool mirror_note_link(struct kernel *kernel, const struct nlmsghdr *message);
/* The bit of its family for kernel_unfollowed, or 0. `route` is NULL if it cannot be parsed. */
unsigned int mirror_unfollowed(const struct kernel *kernel, const struct nlmsghdr *message,
			       const struct route_message *route);
/* Every link has the same link-local and multicast routes, and nothing is forwarded by them. */
bool mirror_ignores(struct kernel *kernel, const struct route_message *route);

/* table.c: a view's scope must have the prefixes that the first adds, or be whole if need be. */
void table_scope_add(struct scope *scope);
bool table_needs_rebuild(const struct kernel *kernel);
/* Returns NULL if memory is short. */
struct routes *table_build(struct kernel *kernel, const struct view *view);

/* update.c: prepare, and then commit or discard. update_run does all of that. */
int update_prepare(struct kernel *kernel, enum update_kind kind, bool release);
void update_commit(struct kernel *kernel);
void update_discard(struct kernel *kernel);
int update_run(struct kernel *kernel, enum update_kind kind);
uint64_t update_advance(struct kernel *kernel, uint64_t now);

/* shared.c */
void shared_refresh(struct kernel *kernel);
void shared_list_removed(struct kernel *kernel);

/* resolver.c */
int resolver_open(struct kernel *kernel);
void resolver_close(struct kernel *kernel);
void resolver_sync(struct kernel *kernel);
/* Retires the neighbours of a port, or with PORTS_MAX of all. */
void resolver_forget(struct kernel *kernel, unsigned int port);
