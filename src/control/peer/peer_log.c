/* SPDX-License-Identifier: BSD-3-Clause */
/* Limits the log lines of each peer. Control thread. */
#include "moonlane/util/clock.h"
#include "peer.h"

#define LOG_WINDOW (10 * SECOND)
#define LOG_REPEATS 4 /* of one kind of line, by one peer */
#define LOG_LINES 100 /* of one kind, by all peers */

bool peer_log_admit(struct control_peer *peer, struct log_limit *place)
{
	uint64_t now = clock_boot();

	if (peer->log.place != place || now >= peer->log.window_end)
		peer->log = (struct peer_log){ place, now + LOG_WINDOW, 0 };
	if (peer->log.lines > LOG_REPEATS || !log_admit_up_to(place, LOG_LINES))
		return false;
	if (peer->log.lines++ < LOG_REPEATS)
		return true;
	log_info("%s: peer %s repeats itself; such lines are left out for up to %d s",
		 peer->tunnel->config->name, peer->config->name, (int)(LOG_WINDOW / SECOND));
	return false;
}
