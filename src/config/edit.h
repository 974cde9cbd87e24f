/* SPDX-License-Identifier: BSD-3-Clause */
/* A copy of a running tunnel, while a request from wg(8) changes it. Control thread. */
#pragma once

#include "loader.h"

/* One `allowed_ip` line. */
struct move {
	struct prefix prefix;
	struct config_peer *peer;
	unsigned int line;
	bool adds;
};

struct peer_mark {
	unsigned int emptied; /* the line that last took away all its prefixes */
	bool gone;
};

struct edit {
	struct loader loader;
	const struct config *running;
	const struct config_tunnel *original;
	struct config_tunnel *tunnel; /* its peers have room for all that the request names */
	struct peer_mark *marks;      /* one a peer */
	void *peers_by_key;	      /* a tsearch tree */
	struct move *moves;
	size_t move_count;
};

/* All failures are reported, and counted in the loader. */
bool edit_begin(struct edit *edit, size_t new_peers);
/* Finds the peer, gone or not, or else adds it as gone. NULL if memory is short. */
struct config_peer *edit_peer(struct edit *edit, const uint8_t key[WG_KEY_LEN]);
void edit_peer_empty(struct edit *edit, struct config_peer *peer);
void edit_peer_remove(struct edit *edit, struct config_peer *peer);
void edit_move(struct edit *edit, struct move move);
/* Settles and checks the tunnel if there was no error so far, and frees the rest. */
void edit_end(struct edit *edit);

static inline struct peer_mark *edit_mark(const struct edit *edit, const struct config_peer *peer)
{
	return &edit->marks[peer - edit->tunnel->peers];
}
