/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The table and the policy rules of a tunnel for everything. Main or control thread.
 *
 * The table has each /0 and /1 with a blackhole behind it, and full_rules.c says which rules lead
 * there. What wg-quick has in the main table is there as well, as enum main_contents says.
 */
#include "full_tunnel.h"

#include <errno.h>
#include <stdlib.h>

#include "control/kernel/netlink/route_copy.h"
#include "moonlane/util/log.h"

#define FIRST_TABLE 51820
#define SPARE_TABLES 1024 /* an earlier run's table outside these was named by a FwMark */
#define WRITINGS_MAX 3

/* Our /0 and /1 routes in a table. Two share a prefix only while one's tunnel is being removed. */
struct contents {
	struct route_key routes[2 * WIDE_PREFIXES];
	size_t count;
	bool foreign;
};

static void contents_note(const struct nlmsghdr *message, void *context)
{
	struct contents *contents = context;
	struct route_message route;

	if (!route_parse(message, NULL, &route) || !route.key.owner)
		contents->foreign = true;
	else if (route.key.owner != OWNER_GUARD && prefix_is_wide(&route.key.prefix) &&
		 contents->count < ARRAY_SIZE(contents->routes))
		contents->routes[contents->count++] = route.key;
}

/* As wg-quick does: the first table that is free. */
static int spare_choose(struct netlink *netlink, struct full_tunnel *full,
			const struct full_tunnel_plan *plan, const struct rule_set *present)
{
	for (size_t i = 0; i < present->count && !full->spare; i++)
		if (rule_is_tunnels(&present->items[i]) &&
		    present->items[i].mark - FIRST_TABLE < SPARE_TABLES)
			full->spare = present->items[i].table;
	if (table_set_find(plan->other_tables, full->spare))
		full->spare = 0;
	for (uint32_t table = FIRST_TABLE; !full->spare; table++) {
		struct contents contents = { 0 };
		int error = fib_dump(netlink, 0, table, contents_note, &contents);

		if (error)
			return error;
		if (!contents.foreign && !table_set_find(plan->other_tables, table))
			full->spare = table;
	}
	return 0;
}

static int table_choose(struct netlink *netlink, struct full_tunnel *full,
			const struct full_tunnel_plan *plan, const struct rule_set *present,
			unsigned int family)
{
	uint32_t table = plan->tables[family == AF_INET6];
	int error = 0;

	for (size_t i = 0; i < present->count && plan->writing == FULL_TUNNEL_LEAVE; i++)
		if (rule_is_tunnels(&present->items[i]) && present->items[i].family == family)
			table = present->items[i].table;
	if (!table)
		error = spare_choose(netlink, full, plan, present);
	if (!error)
		full->tables[family == AF_INET6] = table ? table : full->spare;
	return error;
}

static void limit_choose(struct full_tunnel *full, const struct guard_set *guards,
			 const struct rule_set *foreign, unsigned int family)
{
	uint32_t *limit = &full->ahead_of[family == AF_INET6];

	if (!full_tunnel_default_apart(guards, family))
		*limit = 0;
	else if (!*limit || full->moves)
		*limit = full_rules_limit(foreign, family);
}

static int routes_add(struct netlink *netlink, const struct full_tunnel *full,
		      const struct full_tunnel_plan *plan)
{
	struct fib_batch batch = { .netlink = netlink };

	for (size_t i = 0; i < WIDE_PREFIXES; i++) {
		unsigned int family = wide_prefixes[i].addr.family;
		struct fib_route route = { .prefix = wide_prefixes[i],
					   .table = full->tables[family == AF_INET6],
					   .metric = METRIC_WORST };

		if (guard_is_wide(guard_find(plan->guards, &route.prefix)))
			fib_add(&batch, &route);
		route.metric = metric_best(family);
		route.ifindex = plan->ifindexes[i];
		if (route.ifindex)
			fib_add(&batch, &route);
	}
	return fib_finish(&batch);
}

