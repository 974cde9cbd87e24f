/* SPDX-License-Identifier: BSD-3-Clause */
/* Collects work items in the order in which they were dealt, and sends them. tx stage. */
#include "tx.h"

#include <sys/random.h>

#include <rte_cycles.h>

#include "moonlane/util/clock.h"

/* Long enough for a NIC to send a burst of full frames at 10 Gbit/s. */
#define RETRY_MICROSECONDS 100
#define STALL_LIMIT_MILLISECONDS 50 /* for a port's backlog */
#define ITEMS_A_POLL 4

/*
 * Fragments a sealed packet. This is needed where the tunnel's MTU exceeds what the path carries.
 */
static COLD void sealed_fragment(struct tx *tx, const struct path *path, struct rte_mbuf *buffer)
{
	const struct port *port = &tx->state->ports[path->port];
	unsigned int ether_len = port_ether_len(port);
	const uint8_t *frame = buffer_data(buffer);
	struct fragmenter fragmenter = {
		.ip = frame + ether_len,
		.len = buffer->data_len - ether_len,
		.mtu = path->header_len + path->fit + AEAD_TAG_LEN - ether_len,
		.id = htonl(tx->fragment_id++),
	};
	struct rte_mbuf *piece;

	while ((piece = buffer_fragment(tx->state, tx->counters, &fragmenter)))
		tx_packet(tx, port, mac_load(frame), ip_family(fragmenter.ip), piece,
			  piece->data_len);
	rte_pktmbuf_free(buffer);
}

static void sealed_send(struct tx *tx, struct item *item)
{
	/* Usually all leave by one port, and then tx need not touch their mbufs or their data. */
	if (LIKELY(!item->mixed)) {
		tx_transmit(tx, item->port, item->frames, item->count, item->bytes);
		return;
	}
	for (unsigned int i = 0; i < item->count; i++) {
		const struct path *path = &item->seal.clones[item->packets[i].clone].path;

		if (item->packets[i].flags & PACKET_FRAGMENT)
			sealed_fragment(tx, path, item->frames[i]);
		else
			tx_frame(tx, path->port, item->frames[i], item->frames[i]->pkt_len);
	}
}

void tx_finish(struct tx *tx, struct item *item)
{
	CAPTURE(tx->counters, capture_collected, item);
	if (item->job == ITEM_SEAL) {
		sealed_send(tx, item);
	} else {
		tx->now = clock_boot();
		tx->routes = ACQUIRE(tx->state->routes);
		tx_burst(tx, item);
	}
	tx_flush(tx);
	if (tx->hairpinned)
		pipe_wake(&tx->pipeline->hairpin);
	tx->hairpinned = false;
	COUNT(tx->counters->packets, item->count);
	PUBLISH(tx->state->finished, tx->state->finished + 1);
}

static void frame_take(struct tx *tx, const struct message *message)
{
	const struct port *port = &tx->state->ports[message->id];
	unsigned int len = message->len - ETHER_LEN;
	struct rte_mbuf *buffer;
	uint8_t *frame;

	if (message->len < ETHER_LEN || len > port->mtu) {
		COUNT(tx->counters->drops[message->len < ETHER_LEN ? DROP_MALFORMED
								   : DROP_FRAME_TOO_LONG],
		      1);
		return;
	}
	buffer = buffer_new(tx->state, tx->counters, message->data + ETHER_LEN, len);
	if (!buffer)
		return;
	len += port_ether_write(port, buffer_data(buffer), 0,
				((struct ether *)message->data)->type);
	buffer_frame(buffer, -(int)port_ether_len(port), len);
	frame = buffer_data(buffer);
	memcpy(frame, message->data, offsetof(struct ether, type));
	tx_frame(tx, port->id, buffer, len);
}

static void message_take(struct tx *tx, const struct message *message)
{
	struct rte_mbuf *buffer;

	if (message->kind == MESSAGE_FRAME) {
		frame_take(tx, message);
	} else if (message->kind == MESSAGE_OUTER) {
		buffer = buffer_new(tx->state, tx->counters, message->data, message->len);
		if (buffer)
			tx_to_neighbour(tx, NULL, message->id, &message->next_hop, buffer);
	} else {
		tx_sweep(tx);
	}
}

static bool queue_serve(struct tx *tx, struct queue *queue)
{
	const struct message *message;

	if (LIKELY(!queue_backlog(queue)))
		return false;
	tx->now = clock_boot();
	for (unsigned int i = 0; i < ITEM_PACKETS && (message = queue_peek(queue)); i++) {
		message_take(tx, message);
		queue_pop(queue);
	}
	tx_flush(tx);
	return true;
}

static void held_poll(struct tx *tx)
{
	if (UNLIKELY(tx->hold.count != tx->counters->held))
		WRITE_ONCE(tx->counters->held, tx->hold.count);
	if (LIKELY(!tx->hold.count))
		return;
	tx->now = clock_boot();
	if (tx->now >= tx->next_sweep) {
		tx_sweep(tx);
		tx_flush(tx);
	}
}

/* Waiting for the worker whose turn it is restores the order without any sorting. */
static bool workers_collect(struct tx *tx)
{
	const struct pipeline *pipeline = tx->pipeline;
	unsigned int count = 0;

	for (; count < MIN(pipeline->worker_count, ITEMS_A_POLL); count++) {
		struct item *item = pipe_pop(&pipeline->from_worker[tx->next_worker]);

		if (!item)
			break;
		if (++tx->next_worker == pipeline->worker_count)
			tx->next_worker = 0;
		tx_finish(tx, item);
	}
	return count;
}

bool tx_poll(struct tx *tx)
{
	struct queue *queues = tx->state->queues;
	bool worked = workers_collect(tx);

	worked |= queue_serve(tx, &queues[CONTROL_TO_TX]);
	worked |= queue_serve(tx, &queues[HOST_TO_TX]);
	worked |= queue_serve(tx, &queues[RX_TO_TX]);
	held_poll(tx);
	if (LIKELY(!tx->backlogged))
		return worked;
	tx_send_backlog(tx);
	return true;
}

int tx_open(struct tx *tx, struct state *state, const struct pipeline *pipeline)
{
	tx->state = state;
	tx->pipeline = pipeline;
	tx->counters = &state->stages[STAGE_TX];
	tx->stall_limit_cycles = rte_get_tsc_hz() / 1000 * STALL_LIMIT_MILLISECONDS;
	tx->retry_cycles = rte_get_tsc_hz() / 1000000 * RETRY_MICROSECONDS;
	if (getrandom(&tx->fragment_id, sizeof(tx->fragment_id), 0) < 0)
		return -errno;
	return hold_open(&tx->hold, TX_HOLD_QUEUES, TX_HOLD_BUFFERS);
}

void tx_close(struct tx *tx)
{
	hold_close(&tx->hold);
}
