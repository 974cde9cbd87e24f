/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Ends learned flows: when they expire, and when their connection, neighbour or tunnel changes.
 * Host thread; the host_ functions are control's, and take the lock.
 */
#include <errno.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_conntrack_tcp.h>

#include "internal.h"
#include "moonlane/util/background.h"
#include "moonlane/util/clock.h"
#include "moonlane/util/sysfs.h"

#define SLICE_FLOWS 1024 /* that control looks at while it holds the thread up */
#define SWEEP_INTERVAL (50 * MILLISECOND)
#define SWEEP_SLICES 20 /* so each flow's expiry is looked at once a second */
#define SETTLED_AT_ONCE 64
#define SYSCTL "/proc/sys/net/netfilter/nf_conntrack_"
#define EVENTS_AT_ONCE 4096
/* Milliseconds. The event may be that of the very packet from which such a flow was learned. */
#define JUST_LEARNED 20

/* The next flow with that tuple, by any link and with any DSCP, after `flow` or else the first. */
static struct flow *tuple_next(const struct flow_table *table, const struct tuple_key *tuple,
			       const struct flow *flow)
{
	union flow_id id = { .ports = tuple->ports, .protocol = (uint8_t)tuple->protocol };
	uint32_t index =
		flow ? flow->next
		     : flow_chain(table, flow_hash(table, tuple->family, id, tuple->addresses));

	for (; index; index = table->flows[index].next) {
		struct flow *each = &table->flows[index];
		struct tuple_key its = tuple_key_of(each->id, each->addresses, each->id.ports);

		if (each->in_use && memcmp(&its, tuple, sizeof(its)) == 0)
			return each;
	}
	return NULL;
}

static void tuple_end(struct flow_table *table, const struct tuple_key *tuple)
{
	for (struct flow *flow = NULL; (flow = tuple_next(table, tuple, flow));)
		flow_remove(table, flow);
}

void flows_end_connection(struct host *host, const struct tuple_key *tuple)
{
	struct flow_table *table = host->state->flows;
	struct tuple_key answer = tuple_key_reverse(tuple);
	const struct flow *flow = tuple_next(table, tuple, NULL);

	if (flow) {
		struct tuple_key out = tuple_key_of(
			flow->id, flow_new_addresses(flow, tuple->family), flow->action.ports);

		answer = tuple_key_reverse(&out);
	}
	tuple_end(table, tuple);
	tuple_end(table, &answer);
}

/* Its next packet brings a probe, and without one it ends soon. */
static void flow_doubt(struct flow *flow, uint32_t now)
{
	uint32_t end = now + flow_time(FLOW_GRACE);

	if (wrapped_before(end, flow->expires))
		WRITE_ONCE(flow->expires, end);
	WRITE_ONCE(flow->check_at, now);
	flow->interval = 0;
}

/* A stage's time may lag a little. */
static void flow_end(struct flow *flow, uint32_t now)
{
	WRITE_ONCE(flow->expires, now - flow_time(FLOW_GRACE));
	WRITE_ONCE(flow->check_at, now - flow_time(FLOW_GRACE));
}

static void connection_follow(struct flow_table *table, const struct connection *connection,
			      const struct tuple_key *tuple)
{
	bool closing =
		connection->tcp_state >= 0 && connection->tcp_state != TCP_CONNTRACK_ESTABLISHED;

	for (struct flow *flow = NULL; (flow = tuple_next(table, tuple, flow));) {
		uint32_t now = flow_time(clock_boot());

		if (!closing && !connection->destroyed && !connection->labelled &&
		    !connection->special && connection->status == flow->status &&
		    connection->mark == flow->mark)
			continue;
		if (closing || now - flow->born < JUST_LEARNED)
			flow_remove(table, flow);
		else
			flow_doubt(flow, now);
	}
}

void flows_follow(struct host *host, const struct connection *connection)
{
	for (size_t side = 0; side < ARRAY_SIZE(connection->tuples); side++)
		connection_follow(host->state->flows, connection, &connection->tuples[side]);
}

void flows_hear(struct host *host)
{
	struct connection connection;
	int error = 0;

	for (unsigned int i = 0; i < EVENTS_AT_ONCE && error != -EAGAIN; i++) {
		error = conntrack_event(&host->flows.conntrack, &connection);
		if (error == -ENOBUFS || error == -ENOSPC)
			host->flows.lost_count = LOST_NEIGHBOURS_MAX + 1;
		if (!error)
			flows_follow(host, &connection);
	}
}

