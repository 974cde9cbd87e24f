/* SPDX-License-Identifier: BSD-3-Clause */
/* Serves `moonlane capture`, to one client at a time. Control thread. */
#pragma once

#include "moonlane/state/capture.h"
#include "moonlane/state/drop.h"

struct control;

/* Logs a failure, and returns it as a negative errno. */
int capture_open(struct control *control);
void capture_close(struct control *control);
/* Shows a running capture an outer packet that the control thread handles. */
void capture_handshake(struct control *control, const uint8_t *ip, unsigned int len, bool outbound,
		       enum drop reason);
