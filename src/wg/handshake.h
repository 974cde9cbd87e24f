/* SPDX-License-Identifier: BSD-3-Clause */
/* What each handshake message does to a peer, once it has passed its MACs. Control thread. */
#pragma once

#include "message.h"

void handshake_initiate(struct wg_peer *peer, struct wg_now now, struct wg_output *out);
enum wg_verdict handshake_respond(struct wg_device *device, const struct initiation *initiation,
				  struct wg_now now, struct wg_output *out);
enum wg_verdict handshake_finish(struct wg_device *device, const struct response *response,
				 struct wg_now now, struct wg_output *out);
