/* SPDX-License-Identifier: BSD-3-Clause */
/* mac1, mac2 and cookies. A message here is a whole initiation or response. Control thread. */
#pragma once

#include "message.h"

void cookie_checker_init(struct wg_device *device);
bool cookie_check_mac1(const struct wg_device *device, const uint8_t *message, size_t len);
/* If mac2 does not prove the message's source, writes a cookie reply and returns false. */
bool cookie_check_mac2(struct wg_device *device, const uint8_t *message, size_t len,
		       const struct endpoint *source, uint64_t now, struct cookie_reply *reply);

void cookie_add_macs(struct wg_peer *peer, uint8_t *message, size_t len, uint64_t now);
enum wg_verdict cookie_consume_reply(struct wg_peer *peer, const struct cookie_reply *reply,
				     uint64_t now);
