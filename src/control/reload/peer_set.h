/* SPDX-License-Identifier: BSD-3-Clause */
/* Changes a tunnel's peers in two steps, of which only the first can fail. Control thread. */
#pragma once

#include "control/peer/peer.h"

struct peer_set {
	const struct config_tunnel *config;
	/* The running ones that stay, and new ones without a `config`. */
	struct control_peer **peers;
	void *peers_by_key;
	struct prefix_table *allowed; /* NULL if the running one still holds */
	struct filter *filter;	      /* the tunnel's */
	struct filter **filters;      /* one for each of `peers` */
};

/* Changes nothing that runs. Returns 0 or a negative errno; call peer_set_discard either way. */
int peer_set_prepare(struct peer_set *set, struct control_tunnel *tunnel,
		     const struct config_tunnel *config);
/* `rekeyed` says that the tunnel has a new private key. */
void peer_set_commit(struct peer_set *set, struct control_tunnel *tunnel, bool rekeyed);
/* Frees whatever was not committed. */
void peer_set_discard(struct peer_set *set);
/* Takes all peers off a tunnel that is about to go. */
void peer_set_remove_all(struct control_tunnel *tunnel);
