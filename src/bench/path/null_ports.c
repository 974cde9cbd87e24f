/* SPDX-License-Identifier: BSD-3-Clause */
/* Two in-memory ports. The callbacks run on the data cores, the rest on the benchmark's thread. */
#include "null_ports.h"

#include <errno.h>
#include <poll.h>

#include <rte_ethdev.h>
#include <rte_rcu_qsbr.h>

#define IN_FLIGHT_MAX 1024 /* unpaced: as many as the gateway must take without loss */
#define NIC_RING 4096	   /* paced: what waits beyond this is missed, as in a NIC */
#define QUEUE_BYTES ((size_t)1 << 20)
#define PREFETCH_FRAMES 4
#define NEIGHBOUR_FRAME_MAX 110

const char *wire_device(enum side side)
{
	return side == SIDE_LAN ? "net_null0,no-rx=1" : "net_null1,no-rx=1";
}

static void mark_take(const struct wire *wire, const struct spell *spell, struct wire_mark *mark)
{
	mark->time = rte_rdtsc();
	mark->received = READ_ONCE(spell->received);
	mark->missed = spell->missed;
	for (unsigned int i = 0; i < wire->state->stage_count; i++) {
		const struct counters *stage = &wire->state->stages[i];

		mark->stages[i].packets = READ_ONCE(stage->packets);
		mark->stages[i].cycles = READ_ONCE(stage->cycles);
		mark->stages[i].driver_cycles = READ_ONCE(stage->driver_cycles);
	}
}

/* How many frames wait in the port. */
static uint64_t spell_waiting(struct spell *spell)
{
	uint64_t now = rte_rdtsc(), arrived, excess;

	if (!spell->start)
		PUBLISH(spell->start, now);
	if (spell->cycles_apart == 0)
		return MIN(spell->total, READ_ONCE(spell->received) + IN_FLIGHT_MAX) -
		       spell->offered;
	arrived = MIN(spell->total,
		      (uint64_t)((double)(now - spell->start) / spell->cycles_apart) + 1);
	excess = arrived - spell->offered - MIN(arrived - spell->offered, NIC_RING);
	spell->missed += excess;
	spell->next_frame = (spell->next_frame + excess) % spell->distinct;
	WRITE_ONCE(spell->offered, spell->offered + excess);
	return arrived - spell->offered;
}

static void frame_fill(struct rte_mbuf *buffer, const uint8_t *frame, unsigned int len)
{
	memcpy(rte_pktmbuf_mtod(buffer, void *), frame, len);
	buffer->data_len = (uint16_t)len;
	buffer->pkt_len = len;
}

/* Tells when a frame arrived, even if others before it were lost. The gateway ignores the field. */
static uint32_t *frame_number(struct rte_mbuf *buffer)
{
	return &buffer->packet_type;
}

/* Moves past so many frames. */
static void spell_advance(const struct wire *wire, struct spell *spell, unsigned int count)
{
	spell->next_frame = (spell->next_frame + count) % spell->distinct;
	if (!spell->from.time && spell->offered >= spell->total / 4)
		mark_take(wire, spell, &spell->from);
	if (spell->offered + count == spell->total)
		mark_take(wire, spell, &spell->to);
	PUBLISH(spell->offered, spell->offered + count);
}

static uint16_t spell_offer(struct wire *wire, struct spell *spell, struct rte_mbuf **buffers,
			    uint16_t count)
{
	size_t next = spell->next_frame, stride = spell->stride;

	if (rte_pktmbuf_alloc_bulk(wire->state->pool, buffers, count) != 0)
		return 0;
	for (unsigned int i = 0; i < count; i++) {
		const uint8_t *frame = spell->frames + next * stride;

		for (size_t at = 0; at < stride; at += 64)
			__builtin_prefetch(frame + PREFETCH_FRAMES * stride + 1024 + at);
		frame_fill(buffers[i], frame, spell->len_in);
		*frame_number(buffers[i]) = (uint32_t)(spell->offered + i);
		if (spell->side == SIDE_LAN)
			store64(rte_pktmbuf_mtod_offset(buffers[i], void *, spell->sequence_at),
				spell->offered + i);
		next = next + 1 == spell->distinct ? 0 : next + 1;
	}
	spell_advance(wire, spell, count);
	return count;
}

/* As a memif port does it. A NIC's driver does not copy what is shed either. */
static unsigned int port_shed(const struct shedder *shedder, shed_judge *judge, void *context)
{
	const struct wire_end *end = CONTAINER_OF(shedder, struct wire_end, shedder);
	struct spell *spell = ACQUIRE(end->wire->spell);
	struct span spans[DEVICE_BURST];
	uint64_t waiting;
	unsigned int count;

	if (!spell || spell->side != end->side || queue_backlog(&end->wire->in[end->side]))
		return 0;
	waiting = spell_waiting(spell);
	count = (unsigned int)MIN(waiting, DEVICE_BURST);
	for (size_t i = 0, next = spell->next_frame; i < count; i++) {
		spans[i] = (struct span){ spell->frames + next * spell->stride, spell->len_in };
		next = next + 1 == spell->distinct ? 0 : next + 1;
	}
	count = count ? judge(context, spans, count) : 0;
	if (count)
		spell_advance(end->wire, spell, count);
	return count;
}

