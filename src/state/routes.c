/* SPDX-License-Identifier: BSD-3-Clause */
/* Frees the fast path's copy of the kernel's routes. Control thread. */
#include "moonlane/state/routes.h"

#include <stdlib.h>

void routes_free(struct routes *routes)
{
	if (!routes)
		return;
	prefix_table_free(routes->forward);
	prefix_table_free(routes->outer);
	free(routes->list);
	for (size_t i = 0; i < PORTS_MAX; i++)
		free(routes->port_addresses[i].items);
	for (size_t i = 0; i < TUNNELS_MAX; i++)
		free(routes->tunnel_addresses[i].items);
	free(routes);
}
