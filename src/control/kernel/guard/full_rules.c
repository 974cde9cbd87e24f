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
 * table; but the exceptions must not find it there. So a block stands right before each row of
 * rules that sends everything to the main table. It changes nothing for other traffic, and takes
 * the exceptions past that row, or to the copies of the default routes.
 */
#include "full_rules.h"

#include <netinet/in.h>

#include "moonlane/config/config.h"

struct block {
	uint32_t first, last; /* the priorities of its first and its last rule */
	uint32_t end;	      /* where the exceptions go on */
	bool copies;	      /* they try the copies of the default routes first */
	bool for_default;     /* it is that of a /0, and later rules do not move it */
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
		rule.source = addresses->items[i].addr;
		if (rule.source.family == rule.family)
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
	if (rules->open_half)
		rule_set_add(set, &(struct policy_rule){ .family = rules->family,
							 .priority = block->first,
							 .target = block->last + 1,
							 .destination = *rules->open_half,
							 .yields = true });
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

/* Rules of the host's, one after another, that all look up the main table. */
struct row {
	uint32_t start; /* the first priority in it that a block can precede, or 0 */
	uint32_t end;	/* the priority after its last */
	bool takes_all; /* one of them takes all of the tunnel's traffic */
	bool is_final;	/* and sees the default routes too */
};

/* Two blocks cannot share a priority, so that of a /0 may have to do the other's job as well. */
static void row_precede(const struct full_rules *rules, const struct row *row, struct block *front,
			struct rule_set *set)
{
	const struct block block = { .first = row->start - 1,
				     .last = row->start - 1,
				     .end = row->end,
				     .copies = row->is_final };

	if (!row->start || !row->takes_all)
		return;
	if (front->for_default && block.first >= front->first && block.first <= front->last) {
		front->end = block.end;
		front->copies = block.copies;
	} else {
		block_add(rules, &block, set);
	}
}

static void rows_precede(const struct full_rules *rules, struct block *front, struct rule_set *set)
{
	struct row row = { 0 };
	uint32_t previous = 0;

	for (size_t i = 0; i < rules->foreign->count && !row.is_final; i++) {
		const struct policy_rule *rule = &rules->foreign->items[i];

		if (rule->family != rules->family)
			continue;
		if (rule->table == RT_TABLE_MAIN) {
			if (!row.start && !row.takes_all && rule->priority > previous)
				row.start = rule->priority;
			row.end = rule->priority + 1;
			row.takes_all |= !rule->selects && rule->least_len <= rules->main_len;
			row.is_final = !rule->selects && !rule->least_len;
		} else {
			row_precede(rules, &row, front, set);
			row = (struct row){ 0 };
		}
		previous = rule->priority;
	}
	row_precede(rules, &row, front, set);
}

void full_rules_plan(const struct full_rules *rules, bool main_has_routes, struct rule_set *set)
{
	uint32_t end = rules->ahead_of ? rules->ahead_of : first_to_main(rules);
	struct block front = { .first = rules->ahead_of ? MAX(end, 2) - 2 : end - 1,
			       .last = end - 1,
			       .end = end,
			       .for_default = rules->ahead_of };

	if (main_has_routes)
		rows_precede(rules, &front, set);
	if (!main_has_routes || front.for_default)
		block_add(rules, &front, set);
}
