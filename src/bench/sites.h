/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Plays all that surrounds a gateway under test: the hosts on its LAN, and the remote peers with
 * the hosts behind them. It deals in frames as plain bytes. One thread.
 *
 *   198.18.1.x    lan0 [gateway] wan0    router      peer N at 203.0.113.1:1024+N
 *   fd00:1::1:x   .0.1           .1      192.0.2.2     with 10.N/24 and fd10:N::/32 behind it
 */
#pragma once

#include <stdio.h>

#include "moonlane/packet.h"
#include "moonlane/wg.h"

#define SITES_FRAME_MAX 1600
#define SITES_SIZE_MIN 36 /* IPv4, UDP and a sequence number */
#define SITES_SIZE_MAX 1420

enum side {
	SIDE_LAN,
	SIDE_WAN,
};

struct remote {
	struct wg_device device;
	struct wg_peer gateway;
	unsigned int number;
	uint16_t serial;
};

struct sites {
	unsigned int family; /* inside and outside */
	uint8_t gateway_private[WG_KEY_LEN], gateway_public[WG_KEY_LEN];
	uint8_t gateway_macs[2][6];
	struct remote *remotes;
	unsigned int remote_count;
	unsigned int arp_replies;
	void (*send)(void *context, enum side side, const uint8_t *frame, unsigned int len);
	void *context;
};

/* Packets of one size. Number N belongs to flow N % flows, and to peer N % peers. */
struct traffic {
	bool open; /* towards the LAN */
	unsigned int size, flows, peers;
};

/* sites.c. Fill in family, remote_count, send and context first. Returns 0 or a negative errno. */
int sites_open(struct sites *sites);
void sites_close(struct sites *sites);
/* The gateway's side of it: the keys of a [Port] section, and a whole tunnel file. */
void sites_write_port(const struct sites *sites, enum side side, FILE *file);
void sites_write_tunnel(const struct sites *sites, FILE *file);

/* Starts a handshake afresh. It is done when remote_session gives something. */
void sites_call(struct sites *sites, unsigned int peer);
void sites_ask_arp(struct sites *sites, enum side side);
/* Takes any frame that is not traffic: answers for neighbours, and finishes handshakes. */
void sites_receive(struct sites *sites, enum side side, const uint8_t *frame, unsigned int len);

static inline struct wg_session *remote_session(const struct sites *sites, unsigned int peer)
{
	return sites->remotes[peer].gateway.current;
}

struct addr sites_host(const struct sites *sites, unsigned int host);
struct addr sites_far_host(const struct sites *sites, unsigned int peer, unsigned int host);
/* Writes the Ethernet header of a frame to the gateway. */
void sites_ether(const struct sites *sites, enum side side, uint16_t type, uint8_t *frame);
/* Writes all headers before a WireGuard message of that length. Returns where it goes. */
uint8_t *sites_outer(const struct sites *sites, unsigned int peer, unsigned int len,
		     uint8_t *frame);
void sites_outer_finish(const struct sites *sites, uint8_t *frame);

/* traffic.c */
struct aead_engine;

/* Of frames to the gateway, and from it. */
unsigned int traffic_len_in(const struct sites *sites, const struct traffic *traffic);
unsigned int traffic_len_out(const struct sites *sites, const struct traffic *traffic);
/* Where in a clear frame the sequence number lies. */
unsigned int traffic_sequence_at(const struct sites *sites);
/* Writes frames number 0 to count - 1. The stride leaves room for padding. */
void traffic_write(struct sites *sites, const struct traffic *traffic,
		   const struct aead_engine *engine, uint8_t *frames, size_t stride, size_t count);
/* Whether the gateway has made the right frame of some packet. If so, says of which. */
bool traffic_check(const struct sites *sites, const struct traffic *traffic, const uint8_t *frame,
		   uint64_t *sequence);
