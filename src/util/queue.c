/* SPDX-License-Identifier: BSD-3-Clause */
/* A bounded queue of copied records, from one thread to one other. */
#include "moonlane/util/queue.h"

#include <errno.h>
#include <stdlib.h>

/* Stands before each record. One that would wrap is moved to the start, behind a filler. */
struct frame {
	uint32_t span; /* to the next frame */
	uint32_t filler;
};

static size_t frame_span(size_t len)
{
	return sizeof(struct frame) + roundup(len, sizeof(struct frame));
}

static struct frame *frame_at(const struct queue *queue, uint64_t position)
{
	return (struct frame *)(queue->bytes + (position & (queue->size - 1)));
}

int queue_open(struct queue *queue, size_t size, struct wakeup *wakeup)
{
	*queue = (struct queue){ .bytes = malloc(size), .size = size, .wakeup = wakeup };
	if (!queue->bytes)
		return -ENOMEM;
	pages_touch(queue->bytes, size);
	return 0;
}

void queue_close(struct queue *queue)
{
	free(queue->bytes);
	queue->bytes = NULL;
}

void *queue_reserve(struct queue *queue, size_t len)
{
	size_t span = frame_span(len), room = queue->size - (queue->head - ACQUIRE(queue->tail));
	size_t to_end = queue->size - (queue->head & (queue->size - 1));

	if (room < span + (to_end < span ? to_end : 0))
		return NULL;
	if (to_end < span) {
		*frame_at(queue, queue->head) = (struct frame){ (uint32_t)to_end, true };
		PUBLISH(queue->head, queue->head + to_end);
	}
	return frame_at(queue, queue->head) + 1;
}

void queue_commit(struct queue *queue, size_t len)
{
	*frame_at(queue, queue->head) = (struct frame){ (uint32_t)frame_span(len), false };
	PUBLISH(queue->head, queue->head + frame_span(len));
	wakeup_signal(queue->wakeup);
}

void *queue_peek(struct queue *queue)
{
	while (queue_backlog(queue)) {
		struct frame *frame = frame_at(queue, queue->tail);

		if (!frame->filler)
			return frame + 1;
		queue_pop(queue);
	}
	return NULL;
}

void queue_pop(struct queue *queue)
{
	PUBLISH(queue->tail, queue->tail + frame_at(queue, queue->tail)->span);
}
