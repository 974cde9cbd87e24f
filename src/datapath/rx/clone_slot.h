/* SPDX-License-Identifier: BSD-3-Clause */
/* Clones a session into the item being filled, and hands out its nonces. rx stage. */
#pragma once

#include "rx.h"

#define CLONES_AHEAD 8

INLINE bool session_can_seal(const struct wg_session *session, uint64_t now)
{
	return session && now < session->seal.expires &&
	       session->counter <= REJECT_AFTER_MESSAGES - ITEM_PACKETS;
}

/* The index of the peer's lane. ITEM_PACKETS or more if it has none in this item. */
INLINE uint64_t lane_find(const struct rx *rx, const struct peer *peer)
{
	return peer->rx.lane_mark - rx->seal_mark;
}

/*
 * Returns the new lane's index, to which the caller adds a packet; or ITEM_PACKETS if the peer
 * lacks a key or a next hop, or `len` does not fit its path.
 */
INLINE unsigned int lane_start(struct rx *rx, struct peer *peer, unsigned int len)
{
	struct wg_session *session = ACQUIRE(peer->session);
	const struct path *path = ACQUIRE(peer->path);
	unsigned int index = rx->seal->clone_count;
	struct item_clone *clone = &rx->seal->seal.clones[index];

	if (UNLIKELY(!session_can_seal(session, rx->now) || !path || !path->resolved ||
		     len > path->fit))
		return ITEM_PACKETS;
	/* A worker has wiped the keys, so with many peers each clone is a miss. */
	if (index) {
		const char *later =
			(char *)&rx->seal->seal.clones[(index + CLONES_AHEAD) % ITEM_PACKETS];

		__builtin_prefetch(later, 1);
		__builtin_prefetch(later + 64, 1);
	}
	memcpy(clone->key, session->seal.key, sizeof(clone->key));
	clone->first_nonce = session->counter;
	clone->path = *path;
	store32(clone->path.header + PATH_HEADER_ROOM - sizeof(uint32_t), session->seal.index);
	rx->lanes[index] = (struct lane){
		.peer = peer,
		.session = session,
		.fit = path->fit,
		.header_len = path->header_len,
		.port = path->port,
	};
	rx->seal->clone_count = index + 1;
	peer->rx.lane_mark = rx->seal_mark + index;
	return index;
}

/* A lane and its item while packets are added, in a form that can stay in registers. */
struct lane_cursor {
	struct item *item;
	struct lane lane;
	unsigned int index, at;
};

INLINE struct lane_cursor lane_enter(const struct rx *rx, unsigned int index)
{
	return (struct lane_cursor){ rx->seal, rx->lanes[index], index, rx->seal->count };
}

INLINE void lane_leave(struct rx *rx, const struct lane_cursor *cursor)
{
	cursor->item->count = cursor->at;
	rx->lanes[cursor->index].count = cursor->lane.count;
	rx->lanes[cursor->index].bytes = cursor->lane.bytes;
}

/*
 * Adds the packet that lies `offset` bytes into the buffer's data, and frames the buffer as it
 * will leave, while the mbuf is still in this core's cache.
 */
INLINE void lane_add(struct lane_cursor *cursor, struct rte_mbuf *buffer, unsigned int offset,
		     unsigned int len, unsigned int text_len, unsigned int flags)
{
	unsigned int header_len = cursor->lane.header_len;
	uint8_t *ip = buffer_data(buffer) + offset;

	buffer_frame(buffer, (int)(offset - header_len), header_len + text_len + AEAD_TAG_LEN);
	cursor->item->frames[cursor->at] = buffer;
	cursor->item->packets[cursor->at++] = (struct item_packet){
		.data = ip,
		.len = (uint16_t)len,
		.text_len = (uint16_t)text_len,
		.clone = (uint8_t)cursor->index,
		.flags = (uint8_t)flags,
		.nonce = (uint8_t)cursor->lane.count++,
		.outer_len = 0,
	};
	cursor->lane.bytes += text_len;
}

/* Before the item is dealt: uses up the nonces, and stamps the peers. */
static inline void lanes_close(struct rx *rx)
{
	struct item *item = rx->seal;
	unsigned int bytes = 0, port = rx->lanes[0].port;
	uint64_t now = rx->now;

	for (unsigned int i = 0; i < item->clone_count; i++) {
		const struct lane lane = rx->lanes[i];

		COUNT(lane.session->counter, lane.count);
		COUNT(lane.peer->rx.packets, lane.count);
		COUNT(lane.peer->rx.bytes, lane.bytes + lane.count * WG_DATA_MIN_LEN);
		STAMP(lane.peer->rx.sent, now);
		if (LIKELY(lane.bytes))
			STAMP(lane.peer->rx.data_sent, now);
		bytes += lane.bytes + lane.count * (lane.header_len + AEAD_TAG_LEN);
		if (lane.port != port)
			item->mixed = true;
	}
	item->bytes = bytes;
	item->port = (uint8_t)port;
}
