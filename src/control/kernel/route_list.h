/* SPDX-License-Identifier: BSD-3-Clause */
/* Collects the distinct routes of a table that is being built. Control thread. */
#pragma once

#include "moonlane/state/routes.h"

struct route_list {
	void *tree;
	uint32_t count;
	bool failed; /* memory was short */
};

/* Returns the index at which these routes stand in a row, adding them if they do not yet. */
uint32_t route_list_add(struct route_list *list, const struct route *routes, size_t count);
/* Returns the array, or NULL if memory was short, and frees the rest. */
struct route *route_list_finish(struct route_list *list);
