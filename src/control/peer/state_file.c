/* SPDX-License-Identifier: BSD-3-Clause */
/* Keeps endpoints and timestamps in StateDir. Control thread, and a thread for each write. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "control/plane.h"
#include "moonlane/util/clock.h"
#include "moonlane/util/directory.h"
#include "moonlane/util/file.h"

#define FILE_NAME "peers"
#define LOOK_INTERVAL (500 * MILLISECOND)
/* The rest after a write grows with the file, and with how often some peer has news. */
#define REST_MIN SECOND
#define REST_A_PEER (50 * MILLISECOND)
#define REST_MAX (30 * SECOND)
/* A peer that does not answer is called every 5 s, which is not worth a write each time. */
#define UNANSWERED_LAG (300 * SECOND)
/* While the clock is behind, a timestamp rises by 17 ms a call. This covers the unwritten ones. */
#define UNWRITTEN_MARGIN SECOND

static void *file_write(void *argument)
{
	struct keeper *keeper = argument;
	char *text = memo_format(&keeper->memo);

	keeper->error = text ? -directory_make(keeper->directory) : ENOMEM;
	if (!keeper->error)
		keeper->error = -file_replace(keeper->directory, FILE_NAME, text);
	free(text);
	return NULL;
}

static void write_finish(struct keeper *keeper)
{
	if (keeper->error && !keeper->failing)
		log_warning(
			"cannot write %s: %s; a restart will forget what has been learned since",
			keeper->path, strerror(keeper->error));
	else if (!keeper->error && keeper->failing)
		log_info("%s is being written again", keeper->path);
	keeper->failing = keeper->error;
	keeper->writing = false;
	free(keeper->memo.peers);
	keeper->memo.peers = NULL;
}

/* Never later than our clock, or a peer whose clock was once ahead would stay locked out. */
static uint64_t received_to_keep(const struct control_peer *peer, uint64_t wall)
{
	return MIN(wg_peer_timestamp(&peer->shared.wg), wall);
}

static bool peer_has_news(const struct control_peer *peer, bool last, uint64_t wall)
{
	uint64_t lag_max = last || peer->up ? 0 : UNANSWERED_LAG;
	uint64_t received = received_to_keep(peer, wall);
	/* Until our clock has passed the peer's timestamp, every look would find news. */
	uint64_t received_lag_max = !last && received == wall ? UNANSWERED_LAG : lag_max;

	return !peer->written.listed ||
	       peer->shared.wg.last_timestamp - peer->written.timestamp > lag_max ||
	       received - peer->written.received > received_lag_max ||
	       memcmp(&peer->endpoint, &peer->written.endpoint, sizeof(peer->endpoint)) != 0;
}

static bool news_find(const struct control *control, bool last, uint64_t wall, size_t *count)
{
	bool news = control->keeper.failing;

	*count = 0;
	for (unsigned int slot = 1; slot < control->slot_limit; slot++) {
		const struct control_peer *peer = control_peer_of(control->state->peers[slot]);

		*count += peer != NULL;
		news = news || (peer && peer_has_news(peer, last, wall));
	}
	return news || *count < control->keeper.written_count;
}

/* Returns whether there is something to write. */
static bool memo_take(struct control *control, bool last)
{
	struct memo *memo = &control->keeper.memo;
	uint64_t wall = clock_wall();
	size_t count;

	if (!news_find(control, last, wall, &count))
		return false;
	*memo = (struct memo){ control->departed_timestamp, calloc(count + 1, sizeof(*memo->peers)),
			       0 };
	for (unsigned int slot = 1; slot < control->slot_limit && memo->peers; slot++) {
		struct control_peer *peer = control_peer_of(control->state->peers[slot]);
		struct memo_peer *entry = &memo->peers[memo->count];

		if (!peer)
			continue;
		memcpy(entry->tunnel, peer->tunnel->config->name, IFNAMSIZ);
		memcpy(entry->public_key, peer->config->public_key, WG_KEY_LEN);
		entry->timestamp = peer->written.timestamp = peer->shared.wg.last_timestamp;
		entry->endpoint = peer->written.endpoint = peer->endpoint;
		entry->received = peer->written.received = received_to_keep(peer, wall);
		peer->written.listed = true;
		control->keeper.written_count = ++memo->count;
	}
	if (!count)
		control->keeper.written_count = 0;
	return memo->peers;
}

