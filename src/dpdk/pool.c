/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Memory for mempools. Main thread. Without hugepages the EAL puts each mbuf at the start of a
 * small page, where all compete for the same few cache sets and each needs its own TLB entry. So
 * where no device minds, pools are packed into transparent huge pages instead.
 */
#include "moonlane/dpdk/pool.h"

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <rte_errno.h>
#include <rte_mbuf_pool_ops.h>

#define SMALL_PAGE 4096
#define HUGE_PAGE ((size_t)2 << 20)

size_t pool_eal_bytes(struct pool_place place, unsigned int count, size_t size)
{
	size_t ring = rte_align32pow2(count + 1) * sizeof(void *);
	size_t object = rte_mempool_calc_obj_size((uint32_t)size, 0, NULL);

	return ring + (place.in_eal ? count * roundup(object, SMALL_PAGE) : 0);
}

static void memory_unmap(struct rte_mempool_memhdr *chunk, void *context UNUSED)
{
	munmap(chunk->addr, chunk->len);
}

/* The kernel uses huge pages only for aligned stretches. */
static void *memory_map(size_t len, int node)
{
	char *start = mmap(NULL, len + HUGE_PAGE, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	unsigned long nodes = node >= 0 && node < 63 ? 1UL << node : 0;
	size_t skip = -(uintptr_t)start % HUGE_PAGE;

	if (start == MAP_FAILED)
		return NULL;
	if (skip)
		munmap(start, skip);
	munmap(start + skip + len, HUGE_PAGE - skip);
	/* Both calls are hints: the pool works if they fail. */
	madvise(start + skip, len, MADV_HUGEPAGE);
	if (nodes)
		syscall(SYS_mbind, start + skip, len, MPOL_PREFERRED, &nodes, 64, 0);
	return start + skip;
}

static int pool_fill(struct pool_place place, struct rte_mempool *pool)
{
	size_t object = (size_t)pool->header_size + pool->elt_size + pool->trailer_size;
	size_t len = roundup(pool->size * object, HUGE_PAGE);
	void *memory;
	int filled;

	if (place.in_eal)
		return rte_mempool_populate_default(pool);
	memory = memory_map(len, place.node);
	if (!memory)
		return -ENOMEM;
	filled = rte_mempool_populate_iova(pool, memory, RTE_BAD_IOVA, len, memory_unmap, NULL);
	if (filled < 0)
		munmap(memory, len);
	return filled;
}

static struct rte_mempool *pool_finish(struct pool_place place, struct rte_mempool *pool)
{
	int filled = pool_fill(place, pool);

	if (filled >= 0)
		return pool;
	rte_mempool_free(pool);
	rte_errno = -filled;
	return NULL;
}

/* Without hugepages the EAL knows no nodes. */
int pool_socket(struct pool_place place)
{
	return rte_eal_has_hugepages() && place.node >= 0 ? place.node : SOCKET_ID_ANY;
}

struct rte_mempool *pool_new(struct pool_place place, const char *name, unsigned int count,
			     size_t size, unsigned int cache)
{
	struct rte_mempool *pool = rte_mempool_create_empty(
		name, count, (unsigned int)size, cache, 0, pool_socket(place),
		RTE_MEMPOOL_F_SP_PUT | RTE_MEMPOOL_F_SC_GET | RTE_MEMPOOL_F_NO_IOVA_CONTIG);

	if (!pool)
		return NULL;
	rte_mempool_set_ops_byname(pool, "ring_sp_sc", NULL);
	return pool_finish(place, pool);
}

struct rte_mempool *pool_new_mbufs(struct pool_place place, const char *name, unsigned int count,
				   unsigned int room, unsigned int cache)
{
	struct rte_mempool *pool = rte_mempool_create_empty(
		name, count, sizeof(struct rte_mbuf) + room, cache,
		sizeof(struct rte_pktmbuf_pool_private), pool_socket(place),
		place.in_eal ? 0 : RTE_MEMPOOL_F_NO_IOVA_CONTIG);

	if (!pool)
		return NULL;
	rte_mempool_set_ops_byname(pool, rte_mbuf_best_mempool_ops(), NULL);
	rte_pktmbuf_pool_init(pool, NULL);
	pool = pool_finish(place, pool);
	if (pool)
		rte_mempool_obj_iter(pool, rte_pktmbuf_init, NULL);
	return pool;
}
