/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What keeps clear text in while the daemon is gone. Main thread, or control thread. Failures are
 * logged, with their remedy, and returned as a negative errno.
 */
#pragma once

#include "moonlane/config.h"

/*
 * Guards, which outlive the daemon: a worst-metric blackhole behind each tunnel route, and an
 * ingress drop on each kernel interface that is a port. Setting them twice is harmless.
 */
int guards_set(const struct config *config);
/* Removes all guard routes of this network namespace, and the drops on the configured ports. */
int guards_remove(const struct config *config);
