/* SPDX-License-Identifier: BSD-3-Clause */
/* Keeps commands that change the host apart from a running daemon. Main thread. */
#pragma once

#include "moonlane/config/config.h"

/*
 * Takes the lock in RuntimeDir, if that exists, and leaves its descriptor or -1 in *lock. Returns
 * -EBUSY, unlogged, while the daemon runs; with `any_instance`, while any in this namespace does.
 */
int instance_lock(const struct config *config, bool any_instance, int *lock);
void instance_unlock(int lock);

/*
 * Sets the guards, unless the daemon runs. `config` is what the files at `path` gave, or NULL if
 * they have an error: then the stored guards are set, and -ENOENT says that there are none.
 */
int instance_guard(const char *path, const struct config *config);
