/* SPDX-License-Identifier: BSD-3-Clause */
/* Writes our policy routing rules. Main or control thread. */
#include "rules.h"

#include <errno.h>
#include <linux/fib_rules.h>

#include "moonlane/util/array.h"
#include "moonlane/util/log.h"

/* From Linux 6.15 on. */
#define ATTRIBUTE_SPORT_MASK 28
#define ATTRIBUTE_DPORT_MASK 29

void rule_set_add(struct rule_set *set, const struct policy_rule *rule)
{
	if (ARRAY_RESERVE(set->items, set->count, set->capacity))
		set->items[set->count++] = *rule;
	else
		set->failed = true;
}

static bool rules_share_priority(const struct policy_rule *a, const struct policy_rule *b)
{
	return a->family == b->family && a->priority == b->priority;
}

/* 0 for a range of several. */
static uint32_t port_parse(const struct nlattr *attribute)
{
	const struct fib_rule_port_range *range;

	if (!attribute || mnl_attr_get_payload_len(attribute) != sizeof(*range))
		return 0;
	range = mnl_attr_get_payload(attribute);
	return range->start == range->end ? range->start : 0;
}

static bool selector_is_parsed(const struct nlattr *attribute, const struct policy_rule *rule)
{
	switch (mnl_attr_get_type(attribute)) {
	case FRA_SRC:
	case FRA_DST:
	case FRA_IP_PROTO:
	case FRA_FWMARK:
		return true;
	case FRA_FWMASK:
		return rule->mark && attribute_u32(attribute, 0) == UINT32_MAX;
	case FRA_IIFNAME:
		return rule->local;
	case FRA_SPORT_RANGE:
	case FRA_DPORT_RANGE:
		return port_parse(attribute);
	case ATTRIBUTE_SPORT_MASK:
	case ATTRIBUTE_DPORT_MASK:
		return mnl_attr_validate(attribute, MNL_TYPE_U16) == 0 &&
		       mnl_attr_get_u16(attribute) == UINT16_MAX;
	default:
		return false;
	}
}

/* Any attribute but five selects, also one that is newer than our headers. */
static void selectors_judge(const struct nlmsghdr *message, const struct fib_rule_hdr *header,
			    struct policy_rule *rule)
{
	const struct nlattr *attribute;

	rule->opaque = header->tos;
	rule->selects = header->tos || rule->inverted;
	mnl_attr_for_each (attribute, message, sizeof(*header)) {
		uint16_t type = mnl_attr_get_type(attribute);

		if (type == FRA_PRIORITY || type == FRA_TABLE || type == FRA_GOTO ||
		    type == FRA_PROTOCOL || type == FRA_SUPPRESS_PREFIXLEN)
			continue;
		rule->selects = true;
		rule->opaque |= !selector_is_parsed(attribute, rule);
		rule->spares_host |= !rule->inverted && (rule->mark || type == FRA_OIFNAME ||
							 (type == FRA_IIFNAME && !rule->local));
	}
}

bool rule_event_is_ours(const struct nlmsghdr *message)
{
	const struct nlattr *table[FRA_PROTOCOL + 1];

	return message_parse(message, sizeof(struct fib_rule_hdr), table, ARRAY_SIZE(table)) &&
	       attribute_u8(table[FRA_PROTOCOL], 0) == FIB_PROTOCOL;
}

struct listing {
	struct rule_set *ours, *foreign;
};

static void rule_note(const struct nlmsghdr *message, void *context)
{
	const struct nlattr *table[FRA_MAX + 1];
	const struct fib_rule_hdr *header =
		message_parse(message, sizeof(*header), table, ARRAY_SIZE(table));
	struct listing *listing = context;
	struct policy_rule rule;

	if (!header || (header->family != AF_INET && header->family != AF_INET6))
		return;
	rule = (struct policy_rule){
		.family = header->family,
		.priority = attribute_u32(table[FRA_PRIORITY], 0),
		.table = header->action == FR_ACT_TO_TBL ? attribute_u32(table[FRA_TABLE], 0) : 0,
		.target = attribute_u32(table[FRA_GOTO], 0),
		.mark = attribute_u32(table[FRA_FWMARK], 0),
		.inverted = (header->flags & FIB_RULE_INVERT) != 0,
		.least_len = attribute_u32(table[FRA_SUPPRESS_PREFIXLEN], UINT32_MAX) + 1,
		.local = strcmp(attribute_text(table[FRA_IIFNAME]), "lo") == 0,
		.protocol = attribute_u8(table[FRA_IP_PROTO], 0),
		.source_port = port_parse(table[FRA_SPORT_RANGE]),
		.destination_port = port_parse(table[FRA_DPORT_RANGE]),
		.source = { attribute_addr(table[FRA_SRC], header->family), header->src_len },
		.destination = { attribute_addr(table[FRA_DST], header->family), header->dst_len },
	};
	selectors_judge(message, header, &rule);
	if (attribute_u8(table[FRA_PROTOCOL], 0) == FIB_PROTOCOL) {
		rule_set_add(listing->ours, &rule);
		return;
	}
	rule_set_add(listing->foreign, &rule);
	for (size_t i = listing->ours->count;
	     i-- && rules_share_priority(&listing->ours->items[i], &rule);)
		listing->ours->items[i].followed = true;
}

