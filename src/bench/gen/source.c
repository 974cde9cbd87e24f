/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Makes the generator's frames. Main thread. Sealing costs the generator what opening costs one
 * core of the gateway, so a trial starts with frames that were sealed beforehand.
 */
#include "generator.h"
#include "moonlane/util/clock.h"

#define PRESEALED_LIFE (30 * SECOND) /* so that no session is replaced twice meanwhile */
#define PRESEALED_MARGIN (2 * SECOND)
#define PRESEALED_AHEAD 2048 /* bytes that are prefetched */

static uint8_t *frame_of(const struct rte_mbuf *mbuf)
{
	return rte_pktmbuf_mtod(mbuf, uint8_t *);
}

static void frame_cut(struct rte_mbuf *mbuf, unsigned int len)
{
	mbuf->pkt_len = mbuf->data_len = (uint16_t)len;
}

static unsigned int packet_make(const struct sites *sites, const struct traffic *traffic,
				uint64_t sequence, uint8_t *ip)
{
	unsigned int size = traffic_packet(sites, traffic, sequence, ip);

	if (sites->family == AF_INET6)
		udp_checksum_set(ip, (void *)(ip + sizeof(struct ipv6)));
	return size;
}

static void clear_make(const struct sites *sites, const struct traffic *traffic, uint64_t sequence,
		       struct rte_mbuf **frames, unsigned int count)
{
	uint8_t ether[ETHER_LEN];

	sites_ether(sites, SIDE_LAN, family_ether_type(sites->family), ether);
	for (unsigned int i = 0; i < count; i++) {
		uint8_t *frame = frame_of(frames[i]);

		memcpy(frame, ether, ETHER_LEN);
		frame_cut(frames[i],
			  ETHER_LEN + packet_make(sites, traffic, sequence + i, frame + ETHER_LEN));
	}
}

/* Stops short at a peer that has lost its session. Returns how many it made. */
static unsigned int sealed_make(struct generator *gen, const struct traffic *traffic,
				uint64_t sequence, struct rte_mbuf **frames, unsigned int count)
{
	struct sites *sites = &gen->sites;
	unsigned int peer = (unsigned int)(sequence % traffic->peers), made = 0;
	unsigned int text_at = traffic_sequence_at(sites) + WG_DATA_HEADER_LEN;
	struct aead_job jobs[DEVICE_BURST];

	for (; made < count && remote_session(sites, peer); made++) {
		struct wg_session *session = remote_session(sites, peer);
		uint8_t *frame = frame_of(frames[made]), *text = frame + text_at, *message;
		unsigned int size = packet_make(sites, traffic, sequence + made, text);
		unsigned int len = wg_padded_len(size, SITES_SIZE_MAX);

		memset(text + size, 0, 16);
		message = sites_outer(sites, peer, WG_DATA_MIN_LEN + len, frame);
		store32(message, htole32(WG_DATA));
		store32(message + 4, session->seal.index);
		store64(message + 8, htole64(session->counter));
		jobs[made] = (struct aead_job){ text, session->seal.key, session->counter++, len };
		frame_cut(frames[made], text_at + len + AEAD_TAG_LEN);
		peer = peer + 1 < traffic->peers ? peer + 1 : 0;
	}
	if (made)
		gen->engine->seal(jobs, made);
	for (unsigned int i = 0; i < made && sites->family == AF_INET6; i++)
		sites_outer_finish(sites, frame_of(frames[i]));
	return made;
}

static size_t presealed_stride(unsigned int len)
{
	return roundup(sizeof(uint16_t) + len, 16);
}

static void presealed_drop(struct generator *gen)
{
	gen->presealed.next = gen->presealed.end = 0;
	gen->sites.mute_before = 0;
}

void source_preseal(struct generator *gen, const struct stream *stream, uint64_t count)
{
	struct presealed *presealed = &gen->presealed;
	struct rte_mbuf *frames[DEVICE_BURST];
	unsigned int made = 1;

	if (rte_pktmbuf_alloc_bulk(gen->pool, frames, DEVICE_BURST) != 0)
		return;
	presealed->expires = clock_boot() + PRESEALED_LIFE;
	for (unsigned int peer = 0; peer < stream->traffic.peers; peer++) {
		const struct wg_session *session = remote_session(&gen->sites, peer);

		presealed->expires = MIN(presealed->expires,
					 session ? session->seal.expires - PRESEALED_MARGIN : 0);
	}
	for (uint64_t done = 0; done < count && made && !gen_interrupted; done += made) {
		if (presealed->end + DEVICE_BURST * SITES_FRAME_MAX + PRESEALED_AHEAD >
			    presealed->size ||
		    clock_boot() > presealed->expires)
			break;
		made = sealed_make(gen, &stream->traffic, stream->first + done, frames,
				   (unsigned int)MIN(count - done, DEVICE_BURST));
		for (unsigned int i = 0; i < made; i++) {
			uint16_t len = frames[i]->data_len;

			store16(presealed->bytes + presealed->end, len);
			memcpy(presealed->bytes + presealed->end + sizeof(len), frame_of(frames[i]),
			       len);
			presealed->end += presealed_stride(len);
		}
	}
	rte_pktmbuf_free_bulk(frames, DEVICE_BURST);
	gen->sites.mute_before = presealed->end ? clock_boot() : 0;
}

static unsigned int presealed_take(struct presealed *presealed, struct rte_mbuf **frames,
				   unsigned int count)
{
	unsigned int taken = 0;

	for (; taken < count && presealed->next < presealed->end; taken++) {
		const uint8_t *entry = presealed->bytes + presealed->next;
		uint16_t len = load16(entry);

		for (unsigned int at = 0; at < len; at += 64)
			__builtin_prefetch(entry + PRESEALED_AHEAD + at);
		memcpy(frame_of(frames[taken]), entry + sizeof(len), len);
		frame_cut(frames[taken], len);
		presealed->next += presealed_stride(len);
	}
	return taken;
}

static unsigned int wan_make(struct generator *gen, struct stream *stream, uint64_t sequence,
			     unsigned int count, uint64_t now)
{
	unsigned int peers = stream->traffic.peers;

	if (gen->presealed.next == gen->presealed.end || now > gen->presealed.expires)
		presealed_drop(gen);
	count = gen->presealed.end
			? presealed_take(&gen->presealed, stream->ready, count)
			: sealed_make(gen, &stream->traffic, sequence, stream->ready, count);
	for (unsigned int i = 0; i < MIN(count, peers); i++) {
		struct wg_activity *activity = &gen->sites.remotes[(sequence + i) % peers].activity;

		activity->sent = activity->data_sent = now;
	}
	return count;
}

void source_make(struct generator *gen, struct stream *stream, unsigned int count, uint64_t now)
{
	uint64_t sequence = stream->first + stream->counts.sent;

	if (stream->ready_count || rte_pktmbuf_alloc_bulk(gen->pool, stream->ready, count) != 0)
		return;
	stream->ready_count = count;
	if (stream->traffic.open)
		stream->ready_count = wan_make(gen, stream, sequence, count, now);
	else
		clear_make(&gen->sites, &stream->traffic, sequence, stream->ready, count);
	if (stream->ready_count < count)
		rte_pktmbuf_free_bulk(stream->ready + stream->ready_count,
				      count - stream->ready_count);
}

void source_clear(struct generator *gen, struct stream *stream)
{
	rte_pktmbuf_free_bulk(stream->ready, stream->ready_count);
	stream->ready_count = 0;
	if (stream->traffic.open)
		presealed_drop(gen);
}
