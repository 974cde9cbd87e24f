/* SPDX-License-Identifier: BSD-3-Clause */
/* A peer's sessions, and their rotation through next, current and previous. Control thread. */
#pragma once

#include "moonlane/wg/wg.h"

/* Publishes a session that has its keys, indices and role, and rotates it in. */
void keys_add(struct wg_peer *peer, struct wg_session *session, uint64_t now);
/* Makes `next` current if data has arrived with it, and says whether it did. */
bool keys_promote(struct wg_peer *peer);
bool keys_can_seal(const struct wg_peer *peer, uint64_t now);
/* Forgets the initiation that awaits a response, if any. */
void keys_drop_pending(struct wg_peer *peer);
void keys_erase(struct wg_peer *peer);
