/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Moves flows between the kernel and the fast path without reordering them. rx and tx stages.
 *
 * A packet may not take its flow while an earlier one is still in the kernel. So it is deferred
 * until a barrier has passed, and the flow's later packets queue behind it. Once the last of them
 * has left, the flow is active, and the fast loops take it. A packet that only the kernel may
 * forward makes it inactive again.
 */
#include "flow_gate.h"

/* Milliseconds until a probe is repeated, if the host thread has not got to it. */
#define PROBE_RETRY_MIN 25
#define PROBE_RETRY_MAX 60

/* One packet, and what the table has for it. */
struct candidate {
	enum flow_packet_kind kind;
	unsigned int slot; /* in `waiting` */
	uint32_t index;
	struct flow_use *use; /* or NULL */
	bool fits;	      /* the flow may carry it, order aside */
};

void flow_gate_open(struct flow_gate *gate, struct state *state, enum flow_user user)
{
	gate->table = state->flows;
	if (gate->table)
		gate->view = (struct flow_view){ .flows = gate->table->flows,
						 .uses = gate->table->uses };
	gate->state = state;
	gate->counters =
		&state->stages[user == FLOW_USER_TX ? STAGE_TX + LANE_IN : STAGE_RX + user];
	gate->user = user;
}

/* The number of the first barrier that follows all that has been sent so far. It is never 0. */
static uint32_t barrier_next(const struct flow_gate *gate)
{
	uint32_t next = gate->state->barriers[BARRIER_FLOWS + gate->user].asked + 1;

	return next ? next : 1;
}

/* What the data path checks when a packet comes back from the kernel. */
static bool flow_is_permitted(const struct state *state, const struct flow *flow)
{
	unsigned int family = flow_family(flow->id), link = flow->action.link;
	const uint8_t *destination = flow_new_addresses(flow, family) + family_bits(family) / 8;

	if (link >= LINK_TUNNEL)
		return !READ_ONCE(state->tunnels[link - LINK_TUNNEL].gated);
	return !(state->ports[link].role & ROLE_WAN) ||
	       !address_shuns_wan(state, ACQUIRE(state->routes), family, destination, true);
}

static struct candidate candidate_of(const struct flow_gate *gate, const struct message *message,
				     const uint8_t *data)
{
	bool framed = message->kind == MESSAGE_FRAME;
	const uint8_t *ip = data + (framed ? ETHER_LEN : 0);
	unsigned int len = message->len - (framed ? ETHER_LEN : 0), family = ip_family(ip);
	union flow_id id = flow_origin(message->id + (framed ? 0 : LINK_TUNNEL), message->inbound);
	struct candidate packet = { .kind = flow_read(id, ip, len, &id) };
	const struct flow *flow;
	uint32_t hash;

	if (!packet.kind)
		return packet;
	hash = flow_hash(gate->table, family, id, ip_source(family, ip));
	packet.slot = hash % FLOW_WAITING_SLOTS;
	packet.index = flow_search(gate->view.flows, flow_chain(gate->table, hash), family, id,
				   ip_source(family, ip));
	if (!packet.index)
		return packet;
	flow = &gate->table->flows[packet.index];
	packet.use = &gate->table->uses[packet.index];
	if (!packet.use->barrier)
		packet.use->barrier = barrier_next(gate);
	packet.fits = packet.kind == FLOW_PACKET_PLAIN && len <= READ_ONCE(flow->longest) &&
		      !flow_has_expired(&gate->view, flow) && flow_is_permitted(gate->state, flow);
	return packet;
}

static void probe_offer(struct flow_gate *gate, const struct candidate *packet,
			struct message message, const uint8_t *data)
{
	const struct flow *flow = &gate->table->flows[packet->index];
	uint32_t left = READ_ONCE(flow->expires) - gate->view.now;

	if (!flow_is_due(&gate->view, flow) || flow_is_probed(&gate->view, packet->use))
		return;
	message.flow = FLOW_MARK_PROBE;
	message_send(&gate->state->queues[FLOWS_TO_HOST_PROBES + gate->user], message, data);
	packet->use->probed_version = gate->view.versions.latest;
	packet->use->next_probe =
		gate->view.now + MIN(MAX(left / 4, PROBE_RETRY_MIN), PROBE_RETRY_MAX);
}

static bool kernel_send(struct flow_gate *gate, const struct candidate *packet,
			struct message message, enum queue_id queue, const uint8_t *data)
{
	if (packet->use)
		packet->use->barrier = barrier_next(gate);
	if (packet->kind == FLOW_PACKET_PLAIN)
		message.flow = FLOW_MARK_PLAIN;
	else if (packet->kind == FLOW_PACKET_STATE)
		message.flow = FLOW_MARK_STATE;
	return message_send(&gate->state->queues[queue], message, data);
}

uint32_t flow_gate_offer(struct flow_gate *gate, struct message message, enum queue_id queue,
			 const uint8_t *data, bool *refused)
{
	struct candidate packet = { 0 };

	message.inbound = gate->user != FLOW_USER_RX_OUT;
	if (gate->table)
		packet = candidate_of(gate, &message, data);
	if (packet.fits && packet.use->active) {
		probe_offer(gate, &packet, message, data);
		return packet.index;
	}
	if (packet.use)
		packet.use->active = false;
	if (!packet.kind || (!packet.fits && !gate->waiting[packet.slot])) {
		*refused = !kernel_send(gate, &packet, message, queue, data);
		return 0;
	}
	message.deferred.barrier = packet.fits ? packet.use->barrier : gate->passed;
	message.deferred.queue = queue;
	*refused = !message_send(flow_gate_deferred(gate), message, data);
	gate->waiting[packet.slot] += !*refused;
	return 0;
}

static bool barrier_has_passed(struct flow_gate *gate, uint32_t number)
{
	enum barrier_id id = BARRIER_FLOWS + gate->user;
	uint32_t asked = gate->state->barriers[id].asked;

	if (gate->passed != asked && barrier_passed(gate->state, id))
		gate->passed = asked;
	if (!wrapped_before(gate->passed, number))
		return true;
	if (gate->passed == asked)
		barrier_ask(gate->state, id);
	return false;
}

const struct message *flow_gate_resume(struct flow_gate *gate, uint32_t *index)
{
	const struct message *message = queue_peek(flow_gate_deferred(gate));
	struct candidate packet;

	if (!message || !barrier_has_passed(gate, message->deferred.barrier))
		return NULL;
	packet = candidate_of(gate, message, message->data);
	gate->waiting[packet.slot]--;
	*index = packet.fits && !wrapped_before(gate->passed, packet.use->barrier) ? packet.index
										   : 0;
	if (*index) {
		packet.use->active = !gate->waiting[packet.slot];
		probe_offer(gate, &packet, *message, message->data);
	} else if (!kernel_send(gate, &packet, *message, message->deferred.queue, message->data)) {
		COUNT(gate->counters->drops[DROP_HOST_QUEUE_FULL], 1);
	}
	return message;
}
