/* SPDX-License-Identifier: BSD-3-Clause */
/* Hands frames to their devices, and holds packets whose neighbour is unknown. tx stage. */
#include <rte_cycles.h>

#include "moonlane/device/device.h"
#include "tx.h"

/* Returns how many frames the device has taken. */
static unsigned int port_push(struct tx *tx, unsigned int port, struct rte_mbuf **frames,
			      unsigned int count)
{
	struct device *device = tx->state->ports[port].device;
	struct outbox *outbox = &tx->outboxes[port];
	uint64_t start = rte_rdtsc();
	unsigned int sent = device_send(device, frames, count);

	while (UNLIKELY(sent < count) && !(outbox->stalled && !sent) &&
	       rte_rdtsc() - start < tx->retry_cycles)
		sent += device_send(device, frames + sent, count - sent);
	if (UNLIKELY(!sent && !outbox->stalled))
		outbox->stalled_since = start;
	outbox->stalled = !sent;
	COUNT(tx->counters->driver_cycles, rte_rdtsc() - start);
	COUNT(tx->counters->ports[port].packets, sent);
	return sent;
}

static unsigned int frames_bytes(struct rte_mbuf *const *frames, unsigned int count)
{
	unsigned int bytes = 0;

	for (unsigned int i = 0; i < count; i++)
		bytes += frames[i]->pkt_len;
	return bytes;
}

/* A port that has taken nothing for so long is down, and its frames are dropped without waiting. */
static bool port_is_dead(const struct tx *tx, const struct outbox *outbox)
{
	return outbox->stalled && rte_rdtsc() - outbox->stalled_since > tx->stall_limit_cycles;
}

static void backlog_send(struct tx *tx, unsigned int port)
{
	struct outbox *outbox = &tx->outboxes[port];
	unsigned int bytes = frames_bytes(outbox->backlog, outbox->backlog_count);
	unsigned int sent = port_push(tx, port, outbox->backlog, outbox->backlog_count);

	outbox->backlog_count -= sent;
	memmove((void *)outbox->backlog, (void *)(outbox->backlog + sent),
		outbox->backlog_count * sizeof(void *));
	COUNT(tx->counters->ports[port].bytes,
	      bytes - frames_bytes(outbox->backlog, outbox->backlog_count));
	while (outbox->backlog_count && port_is_dead(tx, outbox))
		tx_drop(tx, outbox->backlog[--outbox->backlog_count], DROP_PORT_FULL);
	if (!outbox->backlog_count)
		tx->backlogged &= ~(UINT32_C(1) << port);
}

void tx_send_backlog(struct tx *tx)
{
	for (uint32_t ports = tx->backlogged; ports; ports &= ports - 1)
		backlog_send(tx, (unsigned int)__builtin_ctz(ports));
}

void tx_transmit(struct tx *tx, unsigned int port, struct rte_mbuf **frames, unsigned int count,
		 unsigned int bytes)
{
	struct outbox *outbox = &tx->outboxes[port];
	unsigned int sent = 0;

	if (UNLIKELY(outbox->backlog_count))
		backlog_send(tx, port);
	if (LIKELY(!outbox->backlog_count))
		sent = port_push(tx, port, frames, count);
	COUNT(tx->counters->ports[port].bytes, bytes - frames_bytes(frames + sent, count - sent));
	for (unsigned int i = sent; i < count; i++) {
		if (outbox->backlog_count == ARRAY_SIZE(outbox->backlog) ||
		    port_is_dead(tx, outbox)) {
			tx_drop(tx, frames[i], DROP_PORT_FULL);
			continue;
		}
		outbox->backlog[outbox->backlog_count++] = frames[i];
		tx->backlogged |= UINT32_C(1) << port;
	}
}

void tx_flush(struct tx *tx)
{
	for (; tx->filled; tx->filled &= tx->filled - 1) {
		unsigned int port = (unsigned int)__builtin_ctz(tx->filled);
		struct outbox *outbox = &tx->outboxes[port];

		if (outbox->count)
			tx_transmit(tx, port, outbox->frames, outbox->count, outbox->bytes);
		outbox->count = outbox->bytes = 0;
	}
}

static void neighbour_ask(struct tx *tx, const struct hold_key *key)
{
	message_send(
		&tx->state->queues[TX_TO_CONTROL],
		(struct message){ .kind = MESSAGE_NEIGHBOUR, .id = key->id, .next_hop = key->addr },
		NULL);
}

static void packet_send(struct tx *tx, unsigned int port, uint64_t mac, struct rte_mbuf *buffer)
{
	tx_packet(tx, &tx->state->ports[port], mac, ip_family(buffer_data(buffer)), buffer,
		  buffer->data_len);
}

void tx_to_neighbour(struct tx *tx, const struct peer *from, unsigned int port,
		     const struct addr *next_hop, struct rte_mbuf *buffer)
{
	uint64_t mac = tx_neighbour_mac(tx, port, next_hop->family, next_hop->bytes);
	struct hold_key key = { port, *next_hop };
	struct hold_queue *queue = hold_find(&tx->hold, &key);
	struct rte_mbuf *evicted;

	if (mac) {
		while (queue)
			packet_send(tx, port, mac, hold_take(&tx->hold, &queue));
		packet_send(tx, port, mac, buffer);
		return;
	}
	*buffer_meta(buffer) =
		from ? (struct buffer_meta){ .from = from->id, .origin = ORIGIN_PEER }
		     : (struct buffer_meta){ .origin = ORIGIN_SELF };
	evicted = hold_add(&tx->hold, &key, buffer, tx->now);
	if (!queue && evicted != buffer)
		neighbour_ask(tx, &key);
	if (evicted)
		tx_drop(tx, evicted, DROP_NO_NEIGHBOUR);
}

static void packet_expire(struct tx *tx, struct rte_mbuf *buffer)
{
	const struct buffer_meta *meta = buffer_meta(buffer);
	const struct peer *peer =
		meta->origin == ORIGIN_PEER ? state_peer(tx->state, meta->from) : NULL;

	if (peer)
		tx_refuse(tx, peer, buffer, DROP_NO_NEIGHBOUR, ICMP_ERROR_NO_HOST, 0);
	else
		tx_drop(tx, buffer, DROP_NO_NEIGHBOUR);
}

static void hold_queue_sweep(struct tx *tx, struct hold_queue *queue, bool ask)
{
	struct hold_key key = queue->key;
	uint64_t mac = tx_neighbour_mac(tx, key.id, key.addr.family, key.addr.bytes);

	while (queue && mac)
		packet_send(tx, key.id, mac, hold_take(&tx->hold, &queue));
	while (queue && tx->now - hold_oldest(queue) > NEIGHBOUR_WAIT)
		packet_expire(tx, hold_take(&tx->hold, &queue));
	if (queue && ask)
		neighbour_ask(tx, &key);
}

void tx_sweep(struct tx *tx)
{
	bool due = tx->now >= tx->next_sweep;
	struct hold_queue *queue, *next;

	if (due)
		tx->next_sweep = tx->now + WG_TICK;
	for (queue = LIST_FIRST(&tx->hold.queues); queue; queue = next) {
		next = LIST_NEXT(queue, all);
		hold_queue_sweep(tx, queue, due);
	}
	if (tx->hairpinned)
		pipe_wake(&tx->pipeline->hairpin);
}
