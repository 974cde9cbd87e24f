/* SPDX-License-Identifier: BSD-3-Clause */
/* Changes the running configuration: from the files, or for wg(8). Control thread. */
#pragma once

#include "control/plane.h"

/* reload.c */
/* Returns the answer for `moonlane reload`, from malloc; or NULL. */
char *reload_files(struct control *control, bool dry_run, bool release);
/* Applies a `set` request as one transaction. Logs why, and returns a negative errno, if not. */
int reload_request(struct control_tunnel *tunnel, char *request);

/* difference.c: one line a change. */
void difference_of_all(FILE *out, const struct control *control, const struct config *config);
void difference_of_tunnel(FILE *out, const struct control_tunnel *tunnel,
			  const struct config_tunnel *new);

/* wg_socket.c. Fails only for want of memory or descriptors; else it warns, and tries next time. */
int wg_socket_open(struct control_tunnel *tunnel, const char *name);
