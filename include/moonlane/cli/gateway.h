/* SPDX-License-Identifier: BSD-3-Clause */
/* A whole gateway, started in order and stopped in reverse. Main thread. */
#pragma once

#include "moonlane/control/control.h"
#include "moonlane/datapath/datapath.h"

struct gateway {
	int lock;
	struct state *state;
	struct datapath *datapath;
	struct control *control;
};

/* Returns once it forwards. Failures are logged; call gateway_stop either way. */
int gateway_start(struct gateway *gateway, struct config *config);
void gateway_stop(struct gateway *gateway);
