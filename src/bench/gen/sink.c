/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Accounts for what comes out of the gateway. Main thread. Every clear packet is checked. Of the
 * sealed ones all are counted, and their counters followed, but only some bursts may be opened,
 * and any message whose length or counter is odd.
 */
#include "generator.h"
#include "moonlane/util/clock.h"

/* A message whose counter jumps further than this is opened, to check its tag. */
#define COUNTER_JUMP_MAX 4096

enum order {
	IN_ORDER,
	LATE,
	DUPLICATE,
};

/* A data message that has been parsed, and waits for its burst to be opened. */
struct sealed {
	struct wg_session *session;
	struct aead_job job;
	bool opened;
};

/* What is too late for the window cannot be told from a duplicate, and counts as late. */
static enum order order_follow(struct wg_window *window, uint64_t number)
{
	uint64_t next = window->next;

	if (wg_window_accept(window, number))
		return number < next ? LATE : IN_ORDER;
	return next - 1 - number > WG_WINDOW_SIZE ? LATE : DUPLICATE;
}

static void arrival_count(struct stream *stream, enum order order, unsigned int size, uint64_t now)
{
	struct stream_counts *counts = &stream->counts;

	if (UNLIKELY(order == DUPLICATE)) {
		counts->duplicates++;
		return;
	}
	counts->reordered += order == LATE;
	counts->received++;
	counts->bytes += size;
	counts->last_arrival = stream->moved_at = now;
}

/* If it came in a message, `remote` is the peer that got it, and `outer` the message's order. */
static void packet_take(const struct sites *sites, struct stream *stream, const uint8_t *ip,
			unsigned int room, const struct remote *remote, enum order outer,
			uint64_t now)
{
	const struct traffic *traffic = &stream->traffic;
	struct stream_counts *counts = &stream->counts;
	uint64_t sequence, number;
	enum order order;

	if (!stream->sending)
		return;
	if (UNLIKELY(!traffic_recognise(sites, traffic, ip, room, &sequence) ||
		     sequence >= stream->first + counts->sent)) {
		counts->corrupt++;
		return;
	}
	if (UNLIKELY(sequence < stream->first))
		return; /* of an earlier trial, which has counted it as lost */
	if (UNLIKELY(remote && remote->number != sequence % traffic->peers)) {
		counts->corrupt++;
		return;
	}
	number = sequence - stream->first;
	order = traffic->peers == 1 ? order_follow(stream->orders, number)
				    : order_follow(&stream->orders[number % traffic->peers],
						   number / traffic->peers);
	order = MAX(order, outer);
	arrival_count(stream, order, ip_length(sites->family, ip, room), now);
	if (UNLIKELY(order == DUPLICATE))
		return;
	counts->checked++;
	stream->passed = MAX(stream->passed, number + 1);
	if (LIKELY(counts->sent - number <= SEND_TIMES))
		latency_add(&counts->latency, (uint32_t)(now >> SEND_TIME_SHIFT) -
						      stream->send_times[number % SEND_TIMES]);
}

/* Whether it is UDP for us, as all of the load is. */
static bool frame_is_udp(const struct sites *sites, enum side side, const struct rte_mbuf *mbuf)
{
	const struct ether *ether = rte_pktmbuf_mtod(mbuf, const void *);

	return mbuf->data_len >= ETHER_LEN + SITES_SIZE_MIN(sites->family) &&
	       ether->type == family_ether_type(sites->family) &&
	       ip_next_header(sites->family, ether + 1) == IPPROTO_UDP &&
	       memcmp(ether->destination, sites->own_macs[side], 6) == 0;
}

static void lan_take(struct generator *gen, struct rte_mbuf **frames, unsigned int count,
		     uint64_t now)
{
	for (unsigned int i = 0; i < count; i++) {
		const uint8_t *frame = rte_pktmbuf_mtod(frames[i], const uint8_t *);

		if (LIKELY(frame_is_udp(&gen->sites, SIDE_LAN, frames[i])))
			packet_take(&gen->sites, &gen->streams[SIDE_WAN], frame + ETHER_LEN,
				    frames[i]->data_len - ETHER_LEN, NULL, IN_ORDER, now);
		else
			sites_receive(&gen->sites, SIDE_LAN, frame, frames[i]->data_len);
	}
}

static bool frame_is_data(const struct sites *sites, const struct rte_mbuf *mbuf, unsigned int at)
{
	return frame_is_udp(sites, SIDE_WAN, mbuf) && mbuf->data_len >= at + WG_DATA_MIN_LEN &&
	       load32(rte_pktmbuf_mtod(mbuf, const uint8_t *) + at) == htole32(WG_DATA);
}

static struct remote *session_remote(const struct wg_session *session)
{
	return CONTAINER_OF(session->peer, struct remote, gateway);
}

/* Whether the headers are right, and the reverse of those that the peer itself sends. */
static bool outer_is_valid(const struct sites *sites, const struct remote *remote,
			   const uint8_t *ip, const struct udp *udp)
{
	uint8_t own[ETHER_LEN + sizeof(struct ipv6) + sizeof(*udp)], *own_ip = own + ETHER_LEN;
	const struct udp *own_udp = (struct udp *)sites_outer(sites, remote->number, 0, own) - 1;
	unsigned int family = sites->family, address_len = family_bits(family) / 8;
	unsigned int len = family_header_len(family) + ntohs(udp->length);

	return ip_length(family, ip, len) == len && ip_checksum_holds(family, ip) &&
	       memcmp(ip_source(family, ip), ip_destination(family, own_ip), address_len) == 0 &&
	       memcmp(ip_destination(family, ip), ip_source(family, own_ip), address_len) == 0 &&
	       udp->source == own_udp->destination && udp->destination == own_udp->source &&
	       udp_checksum_holds(ip, udp);
}

