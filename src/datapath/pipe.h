/* SPDX-License-Identifier: BSD-3-Clause */
/* The rings between the stages. Each has one producer and one consumer. */
#pragma once

#include <rte_ring.h>

#include "item.h"
#include "moonlane/config/config.h"
#include "moonlane/util/wakeup.h"

/* Packets in flight. Above FULL, rx sheds sources that exceed their share; above MAX, all. */
#define PIPELINE_FULL 1024
#define PIPELINE_MAX 2048
/* Each item in flight holds at least one packet. The 256 cover what one burst can add. */
#define ITEMS_MAX (PIPELINE_MAX + 256)
#define ITEM_RING_SIZE 4096
#define HAIRPIN_RING_SIZE 2048

struct pipe {
	struct rte_ring *ring;
	struct wakeup *wakeup; /* NULL if the consumer never sleeps while the producer runs */
};

/* rx deals to the workers in turn, and tx collects in the same turn. */
struct pipeline {
	unsigned int worker_count; /* 0 in single mode, which has no such rings */
	struct pipe to_worker[WORKERS_MAX];
	struct pipe from_worker[WORKERS_MAX];
	struct pipe hairpin; /* buffers that tx hands back to rx, to be sealed */
};

INLINE bool pipe_push(const struct pipe *pipe, void *object)
{
	return rte_ring_sp_enqueue(pipe->ring, object) == 0;
}

INLINE void pipe_wake(const struct pipe *pipe)
{
	if (pipe->wakeup)
		wakeup_signal(pipe->wakeup);
}

INLINE void *pipe_pop(const struct pipe *pipe)
{
	void *object;

	return rte_ring_sc_dequeue(pipe->ring, &object) == 0 ? object : NULL;
}
