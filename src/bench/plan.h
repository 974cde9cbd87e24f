/* SPDX-License-Identifier: BSD-3-Clause */
/* The limits and conventions that the plans of all benchmarks share. */
#pragma once

#include "moonlane/util/base.h"

#define BENCH_LIST_MAX 16
#define BENCH_ROUNDS_MAX 1000
#define BENCH_IMIX UINT32_MAX			/* in place of a size */
#define BENCH_SIZE_MIN(ipv6) ((ipv6) ? 56 : 36) /* of an inner packet through the gateway */
#define BENCH_SIZE_MAX 1420
#define BENCH_FLOWS_MAX 64000

/* The sizes of BENCH_IMIX, which repeat: 7:4:1, and not in order. */
static const uint16_t bench_imix[] = { 48, 576, 48, 48, 576, 48, 1420, 48, 576, 48, 48, 576 };

/*
 * Of so many rounds by rising rate, the index of the one that is reported: the nearest to their
 * 90th percentile. Noise only ever slows a round down, so that is the steady figure.
 */
static inline unsigned int bench_round_reported(unsigned int rounds)
{
	return ((rounds - 1) * 9 + 4) / 10;
}
