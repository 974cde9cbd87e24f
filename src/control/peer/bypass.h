/* SPDX-License-Identifier: BSD-3-Clause */
/* Says when the host's DNS queries may go round a tunnel for everything. Control thread. */
#pragma once

#include "registry.h"

/* Call when peers have been added, changed or removed. */
void bypass_find_peers(struct registry *registry);
/* Call when a peer may have come up or gone down. */
void bypass_follow(struct registry *registry);
