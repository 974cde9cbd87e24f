/* SPDX-License-Identifier: BSD-3-Clause */
/* Packets that wait, in one line for each peer or neighbour. rx and tx stages. */
#include "hold.h"

#include <errno.h>
#include <stdlib.h>

#include "moonlane/state/neighbours.h"

int hold_open(struct hold *hold, unsigned int lines, unsigned int packets)
{
	*hold = (struct hold){
		.line_store = calloc(lines, sizeof(struct hold_line)),
		.entry_store = calloc(packets, sizeof(struct hold_entry)),
	};
	if (!hold->line_store || !hold->entry_store)
		return -ENOMEM;
	TAILQ_INIT(&hold->crowded);
	STAILQ_INIT(&hold->free_entries);
	for (unsigned int i = 0; i < lines; i++)
		LIST_INSERT_HEAD(&hold->free_lines, &hold->line_store[i], bucket);
	for (unsigned int i = 0; i < packets; i++)
		STAILQ_INSERT_TAIL(&hold->free_entries, &hold->entry_store[i], link);
	return 0;
}

void hold_close(struct hold *hold)
{
	free(hold->line_store);
	free(hold->entry_store);
}

static size_t key_bucket(const struct hold *hold, const struct hold_key *key)
{
	return (neighbour_bucket(&key->addr) + key->id) % ARRAY_SIZE(hold->buckets);
}

struct hold_line *hold_find(const struct hold *hold, const struct hold_key *key)
{
	struct hold_line *line;

	LIST_FOREACH (line, &hold->buckets[key_bucket(hold, key)], bucket)
		if (memcmp(&line->key, key, sizeof(*key)) == 0)
			break;
	return line;
}

static struct hold_line *line_start(struct hold *hold, const struct hold_key *key)
{
	struct hold_line *line = LIST_FIRST(&hold->free_lines);

	LIST_REMOVE(line, bucket);
	*line = (struct hold_line){ .key = *key };
	STAILQ_INIT(&line->entries);
	LIST_INSERT_HEAD(&hold->buckets[key_bucket(hold, key)], line, bucket);
	LIST_INSERT_HEAD(&hold->lines, line, all);
	return line;
}

static struct rte_mbuf *line_pop(struct hold *hold, struct hold_line *line)
{
	struct hold_entry *entry = STAILQ_FIRST(&line->entries);

	STAILQ_REMOVE_HEAD(&line->entries, link);
	STAILQ_INSERT_HEAD(&hold->free_entries, entry, link);
	if (--line->count == 1)
		TAILQ_REMOVE(&hold->crowded, line, crowded);
	hold->count--;
	return entry->buffer;
}

static void line_push(struct hold *hold, struct hold_line *line, struct rte_mbuf *buffer,
		      uint64_t now)
{
	struct hold_entry *entry = STAILQ_FIRST(&hold->free_entries);

	STAILQ_REMOVE_HEAD(&hold->free_entries, link);
	*entry = (struct hold_entry){ .buffer = buffer, .since = now };
	STAILQ_INSERT_TAIL(&line->entries, entry, link);
	if (++line->count == 2)
		TAILQ_INSERT_TAIL(&hold->crowded, line, crowded);
	hold->count++;
}

/* When the hold is full: a line gives way itself, unless the next in turn is longer. */
static struct hold_line *victim_choose(struct hold *hold, struct hold_line *line)
{
	struct hold_line *other = TAILQ_FIRST(&hold->crowded);

	if (!other)
		return line;
	TAILQ_REMOVE(&hold->crowded, other, crowded);
	TAILQ_INSERT_TAIL(&hold->crowded, other, crowded);
	return line && line->count >= other->count ? line : other;
}

struct rte_mbuf *hold_add(struct hold *hold, const struct hold_key *key, struct rte_mbuf *buffer,
			  uint64_t now)
{
	struct hold_line *line = hold_find(hold, key);
	struct rte_mbuf *evicted = NULL;

	if (!line && LIST_EMPTY(&hold->free_lines))
		return buffer;
	if (line && line->count == HOLD_LINE_MAX) {
		evicted = line_pop(hold, line);
	} else if (STAILQ_EMPTY(&hold->free_entries)) {
		struct hold_line *victim = victim_choose(hold, line);

		if (!victim)
			return buffer;
		evicted = line_pop(hold, victim);
	}
	line_push(hold, line ? line : line_start(hold, key), buffer, now);
	return evicted;
}

struct rte_mbuf *hold_take(struct hold *hold, struct hold_line **line)
{
	struct hold_line *ending = *line;
	struct rte_mbuf *buffer = line_pop(hold, ending);

	if (!ending->count) {
		LIST_REMOVE(ending, all);
		LIST_REMOVE(ending, bucket);
		LIST_INSERT_HEAD(&hold->free_lines, ending, bucket);
		*line = NULL;
	}
	return buffer;
}
