/* SPDX-License-Identifier: BSD-3-Clause */
/* Copies frames to and from lines that another core has just used. rx and tx stages. */
#pragma once

#include <rte_mbuf.h>
#include <string.h>

#include "link.h"
#include "moonlane/device/device.h"

#define LINE 64
#define HEADS_AHEAD 12 /* by so many frames, a first line is asked for before its use */
#define BODIES_AHEAD 2 /* and the other lines */

INLINE void line_fetch(const void *address, bool to_write)
{
	if (to_write)
		__builtin_prefetch(address, 1);
	else
		__builtin_prefetch(address, 0);
}

/* Asks for the lines of so many slots at once, so that their misses overlap. */
INLINE void slots_fetch(const struct memif_ring *ring, unsigned int count, bool to_write)
{
	for (unsigned int i = 0; i < count; i += LINE / sizeof(struct memif_slot))
		line_fetch(ring_slot(ring, ring->next + i), to_write);
}

/*
 * Asks for one line of a later frame with each line that it copies. A core has room for only about
 * ten misses: asked for all at once, they would stall it, and nothing would overlap with them.
 */
INLINE void frame_copy(uint8_t *to, const uint8_t *from, size_t length, struct span later,
		       bool to_write)
{
	if (length > LINE) {
		for (size_t at = LINE; at < length; at += LINE) {
			if (at < later.length)
				line_fetch(later.data + at, to_write);
			memcpy(to + at - LINE, from + at - LINE, LINE);
		}
		memcpy(to + length - LINE, from + length - LINE, LINE);
	} else if (LIKELY(length >= LINE / 2)) {
		memcpy(to, from, LINE / 2);
		memcpy(to + length - LINE / 2, from + length - LINE / 2, LINE / 2);
	} else {
		memcpy(to, from, length);
	}
}

/* Sets all that is ever read of an mbuf fresh from its pool, in its first line alone. */
INLINE uint8_t *frame_prepare(struct rte_mbuf *frame, uint32_t length)
{
	frame->data_off = RTE_PKTMBUF_HEADROOM;
	frame->ol_flags = 0;
	frame->pkt_len = length;
	frame->data_len = (uint16_t)length;
	return (uint8_t *)frame->buf_addr + RTE_PKTMBUF_HEADROOM;
}

/* Copies a burst between its spans and its mbufs, in the direction that `sending` gives. */
INLINE void spans_copy(const struct span *spans, struct rte_mbuf **frames, unsigned int count,
		       bool sending)
{
	for (unsigned int i = 0; i < MIN(count, HEADS_AHEAD); i++)
		line_fetch(spans[i].data, sending);
	for (unsigned int i = 0; i < count; i++) {
		struct span span = spans[i], later = spans[MIN(i + BODIES_AHEAD, count - 1)];
		struct rte_mbuf *frame = frames[i];

		if (i + HEADS_AHEAD < count)
			line_fetch(spans[i + HEADS_AHEAD].data, sending);
		if (sending)
			frame_copy(span.data, rte_pktmbuf_mtod(frame, uint8_t *), span.length,
				   later, true);
		else
			frame_copy(frame_prepare(frame, span.length), span.data, span.length, later,
				   false);
	}
}
