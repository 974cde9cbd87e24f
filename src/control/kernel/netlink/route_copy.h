/* SPDX-License-Identifier: BSD-3-Clause */
/* Keeps copies of a few routes in a table of their own. Main or control thread. */
#pragma once

#include "route_message.h"

/*
 * Makes TABLE_COPIES hold just the main table's routes that are `wanted`, or none for NULL. One
 * that the kernel refuses is logged, and left out.
 */
int route_copies_write(struct netlink *netlink,
		       bool (*wanted)(void *context, const struct route_message *route),
		       void *context);