void flows_end_link(struct host *host, unsigned int link)
{
	struct flow_table *table = host->state->flows;

	for (uint32_t i = 1; table && table->count && i <= table->high_water; i++) {
		struct flow *flow = &table->flows[i];

		if (flow->in_use && (flow->id.link == link || flow->action.link == link))
			flow_remove(table, flow);
	}
}

static void lost_neighbours_sweep(struct host_flows *flows, struct flow_table *table, uint32_t now)
{
	for (uint32_t i = 1; table->count && i <= table->high_water; i++) {
		struct flow *flow = &table->flows[i];

		if (flows->lost_count > LOST_NEIGHBOURS_MAX) {
			flow_doubt(flow, now);
			continue;
		}
		/* No probe: it would wait in the kernel for the neighbour. */
		for (const struct lost_neighbour *lost = flows->lost;
		     lost < flows->lost + flows->lost_count; lost++)
			if (flow->action.link == lost->port &&
			    memcmp(flow->action.mac, lost->mac, sizeof(lost->mac)) == 0 &&
			    flow->in_use)
				flow_end(flow, now);
	}
	flows->lost_count = 0;
}

static void expired_sweep(struct host_flows *flows, struct flow_table *table, uint32_t now)
{
	for (unsigned int settled = 0;
	     flows->swept < flows->sweep_end && settled < SETTLED_AT_ONCE;) {
		struct flow *flow = &table->flows[++flows->swept];

		if (wrapped_before(now, flow->expires) || !flow->in_use)
			continue;
		settled += entry_settle(flows, flow, &table->uses[flows->swept], now);
		flow_remove(table, flow);
	}
}

static void settings_read(struct host *host)
{
	long events = sysfs_number(-1, SYSCTL "events");

	host->flows.conntrack_exists = access(SYSCTL "count", F_OK) == 0;
	host->flows.conntrack_in_use = false;
	host->flows.tcp_timeout = sysfs_number(-1, SYSCTL "tcp_timeout_established");
	host->flows.udp_timeout = sysfs_number(-1, SYSCTL "udp_timeout");
	host->flows.udp_stream_timeout = sysfs_number(-1, SYSCTL "udp_timeout_stream");
	WRITE_ONCE(host->state->flow_counts.deaf,
		   host->flows.conntrack_exists && (events <= 0 || !host->flows.conntrack.events));
}

int flows_advance(struct host *host)
{
	struct flow_table *table = host->state->flows;
	struct host_flows *flows = &host->flows;
	uint64_t now = clock_boot();
	bool reclaiming;

	if (!table)
		return INT_MAX;
	if (flows->lost_count > LOST_NEIGHBOURS_MAX ||
	    (flows->lost_count && now >= flows->next_sweep))
		lost_neighbours_sweep(flows, table, flow_time(now));
	if (now >= flows->next_sweep) {
		flows->next_sweep = now + SWEEP_INTERVAL;
		if (flows->sweeps++ % SWEEP_SLICES == 0)
			settings_read(host);
		if (flows->swept == table->high_water)
			flows->swept = 0;
		flows->sweep_end = MIN(flows->swept + howmany(table->high_water, SWEEP_SLICES),
				       table->high_water);
	}
	expired_sweep(flows, table, flow_time(now));
	reclaiming = flow_table_reclaim(table, host->state->rcu);
	if (host->state->flow_counts.in_use != table->count)
		WRITE_ONCE(host->state->flow_counts.in_use, table->count);
	if (flows->swept < flows->sweep_end)
		return 0;
	return table->count || reclaiming ? (int)flow_time(flows->next_sweep - now) + 1 : INT_MAX;
}

int flows_open(struct host *host)
{
	if (!host->state->flows)
		return 0;
	crypto_shorthash_keygen(host->flows.late.key);
	conntrack_open(&host->flows.conntrack);
	settings_read(host);
	return host->flows.conntrack.events
		       ? host_watch(host, mnl_socket_get_fd(host->flows.conntrack.events),
				    KEY_CONNTRACK)
		       : 0;
}

