/* SPDX-License-Identifier: BSD-3-Clause */
/* SaveConfig: writes a running tunnel into its files. The helper's only thread. */
#pragma once

#include "moonlane/config/config.h"

/* `config` is from config_load_tunnel. Writes each error as a line to `report`. */
bool tunnel_save(const struct config *config, FILE *report);
/* Takes the daemon's answer to `get=1`, and checks it as a request of wg(8). It is cut up. */
bool answer_read(const struct config *config, char *answer, struct config_tunnel *running,
		 FILE *report);

/* The daemon's answer to `get=1`, from malloc; or NULL. */
char *daemon_ask(const char *tunnel);
