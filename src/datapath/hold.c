/* SPDX-License-Identifier: BSD-3-Clause */
/* Packets that wait, in one queue for each peer or neighbour. rx and tx stages. */
#include "hold.h"

#include <errno.h>
#include <stdlib.h>

#include "moonlane/state/neighbours.h"

int hold_open(struct hold *hold, unsigned int queues, unsigned int packets)
{
	*hold = (struct hold){
		.queue_store = calloc(queues, sizeof(struct hold_queue)),
		.entry_store = calloc(packets, sizeof(struct hold_entry)),
	};
	if (!hold->queue_store || !hold->entry_store)
		return -ENOMEM;
	TAILQ_INIT(&hold->evictable);
	STAILQ_INIT(&hold->free_entries);
	for (unsigned int i = 0; i < queues; i++)
		LIST_INSERT_HEAD(&hold->free_queues, &hold->queue_store[i], bucket);
	for (unsigned int i = 0; i < packets; i++)
		STAILQ_INSERT_TAIL(&hold->free_entries, &hold->entry_store[i], link);
	return 0;
}

void hold_close(struct hold *hold)
{
	free(hold->queue_store);
	free(hold->entry_store);
}

static size_t key_bucket(const struct hold *hold, const struct hold_key *key)
{
	return (neighbour_bucket(&key->addr) + key->id) % ARRAY_SIZE(hold->buckets);
}

struct hold_queue *hold_find(const struct hold *hold, const struct hold_key *key)
{
	struct hold_queue *queue;

	LIST_FOREACH (queue, &hold->buckets[key_bucket(hold, key)], bucket)
		if (memcmp(&queue->key, key, sizeof(*key)) == 0)
			break;
	return queue;
}

static struct hold_queue *hold_queue_start(struct hold *hold, const struct hold_key *key)
{
	struct hold_queue *queue = LIST_FIRST(&hold->free_queues);

	LIST_REMOVE(queue, bucket);
	*queue = (struct hold_queue){ .key = *key };
	STAILQ_INIT(&queue->entries);
	LIST_INSERT_HEAD(&hold->buckets[key_bucket(hold, key)], queue, bucket);
	LIST_INSERT_HEAD(&hold->queues, queue, all);
	return queue;
}

static struct rte_mbuf *hold_queue_pop(struct hold *hold, struct hold_queue *queue)
{
	struct hold_entry *entry = STAILQ_FIRST(&queue->entries);

	STAILQ_REMOVE_HEAD(&queue->entries, link);
	STAILQ_INSERT_HEAD(&hold->free_entries, entry, link);
	if (--queue->count == 1)
		TAILQ_REMOVE(&hold->evictable, queue, evictable);
	hold->count--;
	return entry->buffer;
}

static void hold_queue_push(struct hold *hold, struct hold_queue *queue, struct rte_mbuf *buffer,
			    uint64_t now)
{
	struct hold_entry *entry = STAILQ_FIRST(&hold->free_entries);

	STAILQ_REMOVE_HEAD(&hold->free_entries, link);
	*entry = (struct hold_entry){ .buffer = buffer, .since = now };
	STAILQ_INSERT_TAIL(&queue->entries, entry, link);
	if (++queue->count == 2)
		TAILQ_INSERT_TAIL(&hold->evictable, queue, evictable);
	hold->count++;
}

/* The queue to evict from when the hold is full: this one, unless the next in turn is longer. */
static struct hold_queue *victim_choose(struct hold *hold, struct hold_queue *queue)
{
	struct hold_queue *other = TAILQ_FIRST(&hold->evictable);

	if (!other)
		return queue;
	TAILQ_REMOVE(&hold->evictable, other, evictable);
	TAILQ_INSERT_TAIL(&hold->evictable, other, evictable);
	return queue && queue->count >= other->count ? queue : other;
}

struct rte_mbuf *hold_add(struct hold *hold, const struct hold_key *key, struct rte_mbuf *buffer,
			  uint64_t now)
{
	struct hold_queue *queue = hold_find(hold, key);
	struct rte_mbuf *evicted = NULL;

	if (!queue && LIST_EMPTY(&hold->free_queues))
		return buffer;
	if (queue && queue->count == HOLD_QUEUE_MAX) {
		evicted = hold_queue_pop(hold, queue);
	} else if (STAILQ_EMPTY(&hold->free_entries)) {
		struct hold_queue *victim = victim_choose(hold, queue);

		if (!victim)
			return buffer;
		evicted = hold_queue_pop(hold, victim);
	}
	hold_queue_push(hold, queue ? queue : hold_queue_start(hold, key), buffer, now);
	return evicted;
}

struct rte_mbuf *hold_take(struct hold *hold, struct hold_queue **queue)
{
	struct hold_queue *ending = *queue;
	struct rte_mbuf *buffer = hold_queue_pop(hold, ending);

	if (!ending->count) {
		LIST_REMOVE(ending, all);
		LIST_REMOVE(ending, bucket);
		LIST_INSERT_HEAD(&hold->free_queues, ending, bucket);
		*queue = NULL;
	}
	return buffer;
}
