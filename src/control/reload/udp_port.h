/* SPDX-License-Identifier: BSD-3-Clause */
/* Gives each tunnel its UDP port, in the kernel and in the fast path. Control thread. */
#pragma once

#include "control/peer/peer.h"

struct udp_port {
	int socket; /* or -1 if the tunnel keeps the one that it has */
	unsigned int number;
};

/* Changes nothing that runs. Logs a failure, and returns it as a negative errno. */
int udp_port_prepare(struct udp_port *port, const struct control_tunnel *tunnel,
		     const struct config_tunnel *config);
/* Hands the socket, if there is one, to the tunnel. Returns whether its port has changed. */
bool udp_port_commit(struct udp_port *port, struct control_tunnel *tunnel);
void udp_port_release(struct control_tunnel *tunnel);
