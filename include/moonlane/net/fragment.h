/* SPDX-License-Identifier: BSD-3-Clause */
/* Cuts IP packets into fragments, and reads the pieces' headers. Any thread. */
#pragma once

#include "moonlane/net/packet.h"

/* Fill in the first four fields. An IPv6 packet must be our own, with no extension header. */
struct fragmenter {
	const uint8_t *ip;
	unsigned int len;
	unsigned int mtu; /* at least 68 */
	uint32_t id;	  /* for IPv6 */
	unsigned int done;
};

static inline bool fragmenter_done(const struct fragmenter *fragmenter)
{
	return ip_header_len(ip_family(fragmenter->ip), fragmenter->ip) + fragmenter->done ==
	       fragmenter->len;
}

/* Writes the next fragment, of at most `mtu` bytes, and returns its length. */
unsigned int fragmenter_next(struct fragmenter *fragmenter, uint8_t *out);

struct fragment {
	uint32_t id;
	uint16_t header_len; /* where its data begins */
	uint16_t offset, len;
	uint8_t protocol;
	bool more;
};

/* False unless the packet is a fragment; in IPv6, one whose first extension header says so. */
bool fragment_read(const uint8_t *ip, unsigned int len, struct fragment *fragment);
