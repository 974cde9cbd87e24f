/* SPDX-License-Identifier: BSD-3-Clause */
/* Takes frames from a memif ring, and lets rx sleep until the peer signals. rx stage. */
#include <sys/epoll.h>

#include "copy.h"
#include "memif.h"

static unsigned int ring_filled(const struct memif_ring *ring)
{
	return (uint16_t)(ring->end - ring->next);
}

/*
 * Returns how many slots are filled. It reads the peer's index, which costs a cache miss, only if
 * less than a burst is known to wait.
 */
static unsigned int ring_refresh(struct memif *memif, struct memif_ring *ring)
{
	if (ring_filled(ring) >= DEVICE_BURST)
		return ring_filled(ring);
	ring->end = ACQUIRE(*ring->theirs);
	if (UNLIKELY(ring_filled(ring) > ring->size)) {
		COUNT(memif->rx_errors, 1);
		ring->next = ring->end;
		PUBLISH(*ring->ours, (uint16_t)(ring->next + ring->lead));
	}
	return ring_filled(ring);
}

static bool length_fits(const struct memif *memif, uint64_t length)
{
	return length >= ETHER_HDR_LEN && length <= memif->frame_room;
}

/* Finds the next frames, as long as each is valid and has one slot. Returns how many. */
static unsigned int spans_find(const struct memif *memif, const struct memif_link *link,
			       struct span *spans, unsigned int count)
{
	const struct memif_ring ring = link->rx;

	slots_fetch(&ring, count, false);
	for (unsigned int i = 0; i < count; i++) {
		struct memif_slot slot = slot_read(ring_slot(&ring, ring.next + i));
		uint8_t *data = slot_buffer(link, slot);

		if (UNLIKELY(!data || (slot.flags & MEMIF_MORE) ||
			     !length_fits(memif, slot.length)))
			return i;
		spans[i] = (struct span){ data, slot.length };
	}
	return count;
}

/*
 * Copies one chained frame, and consumes its slots even if it is invalid. A sender publishes a
 * chain as a whole, so an unfinished one is invalid.
 */
static bool chain_gather(const struct memif *memif, struct memif_link *link, struct rte_mbuf *frame)
{
	struct memif_ring *ring = &link->rx;
	struct memif_slot slot;
	uint64_t length = 0;
	bool valid = true;

	do {
		slot = slot_read(ring_slot(ring, ring->next++));

		const uint8_t *data = slot_buffer(link, slot);
		valid = valid && data && length + slot.length <= memif->frame_room;
		if (valid)
			memcpy(rte_pktmbuf_mtod(frame, uint8_t *) + length, data, slot.length);
		length += slot.length;
	} while ((slot.flags & MEMIF_MORE) && ring_filled(ring));

	frame->data_len = (uint16_t)length;
	frame->pkt_len = (uint32_t)length;
	return valid && !(slot.flags & MEMIF_MORE) && length_fits(memif, length);
}

/* The slow path: receives the rest of a burst that holds a chained frame or a bad slot. */
static __attribute__((noinline)) unsigned int chains_receive(struct memif *memif,
							     struct memif_link *link,
							     struct rte_mbuf **frames,
							     unsigned int most)
{
	unsigned int count = 0;

	while (most-- > 0 && ring_filled(&link->rx)) {
		struct rte_mbuf *frame = rte_pktmbuf_alloc(memif->pool);

		if (!frame)
			break;
		if (chain_gather(memif, link, frame)) {
			frames[count++] = frame;
		} else {
			rte_pktmbuf_free(frame);
			COUNT(memif->rx_errors, 1);
		}
	}
	return count;
}

