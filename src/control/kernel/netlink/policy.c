/* SPDX-License-Identifier: BSD-3-Clause */
/* Finds the policy routing rules, which the fast path does not follow. Main thread. */
#include "moonlane/control/policy.h"

#include <errno.h>
#include <linux/fib_rules.h>

#include "fib.h"

#define PRIORITY_MAIN 32766
#define PRIORITY_DEFAULT 32767

static bool rule_is_initial(const struct fib_rule_hdr *header, uint32_t priority)
{
	return header->action == FR_ACT_TO_TBL && !header->src_len && !header->dst_len &&
	       ((priority == 0 && header->table == RT_TABLE_LOCAL) ||
		(priority == PRIORITY_MAIN && header->table == RT_TABLE_MAIN) ||
		(priority == PRIORITY_DEFAULT && header->table == RT_TABLE_DEFAULT));
}

static void rule_note(const struct nlmsghdr *message, void *context)
{
	const struct nlattr *table[FRA_MAX + 1];
	const struct fib_rule_hdr *header =
		message_parse(message, sizeof(*header), table, ARRAY_SIZE(table));
	struct policy_rules *rules = context;
	uint32_t priority;

	if (!header || (header->family != AF_INET && header->family != AF_INET6))
		return;
	priority = attribute_u32(table[FRA_PRIORITY], 0);
	if (rule_is_initial(header, priority) ||
	    attribute_u8(table[FRA_PROTOCOL], 0) == FIB_PROTOCOL || rules->count++)
		return;
	rules->priority = priority;
	rules->family = header->family;
}

int policy_rules_find(struct policy_rules *rules)
{
	struct netlink netlink = { 0 };
	int error = netlink_open(&netlink, NETLINK_ROUTE);

	*rules = (struct policy_rules){ 0 };
	if (!error)
		error = netlink_dump(&netlink, RTM_GETRULE, sizeof(struct fib_rule_hdr), AF_UNSPEC,
				     rule_note, rules);
	netlink_close(&netlink);
	/* A kernel without policy routing has no such request. */
	return error == -EOPNOTSUPP ? 0 : error;
}
