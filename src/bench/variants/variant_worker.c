/* SPDX-License-Identifier: BSD-3-Clause */
/* Takes bursts through the daemon's stages, with a variant's lock and clones. Variants' threads. */
#include "variant_worker.h"

#include <sodium.h>
#include <stdlib.h>

#include <rte_cycles.h>
#include <rte_thash.h>

#include "datapath/rx/clone_slot.h"
#include "moonlane/util/clock.h"

#define RSS_TABLE 512 /* entries, as in an XL710 */
#define RSS_KEY_WORDS 10
#define SAMPLE_EVERY 37 /* bursts */

struct strand *strand_new(const struct state *state, unsigned int slot, const struct sites *sites,
			  struct rte_mempool *pool)
{
	struct strand *strand = aligned_alloc(_Alignof(struct strand), sizeof(*strand));

	if (!strand)
		return NULL;
	memset(strand, 0, sizeof(*strand));
	strand->sites = sites;
	strand->state = *state;
	strand->state.pool = pool;
	strand->state.peers[slot] = &strand->peer;
	strand->peer = *state->peers[slot];
	strand->peer.session = &strand->session;
	strand->peer.rx.lane_mark = 0;
	/* The copy cannot fork the counter: clones_make sets it before each clone that is used. */
	strand->session = *state->peers[slot]->session;
	strand->session.seal.expires = UINT64_MAX;
	strand->door.untagged = &strand->state.ports[SIDE_LAN];
	strand->rx.state = &strand->state;
	strand->rx.counters = &strand->state.stages[STAGE_RX];
	strand->rx.routes = state->routes;
	strand->rx.door = &strand->door;
	strand->rx.open = &strand->idle;
	return strand;
}

/* The Toeplitz hash of addresses and ports, under a key that is the same in every run. */
static unsigned int rss_queue(const uint8_t *frame, const uint32_t *key, unsigned int queues)
{
	const uint8_t *ip = frame + ETHER_LEN;
	uint32_t tuple[] = { ntohl(load32(ip_source(AF_INET, ip))),
			     ntohl(load32(ip_destination(AF_INET, ip))),
			     ntohl(load32(ip + sizeof(struct ipv4))) };

	return rte_softrss(tuple, ARRAY_SIZE(tuple), (const uint8_t *)key) % RSS_TABLE % queues;
}

void strand_begin(struct strand *strand, const struct errand *errand, unsigned int queue,
		  unsigned int queues)
{
	uint32_t key[RSS_KEY_WORDS];

	randombytes_buf_deterministic(key, sizeof(key), (uint8_t[randombytes_SEEDBYTES]){ 0 });
	strand->errand = *errand;
	strand->len_in = traffic_len_in(strand->sites, &errand->traffic);
	strand->sequence_at = traffic_sequence_at(strand->sites);
	strand->flow_count = strand->next_flow = strand->sample_count = strand->ledger.count = 0;
	strand->lap_start = strand->rx_cycles = 0;
	for (unsigned int flow = 0; flow < errand->traffic.flows; flow++)
		if (rss_queue(errand->frames + flow * errand->stride, key, queues) == queue)
			strand->flows[strand->flow_count++] = (uint16_t)flow;
}

/* The queue is never empty, as under overload. The pool covers all that can be in flight. */
static void queue_take(struct strand *strand, struct rte_mbuf **frames)
{
	const struct errand *errand = &strand->errand;
	unsigned int next = strand->next_flow, len = strand->len_in;
	uint64_t lap_start = strand->lap_start;

	RTE_VERIFY(rte_pktmbuf_alloc_bulk(strand->state.pool, frames, ITEM_PACKETS) == 0);
	for (unsigned int i = 0; i < ITEM_PACKETS; i++) {
		unsigned int flow = strand->flows[next];

		memcpy(buffer_data(frames[i]), errand->frames + flow * errand->stride, len);
		store64(buffer_data(frames[i]) + strand->sequence_at, lap_start + flow);
		buffer_frame(frames[i], 0, len);
		if (++next == strand->flow_count) {
			next = 0;
			lap_start += errand->traffic.flows;
		}
	}
	strand->next_flow = next;
	strand->lap_start = lap_start;
}

