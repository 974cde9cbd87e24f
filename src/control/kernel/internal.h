/* SPDX-License-Identifier: BSD-3-Clause */
/* What the files of this folder share. Control thread. */
#pragma once

#include <errno.h>

#include "kernel.h"
#include "moonlane/log.h"
#include "rib.h"

#define LINKS_MAX (PORTS_MAX + TUNNELS_MAX)
#define PENDING_MAX 512 /* half of what the host's neighbour table holds by default */

/* A port's TAP or a tunnel's TUN. */
struct link {
	char name[IFNAMSIZ]; /* empty while the id is free */
	int fd;
	unsigned int ifindex; /* 0 once someone has deleted it */
	unsigned int id;
	bool is_port;
	bool was_down; /* and so has lost its routes and its IPv6 addresses */

	/* As configured. */
	unsigned int mtu;
	struct prefix_set addresses; /* in their order, as the first of a network is primary */
	struct addr gateways[2];
	uint8_t mac[6]; /* a port's */

	/* A port's: the kernel interface behind it, if any, and which one of that name is guarded.
	 */
	char interface[IFNAMSIZ];
	unsigned int guarded;

	/* A tunnel's; the sets are sorted. */
	struct prefix_set routed; /* /0 and /1 too */
	struct prefix_set guards;
	struct prefix link_local;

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
	struct dump_race *race; /* while catching up after a dump */
	bool dump_due;
	bool build_due;
	uint64_t rest_until;
};

struct pending {
	struct addr addr;
	unsigned int port;
	uint64_t until; /* the slot is free from then on */
};

struct resolver {
	struct subscription events;
	struct pending pending[PENDING_MAX];
	uint32_t dump; /* counts them */
	bool changed;  /* and the listener has yet to hear of it */
	uint64_t next_scan;
};

struct kernel {
	struct loop *loop;
	struct kernel_listener listener;
	struct netlink netlink;
	struct link links[LINKS_MAX]; /* the ports, then the tunnels */
	struct subscription link_events;
	struct prefix_set released_guards;
	struct mirror mirror;
	struct resolver resolver;
};

static inline int memory_short(const char *purpose)
{
	log_error("out of memory for %s", purpose);
	return -ENOMEM;
}

/* guards.c: adds the prefixes that need a guard. Either list may be NULL. */
void guards_collect(const struct prefix_list *addresses, const struct prefix_list *routed,
		    struct prefix_set *guards);
/* The kernel interface that needs the port's ingress drop, or an empty name. */
void guards_interface(const struct config_port *port, char name[IFNAMSIZ]);
int guards_set_drop(struct netlink *netlink, const char *port, const char *interface,
		    unsigned int ifindex);

/* link.c */
int link_create(struct link *link, const char *name);
void link_destroy(struct link *link);
struct link *link_find(struct kernel *kernel, unsigned int ifindex);
/* Writes /proc/sys/net/GROUP/NAME/SETTING. A failure is only a warning. */
void link_sysctl(const struct link *link, const char *group, const char *setting, int value);
/* Gives a port's TAP its device's MAC back, if someone has changed it. */
void link_keep_mac(const struct link *link);
/* `mac` is NULL for a TUN. */
int link_start(struct kernel *kernel, const struct link *link, const uint8_t *mac);
/* Ignores the answer. */
void link_query(struct kernel *kernel, const struct link *link);
int link_set_mtu(struct kernel *kernel, const struct link *link, unsigned int mtu);
/* Logs nothing, and does not mind work that is already done. */
int link_address(struct kernel *kernel, const struct link *link, uint16_t type,
		 const struct prefix *address);
int link_add_addresses(struct kernel *kernel, const struct link *link,
		       const struct prefix_set *addresses);

/* port.c and tunnel.c: these add whatever is configured and missing. */
int port_restore(struct kernel *kernel, const struct link *link);
int tunnel_restore(struct kernel *kernel, const struct link *link);
/* Sets the ingress drop if the port's kernel interface has been made anew. */
void port_guard(struct kernel *kernel, struct link *link);
/* Removes the guards that tunnels have let go of, unless one has taken them up since. */
void tunnels_settle_guards(struct kernel *kernel);

/* mirror.c */
int mirror_open(struct kernel *kernel);
void mirror_close(struct kernel *kernel);
int mirror_sync(struct kernel *kernel);
uint64_t mirror_advance(struct kernel *kernel, uint64_t now);

/* table.c: returns NULL if memory is short. */
struct routes *table_build(struct kernel *kernel);

/* resolver.c */
int resolver_open(struct kernel *kernel);
void resolver_close(struct kernel *kernel);
void resolver_sync(struct kernel *kernel);
uint64_t resolver_advance(struct kernel *kernel, uint64_t now);
