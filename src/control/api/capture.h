/* SPDX-License-Identifier: BSD-3-Clause */
/* Serves `moonlane capture`, to one client at a time. Control thread. */
#pragma once

#include "moonlane/state/retire.h"
#include "moonlane/util/loop.h"

struct capture;

/* Logs a failure, and returns it as a negative errno. Call capture_close either way. */
int capture_open(struct loop *loop, struct retirement *retirement, const char *runtime_dir,
		 struct capture **out);
void capture_close(struct capture *capture);
