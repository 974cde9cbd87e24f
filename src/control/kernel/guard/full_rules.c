/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Places the policy rules of a tunnel for everything among the host's. Main or control thread.
 *
 * They come in blocks: wg-quick's two rules, with the exceptions between them.
 *
 *	lookup main suppress_prefixlength 0
 *	from a tunnel's address, iif lo:	as the last rule
 *	to a name server, iif lo:		goto END
 *	from a port's address, iif lo:		as the last rule
 *	from a TCP port that listens, iif lo:	goto END
 *	not fwmark TABLE:			lookup TABLE
 *
 * For a /0, the block has wg-quick's two priorities. A /1 needs no rule, as it is in the main
 * table; but the exceptions must not find it there. So a block stands right before each of the
 * host's rules that could lead them there. It changes nothing for other traffic, and takes the
 * exceptions to the copies of the default routes, or past that rule.
 */
#include "full_rules.h"

#include <netinet/in.h>

#include "moonlane/config/config.h"

#define EARLY_BLOCKS_MAX 16

struct block {
	const struct policy_rule *only; /* it is for the packets that this selects; or NULL */
	uint32_t first, last;		/* the priorities of its first and its last rule */
	uint32_t end;			/* where the exceptions go on */
	bool copies;			/* they try the copies of the default routes first */
	bool for_default;		/* it is that of a /0, and later rules do not move it */
};

struct writer {
	const struct full_rules *rules;
	const struct block *block;
	struct rule_set *set;
	struct policy_rule local; /* what all the rules in a block's middle have */
};

/* A goto must lead to a later priority. */
static void sources_add(const struct writer *writer, const struct prefix_set *addresses)
{
	struct policy_rule rule = writer->local;

	if (writer->block->last > writer->block->first)
		rule.target = writer->block->last;
	else
		rule.table = writer->rules->table;
	writer->set->failed |= addresses->failed;
	for (size_t i = 0; i < addresses->count; i++) {
		rule.source = (struct prefix){ addresses->items[i].addr, family_bits(rule.family) };
		if (rule.source.addr.family == rule.family)
			rule_set_add(writer->set, &rule);
	}
}

static void exception_add(const struct writer *writer, struct policy_rule rule)
{
	rule.table = TABLE_COPIES;
	if (writer->block->copies)
		rule_set_add(writer->set, &rule);
	rule.table = 0;
	rule.target = writer->block->end;
	rule_set_add(writer->set, &rule);
}

static void server_add(const struct writer *writer, struct addr server, uint32_t port)
{
	struct policy_rule rule = writer->local;

	rule.destination =
		(struct prefix){ server, server.family ? family_bits(server.family) : 0 };
	rule.destination_port = port;
	rule.protocol = IPPROTO_TCP;
	exception_add(writer, rule);
	rule.protocol = IPPROTO_UDP;
	if (port == PORT_DNS)
		exception_add(writer, rule);
}

static void dns_add(const struct writer *writer, const struct services *services)
{
	if (services->local_resolver) {
		server_add(writer, (struct addr){ 0 }, PORT_DNS);
		server_add(writer, (struct addr){ 0 }, PORT_DNS_TLS);
		return;
	}
	for (size_t i = 0; i < ARRAY_SIZE(services->name_servers); i++)
		if (services->name_servers[i].family == writer->rules->family)
			server_add(writer, services->name_servers[i], PORT_DNS);
}

static void middle_add(const struct writer *writer)
{
	const struct full_exceptions *exceptions = writer->rules->exceptions;
	struct policy_rule marked = writer->local, listener = writer->local;

	/* Where there is room for one priority only, the sources' rules do not test the mark. */
	marked.mark = writer->rules->table;
	marked.target = writer->block->end;
	if (writer->block->for_default && writer->block->first == writer->block->last)
		rule_set_add(writer->set, &marked);
	sources_add(writer, &exceptions->tunnel_addresses);
	if (exceptions->dns[writer->rules->family == AF_INET6])
		dns_add(writer, exceptions->services);
	sources_add(writer, &exceptions->port_addresses);
	listener.protocol = IPPROTO_TCP;
	for (listener.source_port = 1; listener.source_port <= UINT16_MAX; listener.source_port++)
		if (port_set_has(&exceptions->services->listeners, (uint16_t)listener.source_port))
			exception_add(writer, listener);
}

/* Takes past the block what is none of its business. */
static void bypasses_add(const struct full_rules *rules, const struct block *block,
			 struct rule_set *set)
{
	if (block->only) {
		struct policy_rule others = *block->only;

		others.priority = block->first;
		others.target = block->last + 1;
		others.table = others.least_len = 0;
		others.inverted = !others.inverted;
		others.yields = true;
		rule_set_add(set, &others);
	}
	if (rules->open_half)
		rule_set_add(set, &(struct policy_rule){ .family = rules->family,
							 .priority = block->first,
							 .target = block->last + 1,
							 .destination = *rules->open_half,
							 .yields = true });
}

static void block_add(const struct full_rules *rules, const struct block *block,
		      struct rule_set *set)
{
	const struct writer writer = {
		rules,
		block,
		set,
		{ .family = rules->family, .priority = block->first, .local = true, .yields = true }
	};

