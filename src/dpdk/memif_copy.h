/* SPDX-License-Identifier: BSD-3-Clause */
/* Copies frames to and from lines that another core has just used. rx and tx stages. */
#pragma once

#include <string.h>

#include "moonlane/base.h"

#define LINE 64

/* A frame's place in shared memory, once it has been checked. */
struct span {
	uint8_t *data;
	uint32_t length;
};

INLINE void line_fetch(const void *address)
{
	__builtin_prefetch(address, 0, 2);
}

INLINE void line_claim(const void *address)
{
	__builtin_prefetch(address, 1);
}

/* Short frames take two moves that overlap, and no call. */
INLINE void frame_copy(uint8_t *to, const uint8_t *from, size_t length)
{
	if (length > 128 || UNLIKELY(length < 32)) {
		memcpy(to, from, length);
	} else if (length > 64) {
		memcpy(to, from, 64);
		memcpy(to + length - 64, from + length - 64, 64);
	} else {
		memcpy(to, from, 32);
		memcpy(to + length - 32, from + length - 32, 32);
	}
}
