/* SPDX-License-Identifier: BSD-3-Clause */
/* Changes the running configuration: from the files, or for wg(8). Control thread. */
#pragma once

#include "control/monitor/health.h"
#include "tunnels.h"

struct reload {
	struct config *config; /* the running one */
	struct tunnels *tunnels;
	struct health *health;
	bool failed; /* the last reload changed nothing */
};

/* Returns the answer for `moonlane reload`, from malloc; or NULL. */
char *reload_files(struct reload *reload, bool dry_run, bool release);
/* Applies a `set` request as one transaction. Logs why, and returns a negative errno, if not. */
int reload_request(struct reload *reload, struct control_tunnel *tunnel, char *request);
