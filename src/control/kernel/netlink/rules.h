/* SPDX-License-Identifier: BSD-3-Clause */
/* Writes our policy routing rules. Main or control thread. Failures are logged. */
#pragma once

#include "fib.h"

#define PRIORITY_MAIN 32766

/* What is 0 selects nothing. */
struct policy_rule {
	uint32_t family, priority;
	uint32_t table;	 /* to look up, or else */
	uint32_t target; /* the priority to go on at; with neither, one of ours does nothing */
	uint32_t mark, inverted;
	uint32_t least_len; /* of a route that counts: suppress_prefixlength, plus 1 */
	uint32_t local;	    /* the host's own packets alone: iif lo */
	uint32_t protocol, source_port, destination_port;
	struct prefix source, destination;

	/* memcmp compares what is above. */
	bool yields;	  /* wanted: it is to stand behind all foreign rules of its priority */
	bool followed;	  /* listed: one of those stands behind it */
	bool selects;	  /* listed: it does not apply to every packet */
	bool opaque;	  /* listed: the fields above do not say to which */
	bool spares_host; /* listed: they have a mark, or an interface other than lo */
	bool stays;	  /* listed: it is not to be deleted */
};

/* Whether one of ours is the `not fwmark` rule that names a full tunnel's table. */
static inline bool rule_is_tunnels(const struct policy_rule *rule)
{
	return rule->inverted && rule->table;
}

struct rule_set {
	struct policy_rule *items;
	size_t count, capacity;
	bool failed; /* memory was short, and something is missing */
};

void rule_set_add(struct rule_set *set, const struct policy_rule *rule);
/* Lists ours and the others, in the kernel's order. Free the items of both either way. */
int rules_list(struct netlink *netlink, struct rule_set *ours, struct rule_set *foreign);
bool rule_event_is_ours(const struct nlmsghdr *message);
/*
 * Appends to each priority what it takes to have the rules of `wanted` in their order, and marks
 * those of `present` that stay. The order holds among neighbours in `wanted`.
 */
int rules_add(struct netlink *netlink, const struct rule_set *wanted, struct rule_set *present);
/* Deletes those that do not stay, the last first, and returns how many. */
int rules_delete(struct netlink *netlink, const struct rule_set *present);
