/* SPDX-License-Identifier: BSD-3-Clause */
/* The table and the policy rules of a tunnel for everything. Main or control thread. */
#pragma once

#include "full_rules.h"
#include "table_set.h"
#include "wide.h"

/*
 * What the main table has of the prefixes that wg-quick puts there. A blackhole that is found there
 * stops the exceptions too, so it is the last resort.
 */
enum main_contents {
	MAIN_NOTHING, /* while one lacks its tunnel; our rules then precede all that lead there */
	MAIN_ROUTES,
	MAIN_GUARDED, /* with their blackholes, as some rule leads there past ours */
};

/* Chosen when first needed. */
struct full_tunnel {
	uint32_t tables[2];   /* IPv4, IPv6: each is also the mark that goes round it */
	uint32_t spare;	      /* the table for a family whose FwMark names none */
	uint32_t ahead_of[2]; /* IPv4, IPv6: see struct full_rules */
	enum main_contents main[2];
	struct full_gaps gaps[2]; /* as last logged */
	bool moves;		  /* the next writing chooses those anew */
};

enum full_tunnel_writing {
	FULL_TUNNEL_ADD, /* what is new, before the main table changes */
	FULL_TUNNEL_SET, /* and delete what is old, after it */
	/* For a host without a daemon, where nothing would keep the copies up to date. */
	FULL_TUNNEL_LEAVE,
};

struct full_tunnel_plan {
	enum full_tunnel_writing writing;
	const struct guard_set *guards;
	unsigned int ifindexes[WIDE_PREFIXES]; /* of the tunnel that is to have each, or 0 */
	uint32_t tables[2];		       /* IPv4, IPv6: the table that FwMark names, or 0 */
	const struct table_set *other_tables;
	struct full_exceptions exceptions;
};

/* Adds the addresses of ports and tunnels that the kernel's rules name. */
int full_tunnel_recall_sources(struct netlink *netlink, struct prefix_set *sources);
int full_tunnel_write(struct netlink *netlink, struct full_tunnel *full,
		      const struct full_tunnel_plan *plan);
/* Deletes all our rules, and the copies of the default routes. */
int full_tunnel_remove(struct netlink *netlink);
