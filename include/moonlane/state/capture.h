/* SPDX-License-Identifier: BSD-3-Clause */
/* A running capture, as the threads that see packets feed it. Control publishes it under RCU. */
#pragma once

#include <linux/filter.h>

#include "moonlane/state/drop.h"
#include "moonlane/util/queue.h"

#define CAPTURE_SOCKET "capture.sock" /* in RuntimeDir */
#define CAPTURE_FILTER_MAX 512	      /* instructions */
#define CAPTURE_SNAP_MIN 64
#define CAPTURE_SNAP_MAX 16384

enum capture_side {
	CAPTURE_CLEAR,
	CAPTURE_ENCRYPTED,
	CAPTURE_DROPS,
	CAPTURE_SIDE_COUNT,
};

/* All that a client sends. To end the capture, it shuts down its sending half. */
struct capture_request {
	uint32_t sides; /* a bit for each */
	uint32_t snap_len;
	uint32_t filter_len;
	struct sock_filter filter[CAPTURE_FILTER_MAX]; /* for DLT_LINUX_SLL */
};

enum capture_record_kind {
	CAPTURE_STARTED,
	CAPTURE_BUSY,
	CAPTURE_REFUSED,
	CAPTURE_PACKET,
	CAPTURE_ENDED,
};

/* In the queues, and on the socket. */
struct capture_record {
	uint64_t time;	 /* wall time */
	uint64_t missed; /* since this thread's last record; CAPTURE_ENDED: the total */
	uint32_t len;	 /* of `data`, which starts with a Linux cooked header */
	uint32_t whole_len;
	uint8_t kind, side, reason;
	bool outbound;
	uint32_t unused;
	uint8_t data[];
};

/* The queue by which one thread feeds the capture. */
struct capture_queue {
	/* Set before it is published. */
	const struct capture_request *request;
	unsigned int reach; /* how many bytes of a packet the filter can look at */
	struct queue queue;

	/* Written by that thread. */
	uint64_t missed OWN_LINE;
	uint64_t missed_told;
	uint8_t scratch[CAPTURE_SNAP_MAX];
};

/* A packet without its link header. Only `len` bytes of it are ever read. */
struct capture_packet {
	const uint8_t *data;
	unsigned int len;
	unsigned int hidden;	   /* bytes that follow, and must not be seen */
	uint16_t type;		   /* the EtherType, in network order */
	const uint8_t *source_mac; /* or NULL */
	bool outbound;
	bool ttl_decremented; /* the copy is to show the TTL as it arrived */
};

static inline bool capture_wants(const struct capture_queue *capture, enum capture_side side)
{
	return capture->request->sides >> side & 1;
}

struct capture_packet capture_ip_packet(const uint8_t *ip, unsigned int len, bool outbound);
/* Queues a copy if the side is wanted and the filter agrees, or counts it as missed. */
void capture_offer(struct capture_queue *capture, enum capture_side side,
		   const struct capture_packet *packet, enum drop reason);

/* Whether a data core can run the request: within its limits, and with a filter that ends. */
bool capture_request_valid(const struct capture_request *request);
unsigned int capture_request_reach(const struct capture_request *request);
