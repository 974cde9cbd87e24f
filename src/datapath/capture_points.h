/* SPDX-License-Identifier: BSD-3-Clause */
/* Where the data path shows its packets to a capture. Without one, each is a single branch. */
#pragma once

#include "moonlane/state/state.h"

struct item;
struct rte_mbuf;

/* rx, before it lets go of the item. */
void capture_dealt(struct capture_queue *capture, const struct item *item);
/* tx, before it acts on the item. */
void capture_collected(struct capture_queue *capture, const struct item *item);
/* All that the buffer's data spans is shown: an IP packet, a frame, or the outer headers alone. */
void capture_dropped(struct capture_queue *capture, const struct rte_mbuf *buffer,
		     enum drop reason);

#define CAPTURE(counters, point, ...)                                          \
	do {                                                                   \
		struct capture_queue *capture_ = ACQUIRE((counters)->capture); \
		if (UNLIKELY(capture_))                                        \
			point(capture_, __VA_ARGS__);                          \
	} while (0)
