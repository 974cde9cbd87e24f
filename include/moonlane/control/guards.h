/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What keeps clear text in while the daemon is gone. Main thread, or control thread. Failures are
 * logged, with their remedy, and returned as a negative errno.
 */
#pragma once

#include "moonlane/machine/machine.h"

/*
 * Sets the guards that StateDir holds and, if the configuration is `valid`, those that it needs:
 * blackholes, the rules of a tunnel for everything, and the ingress drops. It removes none.
 * Returns -ENOENT, unlogged, if it has neither to go by.
 */
int guards_set(const struct config *config, bool valid);
/* Makes the ports' interfaces, since nftables refuses a whole file that names a missing one. */
int guards_make_ports(const struct config *config);
/* Returns -EBUSY, unlogged, if this instance holds an interface; or any in this namespace does. */
int guards_find_daemon(const struct config *config, bool any_instance);
/* Reports each name that an interface has which a start could not adopt. Returns how many. */
unsigned int guards_check_names(const struct config *config, machine_reporter *reporter,
				void *context);
/* Removes all our interfaces, routes, rules and drops in this namespace, and the stored guards. */
int guards_remove(const struct config *config);