/* As in the thesis, the lock covers the counter and the copy, but not the cipher. */
INLINE unsigned int clone_make(struct strand *strand, unsigned int packets)
{
	enum bench_variant variant = strand->errand.variant;
	struct nonces *nonces = strand->errand.nonces;
	unsigned int clone;

	if (variant == VARIANT_MUTEX)
		pthread_mutex_lock(&nonces->mutex);
	else if (variant == VARIANT_SPINLOCK)
		rte_spinlock_lock(&nonces->spinlock);
	strand->session.counter = nonces->next;
	nonces->next += packets;
	clone = lane_start(&strand->rx, &strand->peer, strand->errand.traffic.size);
	if (variant == VARIANT_MUTEX)
		pthread_mutex_unlock(&nonces->mutex);
	else if (variant == VARIANT_SPINLOCK)
		rte_spinlock_unlock(&nonces->spinlock);
	return clone;
}

/* Replaces the one clone that rx has made, whose nonces are not the shared ones. */
static void clones_make(struct strand *strand, struct item *item)
{
	item->clone_count = 0;
	if (!strand->errand.clone_each) {
		clone_make(strand, item->count);
		return;
	}
	for (unsigned int i = 0; i < item->count; i++) {
		item->packets[i].clone = (uint8_t)clone_make(strand, 1);
		item->packets[i].nonce = 0;
	}
}

void strand_receive(struct strand *strand, struct item *item)
{
	struct rte_mbuf *frames[ITEM_PACKETS];
	struct rx *rx = &strand->rx;
	uint64_t start;

	item->count = item->clone_count = 0;
	item->job = ITEM_SEAL;
	queue_take(strand, frames);
	start = rte_rdtsc();
	rx->now = clock_boot();
	rx->seal = item;
	rx->seal_mark += ITEM_PACKETS;
	rx_burst(rx, frames, ITEM_PACKETS);
	lanes_close(rx);
	clones_make(strand, item);
	strand->rx_cycles += rte_rdtsc() - start;
}

/* The nonces are read from the frames here, where those are in the cache. */
void strand_seal(struct strand *strand, struct item *item, unsigned int burst)
{
	uint32_t *nonces = strand->ledger.entries[burst].nonces;

	worker_run(strand->state.engine, item);
	for (unsigned int i = 0; i < item->count; i++)
		nonces[i] = (uint32_t)(le64toh(load64(item->packets[i].data - sizeof(uint64_t))) -
				       strand->errand.first_nonce);
}

static void sample_take(struct strand *strand, const struct item *item, unsigned int burst)
{
	struct strand_sample *sample = &strand->samples[strand->sample_count++];
	const struct rte_mbuf *frame = item->frames[burst % item->count];

	sample->position = (uint64_t)burst * ITEM_PACKETS + burst % item->count;
	sample->len = frame->data_len;
	memcpy(sample->frame, buffer_data(frame), MIN(sample->len, sizeof(sample->frame)));
}

void strand_send(struct strand *strand, struct item *item)
{
	unsigned int burst = strand->ledger.count;

	if (burst % SAMPLE_EVERY == 0 && strand->sample_count < STRAND_SAMPLES)
		sample_take(strand, item, burst);
	strand->ledger.entries[burst].sent = rte_rdtsc();
	strand->ledger.entries[burst].count = item->count;
	rte_pktmbuf_free_bulk(item->frames, item->count);
	PUBLISH(strand->ledger.count, burst + 1);
}

bool strand_check(const struct strand *strand)
{
	const struct traffic *traffic = &strand->errand.traffic;

	for (unsigned int i = 0; i < strand->sample_count; i++) {
		const struct strand_sample *sample = &strand->samples[i];
		uint64_t sequence, lap = sample->position / strand->flow_count;

		if (sample->len != traffic_len_out(strand->sites, traffic) ||
		    !traffic_check(strand->sites, traffic, sample->frame, &sequence) ||
		    sequence != lap * traffic->flows +
					strand->flows[sample->position % strand->flow_count])
			return false;
	}
	return true;
}
