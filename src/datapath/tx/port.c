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

	while (UNLIKELY(sent < count) && !(outbox->stuck && !sent) &&
	       rte_rdtsc() - start < tx->retry_cycles)
		sent += device_send(device, frames + sent, count - sent);
	if (UNLIKELY(!sent && !outbox->stuck))
		outbox->stuck_since = start;
	outbox->stuck = !sent;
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

/* A port that has taken nothing for so long is down, and its frames go at once. */
static bool port_is_dead(const struct tx *tx, const struct outbox *outbox)
{
	return outbox->stuck && rte_rdtsc() - outbox->stuck_since > tx->patience_cycles;
}

static void late_send(struct tx *tx, unsigned int port)
{
	struct outbox *outbox = &tx->outboxes[port];
	unsigned int bytes = frames_bytes(outbox->late, outbox->late_count);
	unsigned int sent = port_push(tx, port, outbox->late, outbox->late_count);

	outbox->late_count -= sent;
	memmove((void *)outbox->late, (void *)(outbox->late + sent),
		outbox->late_count * sizeof(void *));
	COUNT(tx->counters->ports[port].bytes,
	      bytes - frames_bytes(outbox->late, outbox->late_count));
	while (outbox->late_count && port_is_dead(tx, outbox))
		tx_drop(tx, outbox->late[--outbox->late_count], DROP_PORT_FULL);
	if (!outbox->late_count)
		tx->late &= ~(UINT32_C(1) << port);
}

void tx_send_late(struct tx *tx)
{
	for (uint32_t ports = tx->late; ports; ports &= ports - 1)
		late_send(tx, (unsigned int)__builtin_ctz(ports));
}

void tx_transmit(struct tx *tx, unsigned int port, struct rte_mbuf **frames, unsigned int count,
		 unsigned int bytes)
{
	struct outbox *outbox = &tx->outboxes[port];
	unsigned int sent = 0;

	if (UNLIKELY(outbox->late_count))
		late_send(tx, port);
	if (LIKELY(!outbox->late_count))
		sent = port_push(tx, port, frames, count);
	COUNT(tx->counters->ports[port].bytes, bytes - frames_bytes(frames + sent, count - sent));
	for (unsigned int i = sent; i < count; i++) {
		if (outbox->late_count == ARRAY_SIZE(outbox->late) || port_is_dead(tx, outbox)) {
			tx_drop(tx, frames[i], DROP_PORT_FULL);
			continue;
		}
		outbox->late[outbox->late_count++] = frames[i];
		tx->late |= UINT32_C(1) << port;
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
	struct hold_line *line = hold_find(&tx->hold, &key);
	struct rte_mbuf *evicted;

	if (mac) {
		while (line)
			packet_send(tx, port, mac, hold_take(&tx->hold, &line));
		packet_send(tx, port, mac, buffer);
		return;
	}
	*buffer_note(buffer) = from ? (struct note){ .from = from->id, .origin = ORIGIN_PEER }
				    : (struct note){ .origin = ORIGIN_SELF };
	evicted = hold_add(&tx->hold, &key, buffer, tx->now);
	if (!line && evicted != buffer)
		neighbour_ask(tx, &key);
	if (evicted)
		tx_drop(tx, evicted, DROP_NO_NEIGHBOUR);
}

static void packet_give_up(struct tx *tx, struct rte_mbuf *buffer)
{
	const struct note *note = buffer_note(buffer);
	const struct peer *peer =
		note->origin == ORIGIN_PEER ? state_peer(tx->state, note->from) : NULL;

	if (peer)
		tx_refuse(tx, peer, buffer, DROP_NO_NEIGHBOUR, ICMP_ERROR_NO_HOST, 0);
	else
		tx_drop(tx, buffer, DROP_NO_NEIGHBOUR);
}

static void line_sweep(struct tx *tx, struct hold_line *line, bool ask)
{
	struct hold_key key = line->key;
	uint64_t mac = tx_neighbour_mac(tx, key.id, key.addr.family, key.addr.bytes);

	while (line && mac)
		packet_send(tx, key.id, mac, hold_take(&tx->hold, &line));
	while (line && tx->now - hold_oldest(line) > NEIGHBOUR_WAIT)
		packet_give_up(tx, hold_take(&tx->hold, &line));
	if (line && ask)
		neighbour_ask(tx, &key);
}

void tx_sweep(struct tx *tx)
{
	bool due = tx->now >= tx->next_sweep;
	struct hold_line *line, *next;

	if (due)
		tx->next_sweep = tx->now + WG_TICK;
	for (line = LIST_FIRST(&tx->hold.lines); line; line = next) {
		next = LIST_NEXT(line, all);
		line_sweep(tx, line, due);
	}
	if (tx->hairpinned)
		pipe_wake(&tx->pipeline->hairpin);
}
