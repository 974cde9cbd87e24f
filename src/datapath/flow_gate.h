/* SPDX-License-Identifier: BSD-3-Clause */
/* Decides whether a packet that the kernel would forward takes its learned flow instead. rx, tx. */
#pragma once

#include "item.h"
#include "moonlane/flow/table.h"
#include "moonlane/state/state.h"

#define FLOW_WAITING_SLOTS 8192

/* What is read for each packet. A fast loop copies it, or each write to a packet would reload it.
 */
struct flow_view {
	const struct flow *flows;
	struct flow_use *uses;
	uint32_t now; /* these are read anew for each burst */
	struct flow_versions versions;
};

/* Each stage that hands the kernel packets has one. */
struct flow_gate {
	struct flow_table *table; /* or NULL */
	struct flow_view view;
	struct state *state;
	struct counters *counters;
	enum flow_user user;
	uint32_t passed; /* the last of its barriers that has */
	/* By a flow's hash: its packets in the queue of deferred ones. */
	uint16_t waiting[FLOW_WAITING_SLOTS];
};

void flow_gate_open(struct flow_gate *gate, struct state *state, enum flow_user user);

INLINE void flow_gate_enter(struct flow_gate *gate, uint64_t now)
{
	gate->view.now = flow_time(now);
	gate->view.versions.required = ACQUIRE(gate->state->flow_versions.required);
	gate->view.versions.latest = ACQUIRE(gate->state->flow_versions.latest);
}

/*
 * The general code's way to the kernel. Returns the index of the flow by which the caller is to
 * forward the packet. Or else 0: it has then copied the message into a queue, or sets *refused.
 */
uint32_t flow_gate_offer(struct flow_gate *gate, struct message message, enum queue_id queue,
			 const uint8_t *data, bool *refused);

INLINE struct queue *flow_gate_deferred(const struct flow_gate *gate)
{
	return &gate->state->queues[FLOWS_DEFERRED + gate->user];
}

/*
 * The oldest deferred packet if it may go on, or NULL. *index is its flow, or 0 if the kernel has
 * got it. Pop it from the queue afterwards.
 */
const struct message *flow_gate_resume(struct flow_gate *gate, uint32_t *index);

INLINE bool flow_is_due(const struct flow_view *view, const struct flow *flow)
{
	return wrapped_before(ACQUIRE(flow->version), view->versions.latest) ||
	       !wrapped_before(view->now, READ_ONCE(flow->check_at));
}

/* NAT can give a forwarded packet the host's address, but its TTL then lacks a hop. */
static inline bool packet_was_forwarded(const struct routes *routes, const uint8_t *ip)
{
	unsigned int family = ip_family(ip), ttl = ip_ttl(family, ip);

	return route_forwards(routes_lookup(routes, family, ip_source(family, ip))) ||
	       (ttl != DEFAULT_TTL && ttl != UINT8_MAX &&
		route_forwards(routes_lookup(routes, family, ip_destination(family, ip))));
}

/*
 * Whether the address is a tunnel's or a LAN's. The kernel sends such packets to the WAN when a
 * guard is deleted or a port is set down. Policy rules can mean it to, and so can a socket of the
 * host's that is bound to the WAN, where a LAN's address may exist again.
 */
static inline bool address_shuns_wan(const struct state *state, const struct routes *routes,
				     unsigned int family, const uint8_t *address, bool forwarded)
{
	const struct route *route;

	if (READ_ONCE(state->rules.policy) & family_bit(family))
		return false;
	route = routes_lookup(routes, family, address);
	if (!forwarded)
		return route->flags & ROUTE_SECRET;
	return route->flags & (ROUTE_SECRET | ROUTE_DEAD_LAN) ||
	       (route->kind == ROUTE_PORT && !(route->flags & ROUTE_DEFAULT) &&
		state->ports[route->link].role == ROLE_LAN);
}

INLINE bool flow_has_expired(const struct flow_view *view, const struct flow *flow)
{
	return wrapped_before(ACQUIRE(flow->version), view->versions.required) ||
	       !wrapped_before(view->now, READ_ONCE(flow->expires));
}

/* For a flow that is due: whether a probe is on its way. */
INLINE bool flow_is_probed(const struct flow_view *view, const struct flow_use *use)
{
	return use->probed_version == view->versions.latest &&
	       wrapped_before(view->now, use->next_probe);
}

/* For the fast loops: whether the flow, which may be 0, carries a plain packet with no more ado. */
INLINE bool flow_is_open(const struct flow_view *view, uint32_t index, unsigned int len)
{
	const struct flow *flow = &view->flows[index];
	const struct flow_use *use = &view->uses[index];

	return LIKELY(use->active && len <= READ_ONCE(flow->longest)) &&
	       (LIKELY(!flow_is_due(view, flow)) ||
		(flow_is_probed(view, use) && !flow_has_expired(view, flow)));
}

/* Counts a packet in, and rewrites it but for its TTL. */
INLINE const struct flow_action *flow_pass(const struct flow_view *view, uint32_t index,
					   unsigned int family, uint8_t *ip, unsigned int len)
{
	const struct flow *flow = &view->flows[index];
	struct flow_use *use = &view->uses[index];

	COUNT(use->packets, 1);
	COUNT(use->bytes, len);
	WRITE_ONCE(use->used, view->now);
	flow_rewrite(flow, family, ip);
	return &flow->action;
}

/* The flows of a burst's packets, looked up together so that the cache misses overlap. */
struct flow_burst {
	bool found;
	uint32_t indices[ITEM_PACKETS]; /* at first the hash; in the end the flow, or 0 */
	struct flow_lookup {
		union flow_id id;
		uint8_t *ip; /* NULL if the packet is not plain */
		unsigned int len;
	} packets[ITEM_PACKETS];
};

/* Call for each packet, with a `len` of 0 if its IP header is not plain. */
INLINE void flow_burst_add(const struct flow_table *table, struct flow_burst *burst, unsigned int i,
			   union flow_id origin, unsigned int family, uint8_t *ip, unsigned int len)
{
	union flow_id id;
	uint32_t hash;

	burst->packets[i].ip = NULL;
	if (UNLIKELY(!len || !flow_read_plain(origin, family, ip, len, &id)))
		return;
	hash = flow_hash(table, family, id, ip_source(family, ip));
	__builtin_prefetch(&table->heads[hash & table->mask]);
	burst->indices[i] = hash;
	burst->packets[i] = (struct flow_lookup){ id, ip, len };
}

/* Then turns the hashes into chains. flow_burst_search finishes each look-up. */
INLINE void flow_burst_fetch(const struct flow_table *table, struct flow_burst *burst,
			     unsigned int first, unsigned int count)
{
	for (unsigned int i = first; i < count; i++) {
		uint32_t index = burst->packets[i].ip ? flow_chain(table, burst->indices[i]) : 0;

		__builtin_prefetch(&table->flows[index]);
		__builtin_prefetch(&table->uses[index], 1);
		burst->indices[i] = index;
	}
	burst->found = true;
}

INLINE uint32_t flow_burst_search(const struct flow_view *view, const struct flow_burst *burst,
				  unsigned int i, unsigned int family)
{
	const struct flow_lookup *packet = &burst->packets[i];

	return burst->indices[i] && LIKELY(flow_family(packet->id) == family)
		       ? flow_search(view->flows, burst->indices[i], family, packet->id,
				     ip_source(family, packet->ip))
		       : 0;
}
