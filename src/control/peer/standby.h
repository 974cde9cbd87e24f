/* SPDX-License-Identifier: BSD-3-Clause */
/* Takes the peers over from another gateway with the same key and address. Control thread. */
#pragma once

#include "control/plane.h"

/* Tells the link that the tunnel's ListenAddress is here, ahead of any handshake sent later. */
void standby_announce(const struct control_tunnel *tunnel);
/* For `moonlane call`. Returns JSON from malloc, or NULL. */
char *standby_call(struct control *control);
