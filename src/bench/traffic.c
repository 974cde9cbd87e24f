/* SPDX-License-Identifier: BSD-3-Clause */
/* Makes numbered packets, and checks what a gateway has made of them. One thread. */
#include <sodium.h>

#include "moonlane/aead.h"
#include "sites.h"

#define LAN_HOSTS 128
#define FAR_HOSTS 250
#define DISCARD_PORT 9

static unsigned int text_len(const struct traffic *traffic)
{
	return wg_padded_len(traffic->size, SITES_SIZE_MAX);
}

unsigned int traffic_sequence_at(const struct sites *sites)
{
	return ETHER_LEN + family_header_len(sites->family) + sizeof(struct udp);
}

static unsigned int frame_len(const struct sites *sites, const struct traffic *traffic, bool sealed)
{
	if (!sealed)
		return ETHER_LEN + traffic->size;
	return traffic_sequence_at(sites) + WG_DATA_MIN_LEN + text_len(traffic);
}

unsigned int traffic_len_in(const struct sites *sites, const struct traffic *traffic)
{
	return frame_len(sites, traffic, traffic->open);
}

unsigned int traffic_len_out(const struct sites *sites, const struct traffic *traffic)
{
	return frame_len(sites, traffic, !traffic->open);
}

/* Writes packet number `sequence`, with its padding. `first_host` is sites_host(0). */
static void inner_write(const struct sites *sites, const struct traffic *traffic,
			const struct addr *first_host, uint64_t sequence, uint8_t *ip)
{
	unsigned int flow = (unsigned int)(sequence % traffic->flows);
	unsigned int peer = (unsigned int)(sequence % traffic->peers);
	struct endpoint near = { *first_host, 1024 + flow % 64000 };
	struct endpoint far = { sites_far_host(sites, peer, 1 + flow % FAR_HOSTS), DISCARD_PORT };
	unsigned int at = traffic_sequence_at(sites) - ETHER_LEN;

	near.addr.bytes[family_bits(sites->family) / 8 - 1] = (uint8_t)(1 + flow % LAN_HOSTS);
	udp_build(ip, traffic->open ? &far : &near, traffic->open ? &near : &far, 0,
		  traffic->size - at);
	store64(ip + at, sequence);
	memset(ip + at + sizeof(sequence), 0xa5, traffic->size - at - sizeof(sequence));
	memset(ip + traffic->size, 0, text_len(traffic) - traffic->size);
}

static void clear_write(const struct sites *sites, const struct traffic *traffic, uint8_t *frames,
			size_t stride, size_t count)
{
	struct addr first_host = sites_host(sites, 0);

	for (size_t i = 0; i < count; i++, frames += stride) {
		sites_ether(sites, SIDE_LAN, family_ether_type(sites->family), frames);
		inner_write(sites, traffic, &first_host, i, frames + ETHER_LEN);
	}
}

/* An engine needs room behind each packet, so bursts are sealed aside and then packed. */
static void sealed_write(struct sites *sites, const struct traffic *traffic,
			 const struct aead_engine *engine, uint8_t *frames, size_t stride,
			 size_t count)
{
	static uint8_t texts[AEAD_BURST_MAX][SITES_FRAME_MAX + AEAD_TAILROOM];
	unsigned int at = traffic_sequence_at(sites), len = text_len(traffic);
	struct addr first_host = sites_host(sites, 0);
	struct aead_job jobs[AEAD_BURST_MAX];

	for (size_t first = 0; first < count; first += AEAD_BURST_MAX) {
		unsigned int burst = (unsigned int)MIN(count - first, AEAD_BURST_MAX);

		for (unsigned int i = 0; i < burst; i++) {
			struct wg_session *session =
				remote_session(sites, (first + i) % traffic->peers);

			inner_write(sites, traffic, &first_host, first + i, texts[i]);
			jobs[i] = (struct aead_job){ texts[i], session->seal.key,
						     session->counter++, len };
		}
		engine->seal(jobs, burst);
		for (size_t i = 0, number = first; i < burst; i++, number++) {
			uint8_t *frame = frames + number * stride;

			if (number < traffic->peers)
				sites_outer(sites, (unsigned int)number, WG_DATA_MIN_LEN + len,
					    frame);
			else
				memcpy(frame, frame - traffic->peers * stride, at);
			((struct udp *)(frame + at) - 1)->checksum = 0;
			store32(frame + at, htole32(WG_DATA));
			store32(frame + at + 4,
				remote_session(sites, number % traffic->peers)->seal.index);
			store64(frame + at + 8, htole64(jobs[i].counter));
			memcpy(frame + at + WG_DATA_HEADER_LEN, texts[i], len + AEAD_TAG_LEN);
			sites_outer_finish(sites, frame);
		}
	}
}

void traffic_write(struct sites *sites, const struct traffic *traffic,
		   const struct aead_engine *engine, uint8_t *frames, size_t stride, size_t count)
{
	if (traffic->open)
		sealed_write(sites, traffic, engine, frames, stride, count);
	else
		clear_write(sites, traffic, frames, stride, count);
}

/* By libsodium, whatever engine sealed it. Returns the peer's number, or -1. */
static int frame_open(const struct sites *sites, const struct traffic *traffic,
		      const uint8_t *frame, uint8_t *text)
{
	const uint8_t *ip = frame + ETHER_LEN, *message = frame + traffic_sequence_at(sites);
	unsigned int len = traffic_len_out(sites, traffic) - ETHER_LEN;
	unsigned int peer = load32(message + 4) & 0xffff;
	const struct udp *udp = (const struct udp *)message - 1;
	uint8_t nonce[12] = { 0 };

	memcpy(nonce + 4, message + 8, 8);
	if (ip_length(sites->family, ip, len) != len || !ip_checksum_holds(sites->family, ip) ||
	    ntohs(udp->length) != len - family_header_len(sites->family) ||
	    !udp_checksum_holds(ip, udp) || peer >= traffic->peers ||
	    crypto_aead_chacha20poly1305_ietf_decrypt(
		    text, NULL, NULL, message + WG_DATA_HEADER_LEN,
		    text_len(traffic) + AEAD_TAG_LEN, NULL, 0, nonce,
		    remote_session(sites, peer)->open.key) != 0)
		return -1;
	return (int)peer;
}

bool traffic_check(const struct sites *sites, const struct traffic *traffic, const uint8_t *frame,
		   uint64_t *sequence)
{
	uint8_t text[SITES_FRAME_MAX], expected[SITES_FRAME_MAX];
	struct addr first_host = sites_host(sites, 0);
	const uint8_t *ip = traffic->open ? frame + ETHER_LEN : text;
	int peer = traffic->open ? 0 : frame_open(sites, traffic, frame, text);

	if (peer < 0)
		return false;
	*sequence = load64(ip + traffic_sequence_at(sites) - ETHER_LEN);
	if (!traffic->open && (uint64_t)peer != *sequence % traffic->peers)
		return false;
	inner_write(sites, traffic, &first_host, *sequence, expected);
	ip_ttl_decrement(sites->family, expected);
	return memcmp(ip, expected, traffic->open ? traffic->size : text_len(traffic)) == 0;
}
