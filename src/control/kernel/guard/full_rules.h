/* SPDX-License-Identifier: BSD-3-Clause */
/* Places the policy rules of a tunnel for everything among the host's. Main or control thread. */
#pragma once

#include "control/kernel/netlink/prefix_set.h"
#include "control/kernel/netlink/rules.h"
#include "control/kernel/netlink/services.h"

/* The host's own packets that go round the tunnel. */
struct full_exceptions {
	const struct services *services;
	bool dns[2]; /* IPv4, IPv6: queries may go round */
	struct prefix_set port_addresses, tunnel_addresses;
};

/* What one family's rules are to do. */
struct full_rules {
	unsigned int family;
	uint32_t table;
	uint32_t ahead_of;     /* the priority that a /0 with `Table = auto` precedes, or 0 */
	bool has_halves;       /* the main table's /1 routes lose too */
	bool in_main;	       /* wg-quick would have some prefix in the main table, */
	unsigned int main_len; /* and this is the length of the shortest */
	const struct prefix *open_half; /* that no tunnel has, and that skips our rules; or NULL */
	const struct full_exceptions *exceptions;
	const struct rule_set *foreign;
};

/* The priority that wg-quick would put its rules ahead of now. */
uint32_t full_rules_limit(const struct rule_set *foreign, unsigned int family);
/* Whether a rule of the host's leads to the main table, and ours cannot precede it. */
bool full_rules_are_passed(const struct full_rules *rules);

/* The host's rules that lead to the main table and have no block of ours before them. */
struct full_gaps {
	bool any;
	bool takes_exceptions; /* one of them may, */
	uint32_t priority;     /* and this is the first such one's */
};

/* `main_has_routes` says whether the main table has the prefixes that wg-quick puts there. */
struct full_gaps full_rules_plan(const struct full_rules *rules, bool main_has_routes,
				 struct rule_set *set);
