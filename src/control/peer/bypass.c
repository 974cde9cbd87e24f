/* SPDX-License-Identifier: BSD-3-Clause */
/* Says when the host's DNS queries may go round a tunnel for everything. Control thread. */
#include "control/plane.h"

void bypass_find_peers(struct control *control)
{
	control->named_count = 0;
	for (unsigned int slot = 1; slot < control->slot_limit; slot++) {
		const struct control_peer *peer = control_peer_of(control->state->peers[slot]);
		const struct prefix_list *allowed = peer ? &peer->config->allowed_ips : NULL;

		if (!peer || !peer->config->endpoint_name || !peer->tunnel->config->table)
			continue;
		for (size_t i = 0; i < allowed->count; i++)
			if (prefix_is_wide(&allowed->items[i]) &&
			    control->named_count < ARRAY_SIZE(control->named))
				control->named[control->named_count++] =
					(struct named_peer){ peer, allowed->items[i].addr.family };
	}
	bypass_follow(control);
}

void bypass_follow(struct control *control)
{
	bool wanted[2] = { false, false };

	for (unsigned int i = 0; i < control->named_count; i++)
		wanted[control->named[i].family == AF_INET6] |= !control->named[i].peer->up;
	kernel_bypass_dns(control->kernel, wanted);
}