void flows_close(struct host *host)
{
	const struct flow_table *table = host->state->flows;
	uint32_t now = flow_time(clock_boot());

	for (uint32_t i = 1; table && i <= table->high_water; i++)
		if (table->flows[i].in_use)
			entry_settle(&host->flows, &table->flows[i], &table->uses[i], now);
	conntrack_close(&host->flows.conntrack);
	if (host->flows.reach)
		reach_free(host->flows.reach);
}

void host_reach_set(struct host *host, struct reach *reach)
{
	struct reach *old = host->flows.reach;

	host_lock(host);
	host->flows.reach = reach;
	settings_read(host); /* a first rule may have brought conntrack into the kernel */
	host_unlock(host);
	if (old)
		reach_free(old);
}

void host_neighbour_lost(struct host *host, unsigned int port, uint64_t mac)
{
	struct host_flows *flows = &host->flows;

	host_lock(host);
	if (flows->lost_count < LOST_NEIGHBOURS_MAX) {
		flows->lost[flows->lost_count].port = (uint16_t)port;
		memcpy(flows->lost[flows->lost_count].mac, &mac, sizeof(flows->lost->mac));
	}
	flows->lost_count += flows->lost_count <= LOST_NEIGHBOURS_MAX;
	host_unlock(host);
}

/* The kernel routes by the addresses before NAT, or after, and checks the way back. */
static bool flow_is_within(const struct flow *flow, const struct prefix_table *prefixes)
{
	unsigned int family = flow_family(flow->id), len = family_bits(family) / 8;

	for (size_t i = 0; i < 4; i++)
		if (prefix_lookup(prefixes, family, flow->addresses + i * len))
			return true;
	return false;
}

/* Whether it leaves in clear for an address that has just become a tunnel's. */
static bool flow_is_claimed(const struct flow *flow, const struct routes *old,
			    const struct routes *new)
{
	unsigned int family = flow_family(flow->id), ours = ROUTE_SECRET | ROUTE_WIDE;
	const uint8_t *to = flow_new_addresses(flow, family) + family_bits(family) / 8;
	const struct route *route, *before;

	if (flow->action.link >= LINK_TUNNEL)
		return false;
	route = routes_lookup(new, family, to);
	if (route->kind != ROUTE_TUNNEL && route->kind != ROUTE_BLACKHOLE && !(route->flags & ours))
		return false;
	before = routes_lookup(old, family, to);
	return route->kind != before->kind || (route->flags ^ before->flags) & ours;
}

static void flow_reroute(struct flow *flow, const struct routes *old, const struct routes *new,
			 const struct prefix_table *changed, uint32_t now)
{
	if (flow_is_claimed(flow, old, new))
		flow_end(flow, now);
	else if (changed && flow_is_within(flow, changed))
		flow_doubt(flow, now);
}

void host_routes_changed(struct host *host, const struct routes *old,
			 const struct prefix_table *changed)
{
	struct flow_table *table = host->state->flows;

	for (uint32_t i = 1, end = i; table && i == end; background_yield()) {
		uint32_t now = flow_time(clock_boot());

		host_lock(host);
		for (end += SLICE_FLOWS; table->count && i <= table->high_water && i < end; i++)
			if (table->flows[i].in_use)
				flow_reroute(&table->flows[i], old, host->state->routes, changed,
					     now);
		host_unlock(host);
	}
}

size_t host_flows_list(struct host *host, size_t *cursor, struct flow_listing *out)
{
	const struct flow_table *table = host->state->flows;
	size_t count = 0, at = *cursor + 1, end = at + (size_t)8 * FLOWS_LISTED_AT_ONCE;
	uint32_t now;

	if (!table || *cursor >= table->capacity) {
		*cursor = SIZE_MAX;
		return 0;
	}
	host_lock(host);
	now = flow_time(clock_boot());
	for (; at <= table->high_water && at < end && count < FLOWS_LISTED_AT_ONCE; at++) {
		const struct flow *flow = &table->flows[at];
		const struct flow_use *use = &table->uses[at];

		if (flow->in_use && wrapped_before(now, flow->expires))
			out[count++] = (struct flow_listing){
				flow_summarise(flow), READ_ONCE(use->packets),
				READ_ONCE(use->bytes), now - flow->born,
				(uint32_t)MAX((int32_t)(now - READ_ONCE(use->used)), 0)
			};
	}
	*cursor = at > table->high_water ? SIZE_MAX : at - 1;
	host_unlock(host);
	return count;
}
