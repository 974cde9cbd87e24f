/* SPDX-License-Identifier: BSD-3-Clause */
/* ICMP errors about packets that came from a peer. rx and tx stages. */
#pragma once

#include "buffer.h"
#include "moonlane/icmp.h"

/* The error, with a note that has it sealed to that very peer and never routed; or NULL. */
struct rte_mbuf *answer_peer(struct state *state, struct counters *counters,
			     const struct peer *peer, const struct rte_mbuf *buffer,
			     enum icmp_error error, unsigned int mtu);