/* Deletes what a table has too much. A route that `Table` has put there is not ours to delete. */
static int table_prune(struct netlink *netlink, const struct full_tunnel *full,
		       const struct full_tunnel_plan *plan, uint32_t table)
{
	struct fib_batch batch = { .netlink = netlink };
	struct contents old = { 0 };

	batch.error = fib_dump(netlink, FIB_PROTOCOL, table, contents_note, &old);
	for (size_t i = 0; i < WIDE_PREFIXES; i++) {
		const struct prefix *prefix = &wide_prefixes[i];
		const struct guard *other = table_guard_find(plan->other_tables, table, prefix);
		bool in_use = table == full->tables[prefix->addr.family == AF_INET6];

		for (size_t k = 0; k < old.count && !(other && other->claimed); k++) {
			struct fib_route route = route_key_fib(&old.routes[k]);

			if (prefix_compare(&route.prefix, prefix) == 0 &&
			    (!in_use || route.ifindex != plan->ifindexes[i]))
				fib_delete(&batch, &route);
		}
		if (!in_use || !guard_is_wide(guard_find(plan->guards, prefix)))
			fib_delete(&batch, &(struct fib_route){ .prefix = *prefix,
								.table = table,
								.metric = METRIC_WORST });
	}
	return fib_finish(&batch);
}

/* The tables in use, and those that only an outdated rule still names. */
static int tables_prune(struct netlink *netlink, const struct full_tunnel *full,
			const struct full_tunnel_plan *plan, const struct rule_set *present)
{
	const uint32_t *tables = full->tables;
	int error = tables[0] ? table_prune(netlink, full, plan, tables[0]) : 0;

	if (!error && tables[1] && tables[1] != tables[0])
		error = table_prune(netlink, full, plan, tables[1]);
	for (size_t i = 0; i < present->count && !error; i++) {
		const struct policy_rule *rule = &present->items[i];

		if (rule_is_tunnels(rule) && rule->table != tables[0] && rule->table != tables[1])
			error = table_prune(netlink, full, plan, rule->table);
	}
	return error;
}

/* Gives the main table the blackholes that it is to have, or takes all of ours out of it. */
static int main_leave(struct netlink *netlink, const struct full_tunnel *full,
		      const struct guard_set *guards, enum main_contents contents)
{
	struct fib_batch batch = { .netlink = netlink };

	for (size_t i = 0; i < WIDE_PREFIXES && !batch.error; i++) {
		const struct guard *guard = guard_find(guards, &wide_prefixes[i]);
		unsigned int family = wide_prefixes[i].addr.family;
		/* In a deletion, metric 0 matches any. */
		struct fib_route route = { .prefix = wide_prefixes[i], .table = RT_TABLE_MAIN };
		struct contents ours = { 0 };

		if (!guard_is_shared(guard) || full->main[family == AF_INET6] != contents)
			continue;
		if (contents == MAIN_GUARDED) {
			route.metric = guard_metric(guard->kind, family);
			fib_add(&batch, &route);
			continue;
		}
		batch.error = fib_dump(netlink, FIB_PROTOCOL, full->tables[family == AF_INET6],
				       contents_note, &ours);
		fib_delete(&batch, &route);
		for (size_t k = 0; k < ours.count; k++) {
			route.ifindex = ours.routes[k].owner;
			if (prefix_compare(&ours.routes[k].prefix, &route.prefix) == 0)
				fib_delete(&batch, &route);
		}
	}
	return fib_finish(&batch);
}

struct writing {
	struct netlink *netlink;
	struct full_tunnel *full;
	const struct full_tunnel_plan *plan;
	struct rule_set present, foreign, wanted;
};

static const unsigned int families[] = { AF_INET, AF_INET6 };

static bool tunnels_are_up(const struct full_tunnel_plan *plan, unsigned int family)
{
	for (size_t i = 0; i < WIDE_PREFIXES; i++)
		if (wide_prefixes[i].addr.family == family && !plan->ifindexes[i] &&
		    guard_is_shared(guard_find(plan->guards, &wide_prefixes[i])))
			return false;
	return plan->writing != FULL_TUNNEL_LEAVE;
}

static void gaps_tell(struct full_gaps *told, struct full_gaps gaps, unsigned int family)
{
	if (gaps.takes_exceptions && (!told->takes_exceptions || told->priority != gaps.priority))
		log_limited(
			LOG_WARNING,
			"the `ip -%d rule` with priority %u may send the management interfaces' "
			"replies and DNS queries into the tunnel; give it a priority of its own, "
			"and select by address or port",
			family == AF_INET6 ? 6 : 4, gaps.priority);
	*told = gaps;
}

/* Only a writing that comes before the main table's may change what that is to have. */
static void rules_plan(struct writing *writing, const struct full_rules *rules)
{
	bool decides = writing->plan->writing != FULL_TUNNEL_SET;
	bool up = tunnels_are_up(writing->plan, rules->family), ipv6 = rules->family == AF_INET6;
	enum main_contents *contents = &writing->full->main[ipv6];
	struct full_gaps gaps;

	if (decides)
		*contents = rules->in_main && (up || full_rules_are_passed(rules)) ? MAIN_ROUTES
										   : MAIN_NOTHING;
	gaps = full_rules_plan(rules, *contents != MAIN_NOTHING, &writing->wanted);
	if (decides && *contents == MAIN_ROUTES && (!up || gaps.any))
		*contents = MAIN_GUARDED;
	gaps_tell(&writing->full->gaps[ipv6], gaps, rules->family);
}

