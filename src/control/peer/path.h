/* SPDX-License-Identifier: BSD-3-Clause */
/* Works out how sealed packets reach each peer, and how long they may be. Control thread. */
#pragma once

#include "moonlane/net/icmp.h"
#include "tunnel.h"

/* Where a packet to some endpoint leaves. */
struct egress {
	struct addr source, next_hop;
	unsigned int port, mtu;
};

/* False if the tunnel stands by, or no port has a route to the endpoint. */
bool egress_find(const struct control_tunnel *tunnel, const struct peer_source *endpoint,
		 struct egress *egress);
/* Publishes a new path if the peer's has changed. */
void path_refresh(struct control_peer *peer);
/* Lowers the MTU of the peer whose packet a "too big" error quotes. */
void path_learn_mtu(struct registry *registry, const struct icmp_report *report, uint64_t now);
