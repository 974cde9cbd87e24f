/* SPDX-License-Identifier: BSD-3-Clause */
/* What the daemon tells `moonlane doctor`. Control thread. */
#pragma once

#include "control/monitor/health.h"
#include "control/peer/registry.h"

/* Returns JSON from malloc, or NULL. `name` is a peer's, or NULL for all. */
char *doctor_text(const struct registry *registry, const struct health *health, const char *name);