/* Gives the slots from `first` on back to the peer. A client has to offer each buffer anew. */
static void ring_release(struct memif_link *link, uint16_t first)
{
	struct memif_ring *ring = &link->rx;

	if (link->buffer_size)
		for (uint16_t index = first; index != ring->next; index++)
			*ring_slot(ring, index) = slot_empty(link, ring, index);
	if (UNLIKELY(ring->listening)) {
		ring->listening = false;
		WRITE_ONCE(ring->shared->flags, MEMIF_POLLED);
	}
	PUBLISH(*ring->ours, (uint16_t)(ring->next + ring->lead));
}

static unsigned int link_receive(struct memif *memif, struct memif_link *link,
				 struct rte_mbuf **frames)
{
	struct memif_ring *ring = &link->rx;
	unsigned int filled = ring_refresh(memif, ring), wanted = MIN(filled, DEVICE_BURST);
	uint16_t first = ring->next;
	struct span spans[DEVICE_BURST];

	if (!wanted)
		return 0;

	unsigned int count = spans_find(memif, link, spans, wanted);
	if (UNLIKELY(count && rte_mempool_get_bulk(memif->pool, (void **)frames, count) != 0))
		return 0;
	spans_copy(spans, frames, count, false);
	ring->next += count;
	if (UNLIKELY(count < wanted))
		count += chains_receive(memif, link, frames + count, wanted - count);
	ring_release(link, first);
	return count;
}

unsigned int memif_receive(struct device *device, struct rte_mbuf **frames)
{
	struct memif *memif = CONTAINER_OF(device, struct memif, device);
	struct memif_link *link = memif_enter(memif, &memif->receiving);
	unsigned int count = link ? link_receive(memif, link, frames) : 0;

	memif_leave(&memif->receiving);
	return count;
}

static unsigned int link_shed(struct memif *memif, struct memif_link *link, shed_callback *decide,
			      void *context)
{
	struct memif_ring *ring = &link->rx;
	unsigned int filled = ring_refresh(memif, ring), count;
	uint16_t first = ring->next;
	struct span spans[DEVICE_BURST];

	count = spans_find(memif, link, spans, MIN(filled, DEVICE_BURST));
	count = count ? decide(context, spans, count) : 0;
	ring->next += count;
	if (count)
		ring_release(link, first);
	return count;
}

unsigned int memif_shed(const struct shedder *shedder, shed_callback *decide, void *context)
{
	struct memif *memif = CONTAINER_OF(shedder, struct memif, shedder);
	struct memif_link *link = memif_enter(memif, &memif->receiving);
	unsigned int count = link ? link_shed(memif, link, decide, context) : 0;

	memif_leave(&memif->receiving);
	return count;
}

/* Clears wake_fd, and returns whether the peer had signalled. */
static bool wake_drain(const struct memif *memif)
{
	struct epoll_event events[2];
	int count = epoll_wait(memif->wake_fd, events, ARRAY_SIZE(events), 0);
	bool signalled = false;

	for (int i = 0; i < count; i++)
		signalled |= events[i].data.u32 == MEMIF_EVENT_SIGNAL;
	return signalled;
}

/*
 * Asks for signals until the next frame comes, and returns whether they can be relied on. Some
 * peers never give any. Others read the flag with no fence behind their last frame, and may just
 * miss the request, so the first sleep after it is only a nap.
 */
static bool ring_listen(const struct memif *memif, struct memif_ring *ring)
{
	if (ring->listening)
		return ring->signalled;
	ring->signalled |= wake_drain(memif);
	ring->listening = true;
	WRITE_ONCE(ring->shared->flags, 0);
	return false;
}

int memif_arm(struct device *device)
{
	struct memif *memif = CONTAINER_OF(device, struct memif, device);
	struct memif_link *link = memif_enter(memif, &memif->receiving);

	memif->sleeping = !link || ring_listen(memif, &link->rx);
	memif_leave(&memif->receiving);
	return memif->sleeping ? memif->wake_fd : -1;
}

void memif_disarm(struct device *device)
{
	struct memif *memif = CONTAINER_OF(device, struct memif, device);

	if (memif->sleeping)
		wake_drain(memif);
	memif->sleeping = false;
}
