/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A bounded queue of copied records, from one thread to one other. It lets the threads that can
 * be preempted trade packets with the data cores without ever touching a mempool.
 */
#pragma once

#include "moonlane/util/wakeup.h"

struct queue {
	uint8_t *bytes;
	size_t size;
	struct wakeup *wakeup; /* the consumer's */

	uint64_t head OWN_LINE; /* written by the producer */
	uint64_t tail OWN_LINE; /* written by the consumer */
};

/* `size` is a power of two, and over twice the largest record. Returns 0 or a negative errno. */
int queue_open(struct queue *queue, size_t size, struct wakeup *wakeup);
void queue_close(struct queue *queue);

/* Room for a record of up to `len` bytes, aligned to 8; or NULL if the queue is full. */
void *queue_reserve(struct queue *queue, size_t len);
/* Passes on the first `len` bytes of the record last reserved, and wakes the consumer. */
void queue_commit(struct queue *queue, size_t len);

/* The oldest record, which stays in place until queue_pop; or NULL. */
void *queue_peek(struct queue *queue);
void queue_pop(struct queue *queue);

/* For the producer. */
static inline bool queue_is_half_full(const struct queue *queue)
{
	return queue->head - ACQUIRE(queue->tail) >= queue->size / 2;
}

/* The bytes that wait. For the consumer. */
static inline size_t queue_backlog(const struct queue *queue)
{
	return ACQUIRE(queue->head) - queue->tail;
}
