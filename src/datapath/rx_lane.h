/* SPDX-License-Identifier: BSD-3-Clause */
/* Clones a session into the item being filled, and hands out its nonces. rx stage. */
#pragma once

#include "rx.h"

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

/*
 * Adds the packet at `ip`, and frames its buffer as it will leave, while the mbuf is still in this
 * core's cache. `ip` lies `offset` bytes into the buffer's data.
 */
INLINE void lane_add(struct rx *rx, unsigned int index, struct rte_mbuf *buffer, uint8_t *ip,
		     int offset, unsigned int len, unsigned int text_len, unsigned int flags)
{
	struct lane *lane = &rx->lanes[index];
	struct item *item = rx->seal;
	unsigned int at = item->count, nonce = lane->count, header_len = lane->header_len;

	item->seal.ports[at] = lane->port;
	item->frames[at] = buffer;
	item->packets[at] = (struct item_packet){
		.data = ip,
		.len = (uint16_t)len,
		.text_len = (uint16_t)text_len,
		.clone = (uint8_t)index,
		.flags = (uint8_t)flags,
		.nonce = (uint8_t)nonce,
	};
	item->count = at + 1;
	lane->count = (uint8_t)(nonce + 1);
	lane->bytes += text_len;
	buffer_frame(buffer, offset - (int)header_len, header_len + text_len + AEAD_TAG_LEN);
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
			port = ITEM_PORT_MIXED;
	}
	item->bytes = bytes;
	item->port |= port;
}
