/* SPDX-License-Identifier: BSD-3-Clause */
/* The Noise IKpsk2 handshake, as four steps. The MACs are cookie.c's. Control thread. */
#pragma once

#include "message.h"

/* A handshake while one message is dealt with, apart from the peer. The caller wipes it. */
struct noise {
	struct wg_transcript transcript;
	uint8_t key[WG_KEY_LEN];
	uint8_t ephemeral_private[WG_KEY_LEN];
	uint8_t timestamp[WG_TIMESTAMP_LEN]; /* of a consumed initiation */
};

/* Between TAI64N and nanoseconds since 1970. A peer can send any bytes, so decoding saturates. */
void noise_timestamp_encode(uint64_t time, uint8_t out[WG_TIMESTAMP_LEN]);
uint64_t noise_timestamp_decode(const uint8_t timestamp[WG_TIMESTAMP_LEN]);

/* False for the device's own key or a weak one. */
bool noise_peer_valid(const struct wg_peer *peer);

/* These fill in all of a message but its indices and MACs. False for a weak key. */
bool noise_create_initiation(struct noise *noise, struct wg_peer *peer, uint64_t wall,
			     struct initiation *message);
bool noise_create_response(struct noise *noise, const struct wg_peer *peer,
			   const struct initiation *initiation, struct response *message);

/* These only verify. The first sets out->peer and out->caller as far as it learns them. */
enum wg_verdict noise_consume_initiation(struct noise *noise, struct wg_device *device,
					 const struct initiation *message, struct wg_output *out);
enum wg_verdict noise_consume_response(struct noise *noise, const struct wg_peer *peer,
				       const struct response *message);

/* Derives the session's two keys from a finished handshake, by the session's role. */
void noise_split(const struct noise *noise, struct wg_session *session);