	/* rp_filter sees ports only if some rule without `iif lo` selects by protocol. */
	rule_set_add(set,
		     &(struct policy_rule){ .family = rules->family,
					    .priority = block->end,
					    .protocol = rules->family == AF_INET ? IPPROTO_TCP : 0,
					    .yields = true });
	bypasses_add(rules, block, set);
	rule_set_add(set, &(struct policy_rule){ .family = rules->family,
						 .priority = block->first,
						 .table = RT_TABLE_MAIN,
						 .least_len = 1 + rules->has_halves,
						 .yields = !block->for_default });
	middle_add(&writer);
	rule_set_add(set, &(struct policy_rule){ .family = rules->family,
						 .priority = block->last,
						 .table = rules->table,
						 .mark = rules->table,
						 .inverted = true,
						 .yields = !block->for_default });
}

/* The kernel passes over the first rule, which is usually that of the local table. */
uint32_t full_rules_limit(const struct rule_set *foreign, unsigned int family)
{
	size_t seen = 0;

	for (size_t i = 0; i < foreign->count; i++)
		if (foreign->items[i].family == family && seen++ && foreign->items[i].priority)
			return foreign->items[i].priority;
	return PRIORITY_MAIN;
}

/* The priority of the first rule that may lead to a /0 or /1 in the main table. */
static uint32_t first_to_main(const struct full_rules *rules)
{
	for (size_t i = 0; i < rules->foreign->count; i++) {
		const struct policy_rule *rule = &rules->foreign->items[i];

		if (rule->family == rules->family &&
		    (rule->target || (rule->table == RT_TABLE_MAIN && rule->least_len <= 1)))
			return rule->priority;
	}
	return PRIORITY_MAIN;
}

bool full_rules_are_passed(const struct full_rules *rules)
{
	return rules->in_main && first_to_main(rules) < MAX(rules->ahead_of, 1);
}

static bool rule_leads_to_main(const struct policy_rule *rule)
{
	return rule->table == RT_TABLE_MAIN || rule->target == PRIORITY_MAIN;
}

static bool rule_is_final(const struct policy_rule *rule)
{
	return rule_leads_to_main(rule) && !rule->selects && !rule->least_len;
}

/* The last of the rules in a row that lead to the main table. */
static const struct policy_rule *row_last(const struct policy_rule *rule,
					  const struct policy_rule *end)
{
	while (!rule_is_final(rule) && rule + 1 < end && rule[1].family == rule->family &&
	       rule_leads_to_main(rule + 1))
		rule++;
	return rule;
}

struct layout {
	const struct full_rules *rules;
	struct rule_set *set;
	struct block front;
	unsigned int early_blocks;
	struct full_gaps gaps;
};

/* Two blocks cannot share a priority, so that of a /0 may have to do the other's job as well. */
static bool block_place(struct layout *layout, const struct block *block)
{
	struct block *front = &layout->front;

	if (!front->for_default || block->first < front->first || block->first > front->last) {
		block_add(layout->rules, block, layout->set);
		return true;
	}
	if (block->only)
		return false;
	front->end = block->end;
	front->copies = block->copies;
	return true;
}

/*
 * If the rule's row ends by sending everything to the main table, one block serves all of it.
 * Otherwise the block is for this rule's packets alone. Returns whether there is one.
 */
static bool rule_precede(struct layout *layout, const struct policy_rule *rule,
			 const struct policy_rule *last)
{
	struct block block = { .first = rule->priority - 1,
			       .last = rule->priority - 1,
			       .end = last->priority + 1,
			       .copies = rule_is_final(last) || !rule->least_len };

	if (rule_is_final(last))
		return block_place(layout, &block);
	if (rule->opaque || rule->spares_host || rule->least_len > layout->rules->main_len ||
	    layout->early_blocks++ >= EARLY_BLOCKS_MAX)
		return false;
	block.only = rule->selects ? rule : NULL;
	return block_place(layout, &block);
}

static void gap_note(struct full_gaps *gaps, const struct policy_rule *rule)
{
	gaps->any = true;
	if (gaps->takes_exceptions || rule->spares_host || !rule_leads_to_main(rule))
		return;
	gaps->takes_exceptions = true;
	gaps->priority = rule->priority;
}

static void rules_precede(struct layout *layout)
{
	const struct full_rules *rules = layout->rules;
	const struct policy_rule *last = NULL;
	uint32_t previous = 0;

	for (size_t i = 0; i < rules->foreign->count; i++) {
		const struct policy_rule *rule = &rules->foreign->items[i];
		bool has_room = rule->priority > previous, served = false;

		if (rule->family != rules->family)
			continue;
		previous = rule->priority;
		if (rule_leads_to_main(rule)) {
			if (!last || last < rule)
				last = row_last(rule,
						rules->foreign->items + rules->foreign->count);
			served = has_room && rule_precede(layout, rule, last);
		}
		if (!served && (rule->target || (rule->table == RT_TABLE_MAIN &&
						 rule->least_len <= rules->has_halves)))
			gap_note(&layout->gaps, rule);
		if (rule_is_final(served ? last : rule))
			return;
	}
}

struct full_gaps full_rules_plan(const struct full_rules *rules, bool main_has_routes,
				 struct rule_set *set)
{
	uint32_t end = rules->ahead_of ? rules->ahead_of : first_to_main(rules);
	struct layout layout = { .rules = rules,
				 .set = set,
				 .front = { .first = rules->ahead_of ? MAX(end, 2) - 2 : end - 1,
					    .last = end - 1,
					    .end = end,
					    .for_default = rules->ahead_of } };

	if (main_has_routes)
		rules_precede(&layout);
	if (!main_has_routes || rules->ahead_of)
		block_add(rules, &layout.front, set);
	return layout.gaps;
}
