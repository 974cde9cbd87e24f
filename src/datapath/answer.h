/* SPDX-License-Identifier: BSD-3-Clause */
/* ICMP errors for routes that refuse, and about packets from a peer. rx and tx stages. */
#pragma once

#include "buffer.h"
#include "moonlane/net/icmp.h"

static inline bool route_refuses(const struct route *route)
{
	return route->kind == ROUTE_UNREACHABLE || route->kind == ROUTE_PROHIBIT;
}

/* What Linux answers for a route that refuses, or for ROUTE_NONE. */
static inline enum icmp_error route_error(const struct route *route, unsigned int family)
{
	if (route->kind == ROUTE_PROHIBIT)
		return ICMP_ERROR_PROHIBITED;
	return route->kind == ROUTE_UNREACHABLE && family == AF_INET ? ICMP_ERROR_NO_HOST
								     : ICMP_ERROR_NO_ROUTE;
}

/*
 * Builds the error, or returns NULL. Its buffer_meta has it sealed to that peer, without routing.
 */
struct rte_mbuf *answer_peer(struct state *state, struct counters *counters,
			     const struct peer *peer, const struct rte_mbuf *buffer,
			     enum icmp_error error, unsigned int mtu);