static int family_plan(struct writing *writing, unsigned int family)
{
	const struct full_tunnel_plan *plan = writing->plan;
	struct full_tunnel *full = writing->full;
	bool ipv6 = family == AF_INET6, leaves = plan->writing == FULL_TUNNEL_LEAVE;
	struct full_rules rules = { .family = family,
				    .has_halves = full_tunnel_has_halves(plan->guards, family),
				    .in_main = full_tunnel_in_main(plan->guards, family),
				    .main_len = !full_tunnel_default_in_main(plan->guards, family),
				    .open_half = full_tunnel_open_half(plan->guards, family),
				    .exceptions = &plan->exceptions,
				    .foreign = &writing->foreign };
	int error;

	limit_choose(full, plan->guards, &writing->foreign, family);
	if (!full_tunnel_wanted(plan->guards, family)) {
		/* Only a daemon can tell that they guard nothing. */
		for (size_t i = 0; i < writing->present.count && leaves; i++)
			writing->present.items[i].stays |=
				writing->present.items[i].family == family;
		return 0;
	}
	error = table_choose(writing->netlink, full, plan, &writing->present, family);
	rules.table = full->tables[ipv6];
	rules.ahead_of = full->ahead_of[ipv6];
	rules_plan(writing, &rules);
	return error;
}

/* All that is new is complete before anything old goes. Returns how many rules have gone. */
static int writing_run(struct writing *writing)
{
	const struct full_tunnel_plan *plan = writing->plan;
	struct netlink *netlink = writing->netlink;
	int error = rules_list(netlink, &writing->present, &writing->foreign);

	for (size_t i = 0; i < ARRAY_SIZE(families) && !error; i++)
		error = family_plan(writing, families[i]);
	if (!error && writing->wanted.failed) {
		log_limited(LOG_ERR, "out of memory for the policy rules");
		error = -ENOMEM;
	}
	if (error)
		return error;
	writing->full->moves = false;
	error = routes_add(netlink, writing->full, plan);
	if (!error)
		error = rules_add(netlink, &writing->wanted, &writing->present);
	if (error || plan->writing == FULL_TUNNEL_ADD)
		return error;
	error = plan->writing == FULL_TUNNEL_LEAVE
			? main_leave(netlink, writing->full, plan->guards, MAIN_GUARDED)
			: tables_prune(netlink, writing->full, plan, &writing->present);
	return error ? error : rules_delete(netlink, &writing->present);
}

/* Of two equal rules, the kernel deletes the first. So after any deletion, look again. */
int full_tunnel_write(struct netlink *netlink, struct full_tunnel *full,
		      const struct full_tunnel_plan *plan)
{
	int deleted = 1, error;

	for (int i = 0; i < WRITINGS_MAX && deleted > 0; i++) {
		struct writing writing = { .netlink = netlink, .full = full, .plan = plan };

		deleted = writing_run(&writing);
		free(writing.present.items);
		free(writing.foreign.items);
		free(writing.wanted.items);
	}
	if (deleted < 0 || plan->writing != FULL_TUNNEL_LEAVE)
		return MIN(deleted, 0);
	error = main_leave(netlink, full, plan->guards, MAIN_NOTHING);
	if (error || full->main[0] == MAIN_GUARDED || full->main[1] == MAIN_GUARDED)
		return error;
	return route_copies_write(netlink, NULL, NULL);
}

int full_tunnel_recall_sources(struct netlink *netlink, struct prefix_set *sources)
{
	struct rule_set present = { 0 }, foreign = { 0 };
	int error = rules_list(netlink, &present, &foreign);

	for (size_t i = 0; i < present.count; i++)
		if (present.items[i].source.len && present.items[i].local &&
		    !present.items[i].inverted)
			prefix_set_add(sources, &present.items[i].source);
	prefix_set_sort(sources);
	free(present.items);
	free(foreign.items);
	return error;
}

int full_tunnel_remove(struct netlink *netlink)
{
	struct rule_set present = { 0 }, foreign = { 0 };
	int result = rules_list(netlink, &present, &foreign);

	if (!result)
		result = rules_delete(netlink, &present);
	free(present.items);
	free(foreign.items);
	return result < 0 ? result : route_copies_write(netlink, NULL, NULL);
}