int rules_list(struct netlink *netlink, struct rule_set *ours, struct rule_set *foreign)
{
	struct listing listing = { ours, foreign };
	int error = netlink_dump(netlink, RTM_GETRULE, sizeof(struct fib_rule_hdr), AF_UNSPEC,
				 rule_note, &listing);

	if (error == -EOPNOTSUPP) /* a kernel without policy routing */
		return 0;
	if (!error && (ours->failed || foreign->failed))
		error = -ENOMEM;
	if (error)
		log_limited(LOG_ERR, "cannot list the policy rules: %s", strerror(-error));
	return error;
}

static void port_put(struct request *request, uint16_t type, uint32_t port)
{
	const struct fib_rule_port_range range = { (uint16_t)port, (uint16_t)port };

	if (port)
		mnl_attr_put(&request->header, type, sizeof(range), &range);
}

static int rule_change(struct netlink *netlink, uint16_t type, const struct policy_rule *rule)
{
	bool adding = type == RTM_NEWRULE;
	struct request request;
	/* With NLM_F_EXCL, the kernel would take a rule that selects more for the same one. */
	struct fib_rule_hdr *header =
		request_start(&request, type, adding ? NLM_F_CREATE : 0, sizeof(*header));
	int error;

	*header = (struct fib_rule_hdr){ .family = (uint8_t)rule->family,
					 .src_len = (uint8_t)rule->source.len,
					 .dst_len = (uint8_t)rule->destination.len,
					 .action = rule->target ? FR_ACT_GOTO : FR_ACT_NOP,
					 .flags = rule->inverted ? FIB_RULE_INVERT : 0 };
	mnl_attr_put_u8(&request.header, FRA_PROTOCOL, FIB_PROTOCOL);
	mnl_attr_put_u32(&request.header, FRA_PRIORITY, rule->priority);
	if (rule->table) {
		header->action = FR_ACT_TO_TBL;
		mnl_attr_put_u32(&request.header, FRA_TABLE, rule->table);
	}
	if (rule->target)
		mnl_attr_put_u32(&request.header, FRA_GOTO, rule->target);
	if (rule->mark)
		mnl_attr_put_u32(&request.header, FRA_FWMARK, rule->mark);
	if (rule->least_len)
		mnl_attr_put_u32(&request.header, FRA_SUPPRESS_PREFIXLEN, rule->least_len - 1);
	if (rule->local)
		mnl_attr_put_strz(&request.header, FRA_IIFNAME, "lo");
	if (rule->protocol)
		mnl_attr_put_u8(&request.header, FRA_IP_PROTO, (uint8_t)rule->protocol);
	port_put(&request, FRA_SPORT_RANGE, rule->source_port);
	port_put(&request, FRA_DPORT_RANGE, rule->destination_port);
	if (rule->source.len)
		request_put_addr(&request, FRA_SRC, &rule->source.addr);
	if (rule->destination.len)
		request_put_addr(&request, FRA_DST, &rule->destination.addr);

	error = netlink_call(netlink, &request, NULL, NULL);
	/* A kernel without IPv6 has nothing to leak. */
	if (!error || (!adding && error == -ENOENT) ||
	    (rule->family == AF_INET6 && error == -EAFNOSUPPORT))
		return 0;
	log_limited(LOG_ERR, "cannot %s the policy rule with priority %u for a /0 or /1: %s",
		    adding ? "add" : "remove", rule->priority, netlink->reason);
	return error;
}

static bool rule_serves(const struct policy_rule *present, const struct policy_rule *wanted)
{
	return !present->stays && !(wanted->yields && present->followed) &&
	       memcmp(present, wanted, offsetof(struct policy_rule, yields)) == 0;
}

/* The kernel puts a rule behind those of its priority, so all that follow a new one are new too. */
int rules_add(struct netlink *netlink, const struct rule_set *wanted, struct rule_set *present)
{
	size_t at = 0;
	int error = 0;

	for (size_t i = 0; i < wanted->count && !error; i++) {
		const struct policy_rule *rule = &wanted->items[i];

		if (i && !rules_share_priority(rule - 1, rule))
			at = 0;
		while (at < present->count && !rule_serves(&present->items[at], rule))
			at++;
		if (at < present->count)
			present->items[at].stays = true;
		else
			error = rule_change(netlink, RTM_NEWRULE, rule);
	}
	return error;
}

int rules_delete(struct netlink *netlink, const struct rule_set *present)
{
	int count = 0, error = 0;

	for (size_t i = present->count; i-- > 0 && !error;) {
		if (present->items[i].stays)
			continue;
		error = rule_change(netlink, RTM_DELRULE, &present->items[i]);
		count++;
	}
	return error ? error : count;
}
