/* SPDX-License-Identifier: BSD-3-Clause */
/* Takes the peers over from another gateway with the same key and address. Control thread. */
#pragma once

#include "tunnel.h"

/* Whether the host has the tunnel's ListenAddress, or the tunnel has none. */
bool tunnel_may_listen(const struct control_tunnel *tunnel);
/* Tells the link that the tunnel's ListenAddress is here, ahead of any handshake sent later. */
void standby_announce(const struct control_tunnel *tunnel);
/* For `moonlane call`. Returns how many peers it calls. */
int standby_call(struct registry *registry);
