/* SPDX-License-Identifier: BSD-3-Clause */
/* Writes a capture's records as pcapng, with an interface for each side. Main thread. */
#pragma once

#include <stdio.h>

#include "moonlane/state/capture.h"

extern const char *const pcapng_side_names[CAPTURE_SIDE_COUNT];

/* A failure to write shows in ferror. */
void pcapng_start(FILE *out, unsigned int snap_len);
void pcapng_packet(FILE *out, const struct capture_record *record, const uint8_t *data);
