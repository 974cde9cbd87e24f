/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The filter for the fast runs. rx and tx stages. Screening has no effect but to keep from a run
 * each packet that may not pass: the general code judges and counts that one. The others are
 * counted once a run has taken them.
 */
#pragma once

#include "buffer.h"
#include "item.h"
#include "moonlane/filter/filter.h"

/* A clear frame's peer, and the length of its IP packet. */
struct found {
	struct peer *peer;
	unsigned int len;
};

/* For each packet, the rule that allows it, or NULL. */
struct screen {
	struct rule_counter *counters[ITEM_PACKETS];
};

/* Gives a packet in doubt a length that fits no path. */
void screen_clear(struct screen *screen, unsigned int family, struct rte_mbuf *const *frames,
		  struct found *found, unsigned int count);
/* Gives a packet in doubt RESULT_SCREENED. */
void screen_opened(struct screen *screen, struct item *item, bool from_other_core);

INLINE bool screen_needed(const struct state *state)
{
	return UNLIKELY(ACQUIRE(state->filtered_peers));
}

INLINE void screen_count(const struct screen *screen, unsigned int first, unsigned int end)
{
	for (unsigned int i = first; i < end; i++) {
		struct rule_counter *counter = screen->counters[i];

		if (counter)
			COUNT(counter->packets, 1);
	}
}

/* For the general code. Takes a buffer that spans an IP packet, and says whether it dropped it. */
INLINE bool filter_drops(struct counters *counters, const struct peer *peer,
			 enum direction direction, struct rte_mbuf *buffer)
{
	const struct filter *filter = ACQUIRE(peer->filter);
	enum drop reason = UNLIKELY(filter) ? filter_judge(filter, direction, buffer_data(buffer),
							   buffer->data_len)
					    : DROP_NONE;

	if (reason)
		buffer_drop(counters, buffer, reason);
	return reason;
}