/* False if the message, which starts `at` bytes into the frame, is no peer's or not valid. */
static bool sealed_parse(const struct generator *gen, const struct rte_mbuf *mbuf, unsigned int at,
			 bool to_open, struct sealed *sealed)
{
	const struct sites *sites = &gen->sites;
	uint8_t *frame = rte_pktmbuf_mtod(mbuf, uint8_t *), *message = frame + at;
	const struct udp *udp = (const struct udp *)message - 1;
	unsigned int len = ntohs(udp->length), least = sizeof(*udp) + WG_DATA_MIN_LEN;
	uint64_t counter = le64toh(load64(message + 8));

	sealed->session = sites_session(sites, message);
	if (!sealed->session || len < least ||
	    at - sizeof(*udp) + len > MIN(mbuf->data_len, SITES_FRAME_MAX))
		return false;
	sealed->job = (struct aead_job){ message + WG_DATA_HEADER_LEN, sealed->session->open.key,
					 counter, len - least };
	sealed->opened = to_open || counter > sealed->session->window.next + COUNTER_JUMP_MAX ||
			 !gen->streams[SIDE_LAN].sizes[sealed->job.len];
	return !sealed->opened ||
	       outer_is_valid(sites, session_remote(sealed->session), frame + ETHER_LEN, udp);
}

static void sealed_take(struct generator *gen, const struct sealed *sealed, uint64_t now)
{
	struct wg_session *session = sealed->session;
	struct remote *remote = session_remote(session);
	struct stream *stream = &gen->streams[SIDE_LAN];
	const struct aead_job *job = &sealed->job;
	unsigned int family = gen->sites.family;
	uint64_t next = session->window.next, *newest = &gen->newest[remote->number];
	enum order order = order_follow(&session->window, job->counter);

	remote->activity.received = now;
	if (order != DUPLICATE)
		stream->counts.gaps += order == LATE ? -1 : (int64_t)(job->counter - next);
	if (!job->len)
		return; /* a keepalive */
	remote->activity.data_received = now;
	/* Counters tell the order only within a session. */
	if (UNLIKELY(session->born < *newest))
		order = MAX(order, LATE);
	else
		*newest = session->born;
	if (sealed->opened && stream->traffic.size) {
		/* The gateway's own kernel may have something to say, such as an ICMP error. */
		if (ip_family(job->data) == family &&
		    ip_next_header(family, job->data) == IPPROTO_UDP)
			packet_take(&gen->sites, stream, job->data, job->len, remote, order, now);
		return;
	}
	arrival_count(stream, order, stream->sizes[job->len], now);
	stream->counts.checked += sealed->opened && order != DUPLICATE;
	stream->passed += order == IN_ORDER;
}

static void messages_take(struct generator *gen, const struct sealed *messages, unsigned int count,
			  uint64_t now)
{
	struct aead_job jobs[DEVICE_BURST];
	unsigned int job_count = 0, next_job = 0;
	uint64_t authentic;

	for (unsigned int i = 0; i < count; i++)
		if (messages[i].opened)
			jobs[job_count++] = messages[i].job;
	authentic = job_count ? gen->engine->open(jobs, job_count) : 0;
	for (unsigned int i = 0; i < count; i++)
		if (messages[i].opened && !(authentic >> next_job++ & 1))
			gen->streams[SIDE_LAN].counts.corrupt++;
		else
			sealed_take(gen, &messages[i], now);
}

static void wan_take(struct generator *gen, struct rte_mbuf **frames, unsigned int count,
		     uint64_t now)
{
	unsigned int at = traffic_sequence_at(&gen->sites), found = 0;
	bool to_open = gen->bursts++ % gen->check == 0;
	struct sealed messages[DEVICE_BURST];

	for (unsigned int i = 0; i < count; i++) {
		if (UNLIKELY(!frame_is_data(&gen->sites, frames[i], at))) {
			/* A handshake may end a session. */
			messages_take(gen, messages, found, now);
			found = 0;
			sites_receive(&gen->sites, SIDE_WAN, rte_pktmbuf_mtod(frames[i], uint8_t *),
				      frames[i]->data_len);
		} else if (sealed_parse(gen, frames[i], at, to_open, &messages[found])) {
			found++;
		} else if (frames[i]->data_len > at + WG_DATA_MIN_LEN) {
			/* A keepalive, though, may be for a session of an earlier run. */
			gen->streams[SIDE_LAN].counts.corrupt++;
		}
	}
	messages_take(gen, messages, found, now);
}

unsigned int sink_poll(struct generator *gen, enum side side)
{
	struct rte_mbuf *frames[DEVICE_BURST];
	unsigned int count = device_receive(gen->ports[side].device, frames);

	if (!count)
		return 0;
	(side == SIDE_LAN ? lan_take : wan_take)(gen, frames, count, clock_boot());
	rte_pktmbuf_free_bulk(frames, count);
	return count;
}
