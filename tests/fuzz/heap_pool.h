/* SPDX-License-Identifier: BSD-3-Clause */
/* A mempool whose objects come from malloc, since ASan sees nothing inside a real one. No EAL. */
#pragma once

#include <rte_mbuf.h>

#include "fuzz.h"

struct heap_pool {
	struct rte_mempool mempool;
	void *(*get)(struct heap_pool *pool);
	void (*put)(void *object);
	unsigned int in_use;
	const bool *dry; /* optional: while true, it gives nothing */
};

static inline struct heap_pool *heap_pool_of(const struct rte_mempool *mempool)
{
	return CONTAINER_OF(mempool, struct heap_pool, mempool);
}

/* The caller has set `get` and `put`. `size` is kept as the mempool's elt_size. */
struct rte_mempool *heap_pool_open(struct heap_pool *pool, unsigned int count, unsigned int size);
/* Gives an mbuf a buffer of `room` bytes, which is the caller's to free. */
void heap_mbuf_init(struct rte_mbuf *mbuf, struct heap_pool *pool, unsigned int room);
