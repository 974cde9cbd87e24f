/* SPDX-License-Identifier: BSD-3-Clause */
/* The tx stage: restores order, checks for replays, routes opened packets, and transmits. */
#pragma once

#include "buffer.h"
#include "hold.h"
#include "moonlane/icmp.h"
#include "pipe.h"

#define TX_HOLD_LINES \
	512 /* the kernel's table has 1,024 neighbours by default, for the whole host */
#define TX_HOLD_BUFFERS 2048

struct outbox {
	unsigned int count, bytes;
	bool stuck; /* the device took nothing more last time, so it gets no second try */
	struct rte_mbuf *frames[ITEM_PACKETS];
};

struct tx {
	struct state *state;
	struct counters *counters;
	const struct routes *routes; /* for the item at hand */
	uint64_t now;
	const struct pipeline *pipeline;
	unsigned int next_worker;
	uint32_t filled; /* a bit for each outbox with frames */
	bool hairpinned;
	uint32_t fragment_id;
	uint64_t retry_cycles;
	uint64_t next_sweep;
	struct icmp_limit icmp_limit;
	struct outbox outboxes[PORTS_MAX];
	struct hold hold;
};

/* tx.c. Returns 0 or a negative errno. */
int tx_open(struct tx *tx, struct state *state, const struct pipeline *pipeline);
void tx_close(struct tx *tx);
/* Does what there is to do, without blocking. Returns whether there was anything. */
bool tx_poll(struct tx *tx);
/* Sends what a worker has made of the item that was dealt next. */
void tx_finish(struct tx *tx, struct item *item);

/* tx_opened.c */
void tx_opened(struct tx *tx, struct item *item);

/* tx_port.c */
void tx_transmit(struct tx *tx, unsigned int port, struct rte_mbuf **frames, unsigned int count,
		 unsigned int bytes);
void tx_flush(struct tx *tx);
/* Takes an IP packet, which waits if the neighbour's MAC is not known yet. */
void tx_to_neighbour(struct tx *tx, unsigned int port, const struct addr *next_hop,
		     struct rte_mbuf *buffer);
/* Lets held packets go if they can, and drops those that have waited too long. */
void tx_sweep(struct tx *tx);

INLINE void tx_drop(struct tx *tx, struct rte_mbuf *buffer, enum drop reason)
{
	buffer_drop(tx->counters, buffer, reason);
}

/* Takes a whole frame of that length. It leaves at the next flush, or before. */
INLINE void tx_frame(struct tx *tx, unsigned int port, struct rte_mbuf *buffer, unsigned int len)
{
	struct outbox *outbox = &tx->outboxes[port];

	if (UNLIKELY(outbox->count == ARRAY_SIZE(outbox->frames)))
		tx_flush(tx);
	outbox->frames[outbox->count++] = buffer;
	outbox->bytes += len;
	tx->filled |= UINT32_C(1) << port;
}

/* Takes an IP packet of that length. */
INLINE void tx_packet(struct tx *tx, const struct port *port, uint64_t mac, unsigned int family,
		      struct rte_mbuf *buffer, unsigned int len)
{
	unsigned int ether_len =
		port_ether_write(port, buffer_data(buffer), mac, family_ether_type(family));

	buffer_frame(buffer, -(int)ether_len, ether_len + len);
	tx_frame(tx, port->id, buffer, ether_len + len);
}

/* The neighbour's MAC, or 0. The stamp has control keep the kernel's entry fresh. */
INLINE uint64_t tx_neighbour_mac(struct tx *tx, unsigned int port, const struct addr *next_hop)
{
	struct neighbour *neighbour = neighbour_find(&tx->state->neighbours, port, next_hop);

	if (UNLIKELY(!neighbour))
		return 0;
	STAMP(neighbour->used, tx->now);
	return PEEK(neighbour->mac);
}
