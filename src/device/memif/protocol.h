/* SPDX-License-Identifier: BSD-3-Clause */
/* memif 2.0 as both ends see it: messages on a socket, and rings in the client's memory. */
#pragma once

#include <assert.h>
#include <stddef.h>
#include <stdint.h>

#define MEMIF_VERSION 0x0200
#define MEMIF_COOKIE 0x3e31f20
#define MEMIF_ETHERNET 0
#define MEMIF_SECRET_SIZE 24
#define MEMIF_TO_SERVER 1 /* in a ring's message */
#define MEMIF_POLLED 1	  /* in a ring: its receiver wants no signal */
#define MEMIF_MORE 1	  /* in a slot: the frame goes on in the next */

#define MEMIF_PACKED __attribute__((packed))

/* The server says HELLO, and answers CONNECT with CONNECTED and the other requests with ACK. */
enum memif_type {
	MEMIF_ACK = 1,
	MEMIF_HELLO,
	MEMIF_INIT,
	MEMIF_REGION, /* comes with the memory's descriptor */
	MEMIF_RING,   /* comes with an eventfd, by which the ring's sender signals */
	MEMIF_CONNECT,
	MEMIF_CONNECTED,
	MEMIF_DISCONNECT,
};

struct MEMIF_PACKED memif_message {
	uint16_t type;
	union MEMIF_PACKED {
		char bytes[126];
		struct MEMIF_PACKED {
			char program[32];
			uint16_t oldest, newest;
			uint16_t last_region, last_ring_to_client, last_ring_to_server;
			uint8_t order; /* of the largest ring */
		} hello;
		struct MEMIF_PACKED {
			uint16_t version;
			uint32_t id;
			uint8_t mode;
			char secret[MEMIF_SECRET_SIZE];
			char program[32];
		} init;
		struct MEMIF_PACKED {
			uint16_t index;
			uint64_t size;
		} region;
		struct MEMIF_PACKED {
			uint16_t flags, index, region;
			uint32_t offset;
			uint8_t order; /* it has 2^order slots */
			uint16_t private_size;
		} ring;
		char interface[32]; /* CONNECT and CONNECTED */
		struct MEMIF_PACKED {
			uint32_t code;
			char reason[96];
		} disconnect;
	};
};

/* An empty slot that the client offers has the size of its buffer as its length. */
struct memif_slot {
	uint16_t flags, region;
	uint32_t length, offset, metadata;
};

/*
 * The client moves `head` and the server `tail`, whichever of them sends: the slots from tail to
 * head are the server's. Both count on past the ring's size.
 */
struct memif_shared_ring {
	uint32_t cookie;
	uint16_t flags, head;
	uint8_t rest_of_first_line[56];
	uint16_t tail;
	uint8_t rest_of_second_line[62];
	struct memif_slot slots[];
};

static_assert(sizeof(struct memif_message) == 128, "every message has this size");
static_assert(offsetof(struct memif_shared_ring, slots) == 128, "slots start on the third line");
