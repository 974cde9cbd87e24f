/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A strand: one receive queue, the daemon's rx and worker code, and one transmit queue. Variants 1
 * and 3 have one, and variant 2 one for each worker.
 */
#pragma once

#include <pthread.h>

#include <rte_spinlock.h>

#include "bench/plan.h"
#include "bench/sites/sites.h"
#include "datapath/rx/rx.h"
#include "send_log.h"

#define STRAND_SAMPLES 16

/* All that strands share and write: the session's counter, and the lock on it. */
struct nonces {
	pthread_mutex_t mutex;
	rte_spinlock_t spinlock;
	uint64_t next;
} OWN_LINE;

/* What the strands are to do in one spell. */
struct errand {
	enum bench_variant variant;
	bool clone_each; /* packet, and not burst */
	unsigned int workers;
	struct traffic traffic;
	const uint8_t *frames; /* one for each flow */
	size_t stride;
	struct nonces *nonces;
	uint64_t first_nonce;
};

struct strand {
	const struct sites *sites;
	struct errand errand;
	unsigned int len_in, sequence_at;
	uint16_t flows[BENCH_VARIANT_FLOWS_MAX]; /* that RSS puts in this queue */
	unsigned int flow_count;

	/* rx takes itself for the only one, so each has its own copy of what it writes. */
	struct state state;
	struct peer peer;
	struct wg_session session;
	struct door door;
	struct rx rx;
	struct item idle; /* for opening */
	unsigned int next_flow;
	uint64_t lap_start; /* the sequence number of flow 0 */
	uint64_t rx_cycles; /* without the port */

	/* Written by whoever sends. */
	unsigned int sample_count OWN_LINE;
	struct strand_sample {
		uint64_t position;
		unsigned int len;
		uint8_t frame[SITES_FRAME_MAX];
	} samples[STRAND_SAMPLES];
	struct ledger ledger;
};

/*
 * `state` is that of a stopped gateway, whose peer in that slot has a session and a next hop.
 * Returns NULL without memory; free() ends it.
 */
struct strand *strand_new(const struct state *state, unsigned int slot, const struct sites *sites,
			  struct rte_mempool *pool);
/* Makes it queue number `queue` of `queues`, with nothing received yet. */
void strand_begin(struct strand *strand, const struct errand *errand, unsigned int queue,
		  unsigned int queues);

/* The three stages of a burst, for a strand with flows. Bursts are numbered from 0. */
void strand_receive(struct strand *strand, struct item *item);
void strand_seal(struct strand *strand, struct item *item, unsigned int burst);
void strand_send(struct strand *strand, struct item *item);

/* Whether its samples open to the right packets, in the order of its queue. */
bool strand_check(const struct strand *strand);
