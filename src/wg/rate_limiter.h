/* SPDX-License-Identifier: BSD-3-Clause */
/* Limits the handshakes from one IPv4 address or IPv6 /64, in fixed memory. Control thread. */
#pragma once

#include "moonlane/wg/wg.h"

void rate_limiter_init(struct wg_device *device);
bool rate_limiter_allow(struct wg_rate_limiter *limiter, const struct addr *source, uint64_t now);