static uint16_t port_receive(uint16_t port UNUSED, uint16_t queue UNUSED, struct rte_mbuf **buffers,
			     uint16_t none UNUSED, uint16_t room, void *context)
{
	const struct wire_end *end = context;
	struct wire *wire = end->wire;
	struct spell *spell = ACQUIRE(wire->spell);
	uint64_t waiting = spell && spell->side == end->side ? spell_waiting(spell) : 0;
	const struct message *message;
	uint16_t count = 0;

	/* Other frames share the traffic's fate if the ring is full. */
	while (count < room && (message = queue_peek(&wire->in[end->side]))) {
		buffers[count] = waiting < NIC_RING ? rte_pktmbuf_alloc(wire->state->pool) : NULL;
		if (buffers[count])
			frame_fill(buffers[count++], message->data, message->len);
		queue_pop(&wire->in[end->side]);
	}
	if (waiting && count < room)
		count += spell_offer(wire, spell, buffers + count,
				     (uint16_t)MIN(waiting, room - count));
	return count;
}

static void spell_observe(struct spell *spell, struct rte_mbuf *buffer, uint64_t position)
{
	if (spell->sample_count < WIRE_SAMPLES &&
	    position >= spell->sample_count * (spell->total / WIRE_SAMPLES | 1)) {
		spell->samples[spell->sample_count].position = position;
		memcpy(spell->samples[spell->sample_count++].frame,
		       rte_pktmbuf_mtod(buffer, void *), spell->len_out);
	}
	if (spell->cycles_apart != 0 && position % 17 == 0 &&
	    *frame_number(buffer) > spell->total / 4 && spell->latency_count < WIRE_LATENCIES)
		spell->latencies[spell->latency_count++] =
			rte_rdtsc() - ACQUIRE(spell->start) -
			(uint64_t)(*frame_number(buffer) * spell->cycles_apart);
}

static bool frame_is_traffic(const struct spell *spell, enum side side, struct rte_mbuf *buffer)
{
	const uint8_t *ip = rte_pktmbuf_mtod_offset(buffer, uint8_t *, ETHER_LEN);

	if (!spell || side == spell->side || buffer->data_len != spell->len_out)
		return false;
	/* A NIC reads the data without the CPU, so look only at what could be neighbour discovery.
	 */
	return buffer->data_len > NEIGHBOUR_FRAME_MAX ||
	       ip_next_header(ip_family(ip), ip) == IPPROTO_UDP;
}

static uint16_t port_send(uint16_t port UNUSED, uint16_t queue UNUSED, struct rte_mbuf **buffers,
			  uint16_t count, void *context)
{
	const struct wire_end *end = context;
	struct spell *spell = ACQUIRE(end->wire->spell);
	uint64_t received = spell ? spell->received : 0;

	for (unsigned int i = 0; i < count; i++) {
		struct message message = { .len = buffers[i]->data_len, .id = end->side };

		if (LIKELY(frame_is_traffic(spell, end->side, buffers[i])))
			spell_observe(spell, buffers[i], received++);
		else
			message_send(&end->wire->out, message,
				     rte_pktmbuf_mtod(buffers[i], void *));
	}
	if (spell)
		PUBLISH(spell->received, received);
	return count;
}

int wire_open(struct wire *wire, struct state *state)
{
	int error = wakeup_open(&wire->wakeup);

	wire->state = state;
	if (!error)
		error = queue_open(&wire->out, QUEUE_BYTES, &wire->wakeup);
	for (enum side side = SIDE_LAN; side <= SIDE_WAN && !error; side++) {
		uint16_t port = 0;

		wire->ends[side] = (struct wire_end){ wire, side, { port_shed } };
		error = queue_open(&wire->in[side], QUEUE_BYTES, &state->rx_wakeup);
		if (!error)
			error = rte_eth_dev_get_port_by_name(
				side == SIDE_LAN ? "net_null0" : "net_null1", &port);
		if (!error && (!rte_eth_add_rx_callback(port, 0, port_receive, &wire->ends[side]) ||
			       !rte_eth_add_tx_callback(port, 0, port_send, &wire->ends[side])))
			error = -rte_errno;
		if (!error)
			device_set_shedder(state->ports[side].device, &wire->ends[side].shedder);
	}
	return error;
}

void wire_close(struct wire *wire)
{
	if (!wire->state)
		return;
	queue_close(&wire->in[SIDE_LAN]);
	queue_close(&wire->in[SIDE_WAN]);
	queue_close(&wire->out);
	wakeup_close(&wire->wakeup);
}

void wire_play(struct wire *wire, struct spell *spell)
{
	PUBLISH(wire->spell, spell);
	for (uint64_t token = rte_rcu_qsbr_start(wire->state->rcu);
	     !spell && !rte_rcu_qsbr_check(wire->state->rcu, token, false);)
		poll(NULL, 0, 1);
}

void wire_send(void *wire, enum side side, const uint8_t *frame, unsigned int len)
{
	message_send(&((struct wire *)wire)->in[side], (struct message){ .len = (uint16_t)len },
		     frame);
}

void wire_serve(struct wire *wire, struct sites *sites)
{
	const struct message *message;

	wakeup_arm(&wire->wakeup);
	if (!queue_backlog(&wire->out) &&
	    poll(&(struct pollfd){ .fd = wire->wakeup.fd, .events = POLLIN }, 1, 5) > 0)
		wakeup_drain(&wire->wakeup);
	wakeup_disarm(&wire->wakeup);
	while ((message = queue_peek(&wire->out))) {
		sites_receive(sites, message->id, message->data, message->len);
		queue_pop(&wire->out);
	}
}
