/* SPDX-License-Identifier: BSD-3-Clause */
/* The protocol's times and counts, by their names in the WireGuard paper and Linux. Any thread. */
#pragma once

#include "moonlane/util/base.h"

#define REKEY_AFTER_MESSAGES (UINT64_C(1) << 60)
#define REKEY_AFTER_TIME (120 * SECOND)
#define REJECT_AFTER_TIME (180 * SECOND)
#define REKEY_ATTEMPT_TIME (90 * SECOND)
#define REKEY_TIMEOUT (5 * SECOND)
#define REKEY_TIMEOUT_JITTER_MAX (SECOND / 3)
#define KEEPALIVE_TIMEOUT (10 * SECOND)
#define INITIATIONS_PER_SECOND 50
