/* SPDX-License-Identifier: BSD-3-Clause */
/* The handshake's three messages as they lie on the wire. Control thread. */
#pragma once

#include "moonlane/wg/wg.h"

#define TAG_LEN 16
#define COOKIE_NONCE_LEN 24

/* The type is little-endian. An index is opaque, so it is never swapped. */
#define WIRE __attribute__((packed))

/* Ends an initiation and a response. Each MAC covers all that comes before it. */
struct macs {
	uint8_t mac1[WG_MAC_LEN];
	uint8_t mac2[WG_MAC_LEN];
};

struct WIRE initiation {
	uint32_t type;
	uint32_t sender;
	uint8_t ephemeral[WG_KEY_LEN];
	uint8_t sealed_static[WG_KEY_LEN + TAG_LEN];
	uint8_t sealed_timestamp[WG_TIMESTAMP_LEN + TAG_LEN];
	struct macs macs;
};

struct WIRE response {
	uint32_t type;
	uint32_t sender;
	uint32_t receiver;
	uint8_t ephemeral[WG_KEY_LEN];
	uint8_t sealed_nothing[TAG_LEN];
	struct macs macs;
};

struct WIRE cookie_reply {
	uint32_t type;
	uint32_t receiver;
	uint8_t nonce[COOKIE_NONCE_LEN];
	uint8_t sealed_cookie[WG_MAC_LEN + TAG_LEN];
};

_Static_assert(sizeof(struct initiation) == WG_INITIATION_LEN, "wire format");
_Static_assert(sizeof(struct response) == WG_RESPONSE_LEN, "wire format");
_Static_assert(sizeof(struct cookie_reply) == WG_COOKIE_REPLY_LEN, "wire format");
