/* SPDX-License-Identifier: BSD-3-Clause */
/* Lends the protocol core its clock, randomness, peers and sessions. Control thread. */
#pragma once

#include "moonlane/wg/wg.h"

extern const struct wg_owner control_owner;

struct wg_now control_now(void);
