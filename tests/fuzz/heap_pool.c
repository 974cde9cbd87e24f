/* SPDX-License-Identifier: BSD-3-Clause */
/* A mempool whose objects come from malloc. */
#include "heap_pool.h"

static int pool_dequeue(struct rte_mempool *mempool, void **objects, unsigned int count)
{
	struct heap_pool *pool = heap_pool_of(mempool);

	if (pool->in_use + count > mempool->size || (pool->dry && *pool->dry))
		return -ENOBUFS;
	for (unsigned int i = 0; i < count; i++)
		objects[i] = pool->get(pool);
	pool->in_use += count;
	return 0;
}

static int pool_enqueue(struct rte_mempool *mempool, void *const *objects, unsigned int count)
{
	struct heap_pool *pool = heap_pool_of(mempool);

	for (unsigned int i = 0; i < count; i++)
		pool->put(objects[i]);
	pool->in_use -= count;
	return 0;
}

static int pool_alloc(struct rte_mempool *mempool UNUSED)
{
	return 0;
}

static unsigned int pool_count(const struct rte_mempool *mempool)
{
	return mempool->size - heap_pool_of(mempool)->in_use;
}

struct rte_mempool *heap_pool_open(struct heap_pool *pool, unsigned int count, unsigned int size)
{
	static const struct rte_mempool_ops ops = { .name = "heap",
						    .alloc = pool_alloc,
						    .enqueue = pool_enqueue,
						    .dequeue = pool_dequeue,
						    .get_count = pool_count };
	int index = rte_mempool_register_ops(&ops);

	REQUIRE(index >= 0);
	pool->mempool = (struct rte_mempool){ .size = count, .elt_size = size, .ops_index = index };
	return &pool->mempool;
}

void heap_mbuf_init(struct rte_mbuf *mbuf, struct heap_pool *pool, unsigned int room)
{
	*mbuf = (struct rte_mbuf){ .pool = &pool->mempool };
	mbuf->buf_addr = malloc(room);
	mbuf->buf_len = room;
	mbuf->nb_segs = 1;
	rte_mbuf_refcnt_set(mbuf, 1);
	REQUIRE(mbuf->buf_addr);
}
