/* SPDX-License-Identifier: BSD-3-Clause */
/* The memory that a memif port shares with one peer, and our private view of its two rings. */
#pragma once

#include "moonlane/util/base.h"
#include "protocol.h"

#define MEMIF_MAX_REGIONS 16
#define MEMIF_MAX_ORDER 14

/* Once the link is published, only the ring's stage writes here. */
struct memif_ring {
	struct memif_shared_ring *shared;
	uint16_t *ours, *theirs; /* head and tail, in the order that our role gives */
	uint16_t size;
	uint16_t lead; /* from the receiver's place to its index: the size, if it is a client */
	uint16_t next; /* the next slot to use */
	uint16_t end;  /* how far the peer let us go when we last looked */
	int signal_fd;
	uint32_t buffers; /* a client's: where the buffer of slot 0 is */
	bool listening;	  /* rx: we have asked for signals */
	bool signalled;	  /* rx: this peer is known to give them */
};

struct memif_link {
	struct memif_region {
		uint8_t *base;
		uint64_t size; /* 0 if unused */
	} regions[MEMIF_MAX_REGIONS];
	unsigned int region_count;
	uint32_t buffer_size, buffer_stride; /* a client's; 0 in a server */
	int memory_fd;			     /* a client's */

	OWN_LINE struct memif_ring rx;
	OWN_LINE struct memif_ring tx;
};

/* The socket's thread. A result that is a string says what is wrong, and NULL that nothing is. */
struct memif_link *memif_link_new(void);
void memif_link_free(struct memif_link *link);
/* A client makes its memory, and a server maps what it is sent. Neither keeps the `fd` given. */
const char *memif_link_create(struct memif_link *link, uint32_t buffer_size, unsigned int order);
const char *memif_link_add_region(struct memif_link *link, const struct memif_message *message,
				  int fd);
const char *memif_link_add_ring(struct memif_link *link, const struct memif_message *message,
				int fd);
/* Once the handshake is over, since a server may clear the rings until then. */
void memif_link_start(struct memif_link *link);

INLINE struct memif_slot *ring_slot(const struct memif_ring *ring, unsigned int index)
{
	return &ring->shared->slots[index & (ring->size - 1U)];
}

/* A copy, which the peer cannot change between its check and its use. */
INLINE struct memif_slot slot_read(const struct memif_slot *slot)
{
	return (struct memif_slot){ .flags = READ_ONCE(slot->flags),
				    .region = READ_ONCE(slot->region),
				    .length = READ_ONCE(slot->length),
				    .offset = READ_ONCE(slot->offset) };
}

/* NULL unless all of the buffer lies in a region. */
INLINE uint8_t *slot_buffer(const struct memif_link *link, struct memif_slot slot)
{
	if (UNLIKELY(slot.region >= link->region_count ||
		     (uint64_t)slot.offset + slot.length > link->regions[slot.region].size))
		return NULL;
	return link->regions[slot.region].base + slot.offset;
}

/* A client's slot when it is empty. Each has a buffer of its own for good. */
INLINE struct memif_slot slot_empty(const struct memif_link *link, const struct memif_ring *ring,
				    unsigned int index)
{
	return (struct memif_slot){
		.length = link->buffer_size,
		.offset = ring->buffers + (index & (ring->size - 1U)) * link->buffer_stride,
	};
}
