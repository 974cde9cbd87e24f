/* SPDX-License-Identifier: BSD-3-Clause */
/* The table and the policy rules of a tunnel for everything. Main or control thread. */
#pragma once

#include "control/kernel/netlink/services.h"
#include "guard_set.h"

/* /0 and its two halves, in both families. */
#define WIDE_PREFIXES 6

extern const struct prefix wide_prefixes[WIDE_PREFIXES];

/* Chosen when first needed, and kept from then on. */
struct full_tunnel {
	uint32_t table; /* and the fwmark */
	uint32_t priority;
};

struct full_tunnel_plan {
	const struct guard_set *guards;
	unsigned int ifindexes[WIDE_PREFIXES]; /* of the tunnel that is to have each, or 0 */
	const struct services *services;
	bool dns[2]; /* IPv4, IPv6: queries may go round */
	struct prefix_set port_addresses, tunnel_addresses;
	bool only_adds;
};

/* Whether a family has the rules, and whether those hide the main table's /1 routes too. */
bool full_tunnel_wanted(const struct guard_set *guards, unsigned int family);
bool full_tunnel_has_halves(const struct guard_set *guards, unsigned int family);

int full_tunnel_write(struct netlink *netlink, struct full_tunnel *full,
		      const struct full_tunnel_plan *plan);
/* Deletes all our rules. */
int full_tunnel_remove(struct netlink *netlink);
