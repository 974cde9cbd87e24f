/* SPDX-License-Identifier: BSD-3-Clause */
/* Starts work items, deals them to the workers, and takes back finished ones. rx stage. */
#include <rte_errno.h>

#include "clone_slot.h"
#include "moonlane/util/secret.h"

#define ITEM_CACHE 32

/* Cannot fail: rx stops taking packets long before ITEMS_MAX items are in use. */
static struct item *item_start(struct rx *rx, enum item_job job)
{
	void *object = NULL;
	struct item *item;

	RTE_VERIFY(rte_mempool_get(rx->items, &object) == 0);
	item = object;
	/* Other cores used these cache lines last. Prefetch them while the driver receives. */
	if (rx->pipeline->worker_count)
		for (size_t at = 0; at < offsetof(struct item, seal.clones[1]); at += 64)
			__builtin_prefetch((char *)item + at, 1);
	item->count = item->clone_count = 0;
	item->job = (uint8_t)job;
	item->mixed = false;
	return item;
}

static void item_deal(struct rx *rx, struct item *item)
{
	const struct pipeline *pipeline = rx->pipeline;
	struct state *state = rx->state;

	CAPTURE(rx->counters, capture_dealt, item);
	rx->dealt[state->dealt % ITEM_RING_SIZE] = (struct dealt){ item, rx->source, item->count };
	rx->source->in_flight += item->count;
	rx->in_flight += item->count;
	PUBLISH(state->dealt, state->dealt + 1);
	if (!pipeline->worker_count)
		return;
	pipe_push(&pipeline->to_worker[rx->next_worker], item); /* the ring holds every item */
	pipe_wake(&pipeline->to_worker[rx->next_worker]);
	if (++rx->next_worker == pipeline->worker_count)
		rx->next_worker = 0;
}

void rx_deal(struct rx *rx)
{
	if (rx->seal->count) {
		clone_slots_close(rx);
		item_deal(rx, rx->seal);
		rx->seal = item_start(rx, ITEM_SEAL);
		rx->seal_mark += ITEM_PACKETS;
	}
	if (rx->open->count) {
		item_deal(rx, rx->open);
		rx->open = item_start(rx, ITEM_OPEN);
		rx->open_mark += ITEM_PACKETS;
	}
}

/* rx frees the items, not tx, so that only one core ever touches their pool. */
void rx_items_reclaim(struct rx *rx)
{
	uint64_t finished = rx->in_flight ? ACQUIRE(rx->state->finished) : rx->reclaimed;

	for (; rx->reclaimed != finished; rx->reclaimed++) {
		const struct dealt *dealt = &rx->dealt[rx->reclaimed % ITEM_RING_SIZE];

		dealt->source->in_flight -= dealt->count;
		rx->in_flight -= dealt->count;
		rte_mempool_put(rx->items, dealt->item);
	}
}

static void items_lock(struct rte_mempool *pool UNUSED, void *context UNUSED,
		       struct rte_mempool_memhdr *chunk, unsigned int index UNUSED)
{
	secret_lock(chunk->addr, chunk->len);
}

int rx_items_open(struct rx *rx, struct pool_place place)
{
	rx->seal_mark = rx->open_mark = ITEM_PACKETS;
	rx->items = pool_new(place, "work_items", ITEMS_MAX + 2 * ITEM_CACHE, sizeof(struct item),
			     ITEM_CACHE);
	if (!rx->items)
		return -rte_errno;
	rte_mempool_mem_iter(rx->items, items_lock, NULL);
	rx->seal = item_start(rx, ITEM_SEAL);
	rx->open = item_start(rx, ITEM_OPEN);
	return 0;
}

void rx_items_close(struct rx *rx)
{
	/* Items that no worker got to still hold keys. */
	for (; rx->state && rx->reclaimed != rx->state->dealt; rx->reclaimed++)
		explicit_bzero(rx->dealt[rx->reclaimed % ITEM_RING_SIZE].item, sizeof(struct item));
	rte_mempool_free(rx->items);
}
