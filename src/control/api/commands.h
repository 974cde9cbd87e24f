/* SPDX-License-Identifier: BSD-3-Clause */
/* Serves the socket through which the other commands reach the daemon. Control thread. */
#pragma once

#include "moonlane/util/server.h"
#include "report.h"

struct commands {
	struct registry *registry;
	struct reload *reload;
	const struct report *report;
	struct server *server; /* set by commands_open, for server_close */
};

/* Logs a failure, and returns it as a negative errno. */
int commands_open(struct commands *commands, struct loop *loop, const char *runtime_dir);
