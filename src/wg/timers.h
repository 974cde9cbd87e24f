/* SPDX-License-Identifier: BSD-3-Clause */
/* When to initiate, send a keepalive, give up and erase. Control thread. */
#pragma once

#include "moonlane/wg/wg.h"

/* Catches up with the data path. It comes before any other event, to keep events in order. */
void timers_learn(struct wg_peer *peer, struct wg_now now);
/* Acts on what is due, and returns true if that includes an initiation. */
bool timers_run(struct wg_peer *peer, uint64_t now, struct wg_output *out);
void timers_stop(struct wg_peer *peer);

void timers_handshake_wanted(struct wg_peer *peer, uint64_t now);
void timers_initiation_sent(struct wg_peer *peer, uint64_t now);
void timers_response_sent(struct wg_peer *peer, uint64_t now);
void timers_response_received(struct wg_peer *peer, struct wg_now now, struct wg_output *out);