static uint64_t memo_rest(const struct memo *memo)
{
	return MIN(REST_MIN + memo->count * REST_A_PEER, REST_MAX);
}

void keeper_advance(struct control *control, uint64_t now)
{
	struct keeper *keeper = &control->keeper;
	int error;

	if (keeper->writing && pthread_tryjoin_np(keeper->thread, NULL) == 0)
		write_finish(keeper);
	if (keeper->writing || now < keeper->next_look)
		return;
	keeper->next_look = now + LOOK_INTERVAL;
	if (!memo_take(control, false))
		return;
	keeper->next_look = now + memo_rest(&keeper->memo);
	error = pthread_create(&keeper->thread, NULL, file_write, keeper);
	keeper->writing = !error;
	if (error) {
		keeper->error = error;
		write_finish(keeper);
	}
}

void keeper_close(struct control *control)
{
	struct keeper *keeper = &control->keeper;

	if (keeper->writing) {
		pthread_join(keeper->thread, NULL);
		write_finish(keeper);
	}
	if (keeper->path[0] && memo_take(control, true)) {
		file_write(keeper);
		write_finish(keeper);
	}
}

/* Returns NULL, or why the file is of no use. It is no fault if there is none. */
static const char *file_read(const char *path, struct memo *memo)
{
	int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	const char *failure;
	ssize_t len;
	char *text;

	if (fd < 0)
		return errno == ENOENT ? NULL : strerror(errno);
	text = malloc(MEMO_BYTES_MAX + 1); /* one more shows that it is too long */
	len = text ? read(fd, text, MEMO_BYTES_MAX + 1) : -1;
	failure = len < 0 ? strerror(errno) : memo_parse(text, (size_t)len, memo);
	free(text);
	close(fd);
	return failure;
}

/*
 * Any peer may have been called after the last write, so with the clock behind, all resume past
 * the newest call. The write came up to one rest after that call, and the next was due after
 * another.
 */
static void memo_resume(struct memo *memo)
{
	uint64_t newest = 0;

	for (size_t i = 0; i < memo->count; i++)
		newest = MAX(newest, memo->peers[i].timestamp);
	if (newest > clock_wall())
		for (size_t i = 0; i < memo->count; i++)
			memo->peers[i].timestamp = newest + 2 * memo_rest(memo) + UNWRITTEN_MARGIN;
	if (memo->departed_timestamp > clock_wall())
		memo->departed_timestamp += UNWRITTEN_MARGIN;
}

/* A configured Endpoint wins: if a remembered one were wrong, nothing would lead back to it. */
static void peer_remind(struct control *control, const struct memo_peer *entry)
{
	struct control_tunnel *tunnel = tunnel_named(control, entry->tunnel);
	struct control_peer *peer = tunnel ? tunnel_peer(tunnel, entry->public_key) : NULL;

	if (!peer) {
		control->departed_timestamp = MAX(control->departed_timestamp, entry->timestamp);
		return;
	}
	peer->shared.wg.last_timestamp = entry->timestamp;
	/* Our clock may have been ahead, along with the peer's, when the file was written. */
	wg_peer_restore_timestamp(&peer->shared.wg, MIN(entry->received, clock_wall()));
	if (!peer->config->endpoint.port && entry->endpoint.remote.port)
		peer_move(peer, &entry->endpoint, clock_boot());
}

void keeper_open(struct control *control)
{
	struct keeper *keeper = &control->keeper;
	struct memo memo = { 0 };
	const char *failure;

	keeper->directory = control->config->state_dir;
	snprintf(keeper->path, sizeof(keeper->path), "%s/" FILE_NAME, keeper->directory);
	failure = file_read(keeper->path, &memo);
	if (failure)
		log_warning("cannot use %s: %s; starting without it", keeper->path, failure);
	keeper->written_count = memo.count;
	memo_resume(&memo);
	control->departed_timestamp = memo.departed_timestamp;
	for (size_t i = 0; i < memo.count; i++)
		peer_remind(control, &memo.peers[i]);
	free(memo.peers);
	tunnels_inherit_timestamp(control);
}
