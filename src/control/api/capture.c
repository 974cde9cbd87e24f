/* SPDX-License-Identifier: BSD-3-Clause */
/* Serves `moonlane capture`: publishes its queues, and sends what is in them. Control thread. */
#include "capture.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "moonlane/state/capture.h"
#include "moonlane/util/clock.h"
#include "moonlane/util/log.h"
#include "moonlane/util/unix_socket.h"

#define CAPTURE_QUEUES 3 /* rx, tx and control */
#define QUEUE_SIZE ((size_t)4 << 20)
#define BATCH_SIZE ((size_t)128 << 10) /* one a turn, so that handshakes and timers get theirs */

enum phase {
	PHASE_REQUEST,
	PHASE_RUNNING,
	PHASE_DRAINING,
	PHASE_LAST_WORD,
};

struct viewer {
	struct capture_queue queues[CAPTURE_QUEUES];
	struct wakeup wakeup;
	struct capture *capture;
	struct watch socket, readable;
	enum phase phase;
	struct capture_request request;
	size_t request_len;
	size_t batch_len, batch_sent;
	uint8_t batch[BATCH_SIZE];
};

struct capture {
	struct state *state;
	struct loop *loop;
	struct retirement *retirement;
	struct watch listener;
	bool stalled;	       /* a caller waits that cannot be accepted */
	struct viewer *viewer; /* or NULL */
	char path[PATH_MAX];
};

static void queues_publish(struct state *state, struct capture_queue *queues)
{
	struct counters *owners[CAPTURE_QUEUES] = { &state->stages[STAGE_RX],
						    &state->stages[STAGE_TX], &state->control };

	for (size_t i = 0; i < CAPTURE_QUEUES; i++)
		PUBLISH(owners[i]->capture, queues ? &queues[i] : NULL);
}

static void viewer_free(void *block)
{
	struct viewer *viewer = block;

	for (size_t i = 0; i < CAPTURE_QUEUES; i++)
		queue_close(&viewer->queues[i].queue);
	wakeup_close(&viewer->wakeup);
	free(viewer);
}

static void viewer_close(struct viewer *viewer)
{
	struct capture *capture = viewer->capture;

	queues_publish(capture->state, NULL);
	if (viewer->request.sides)
		log_limited(LOG_INFO, "the capture has ended");
	loop_forget(capture->loop, &viewer->socket);
	loop_forget(capture->loop, &viewer->readable);
	close(viewer->socket.fd);
	capture->viewer = NULL;
	retire(capture->retirement, viewer, viewer_free);
}

static void batch_add(struct viewer *viewer, const struct capture_record *record)
{
	memcpy(viewer->batch + viewer->batch_len, record, sizeof(*record) + record->len);
	viewer->batch_len += sizeof(*record) + record->len;
}

static void viewer_conclude(struct viewer *viewer, enum capture_record_kind kind)
{
	struct capture_record record = { .time = clock_wall(), .kind = (uint8_t)kind };

	for (size_t i = 0; i < CAPTURE_QUEUES; i++)
		record.missed += READ_ONCE(viewer->queues[i].missed);
	batch_add(viewer, &record);
	viewer->phase = PHASE_LAST_WORD;
}

static bool queues_open(struct viewer *viewer)
{
	for (size_t i = 0; i < CAPTURE_QUEUES; i++) {
		struct capture_queue *queue = &viewer->queues[i];

		queue->request = &viewer->request;
		queue->reach = capture_request_reach(&viewer->request);
		if (queue_open(&queue->queue, QUEUE_SIZE, &viewer->wakeup) != 0)
			return false;
	}
	return true;
}

static void viewer_start(struct viewer *viewer)
{
	if (!capture_request_valid(&viewer->request) || !queues_open(viewer)) {
		viewer->request.sides = 0;
		viewer_conclude(viewer, CAPTURE_REFUSED);
		return;
	}
	queues_publish(viewer->capture->state, viewer->queues);
	batch_add(viewer,
		  &(struct capture_record){ .time = clock_wall(), .kind = CAPTURE_STARTED });
	viewer->phase = PHASE_RUNNING;
	log_limited(LOG_INFO, "a capture has started");
}

/* These return whether the connection goes on. */
static bool request_read(struct viewer *viewer)
{
	ssize_t len = recv(viewer->socket.fd, (char *)&viewer->request + viewer->request_len,
			   sizeof(viewer->request) - viewer->request_len, 0);

	if (len <= 0)
		return len < 0 && errno == EAGAIN;
	viewer->request_len += (size_t)len;
	if (viewer->request_len == sizeof(viewer->request))
		viewer_start(viewer);
	return true;
}

/* The queue whose next packet is the oldest, or NULL if all are empty. */
static struct queue *queue_choose(struct viewer *viewer)
{
	struct queue *oldest = NULL;
	uint64_t time = UINT64_MAX;

	for (size_t i = 0; i < CAPTURE_QUEUES; i++) {
		const struct capture_record *record = queue_peek(&viewer->queues[i].queue);

		if (record && record->time < time) {
			time = record->time;
			oldest = &viewer->queues[i].queue;
		}
	}
	return oldest;
}

static void batch_fill(struct viewer *viewer)
{
	while (viewer->batch_len + sizeof(struct capture_record) + CAPTURE_SNAP_MAX <= BATCH_SIZE) {
		struct queue *queue = queue_choose(viewer);

		if (!queue) {
			if (viewer->phase == PHASE_DRAINING)
				viewer_conclude(viewer, CAPTURE_ENDED);
			return;
		}
		batch_add(viewer, queue_peek(queue));
		queue_pop(queue);
	}
}

static bool batch_send(struct viewer *viewer)
{
	ssize_t len = send(viewer->socket.fd, viewer->batch + viewer->batch_sent,
			   viewer->batch_len - viewer->batch_sent, MSG_NOSIGNAL);

	if (len < 0)
		return errno == EAGAIN;
	viewer->batch_sent += (size_t)len;
	if (viewer->batch_sent < viewer->batch_len)
		return true;
	viewer->batch_len = viewer->batch_sent = 0;
	return viewer->phase != PHASE_LAST_WORD;
}

/* A client that does not read leaves the queues to fill, and the queues then count what they miss.
 */
static bool viewer_serve(struct viewer *viewer)
{
	uint32_t events = EPOLLOUT;

	if (viewer->phase != PHASE_LAST_WORD)
		batch_fill(viewer);
	if (viewer->batch_len && !batch_send(viewer))
		return false;
	if (viewer->phase == PHASE_RUNNING) {
		if (!viewer->batch_len) {
			wakeup_arm(&viewer->wakeup);
			events = queue_choose(viewer) ? EPOLLOUT : 0;
		}
		events |= EPOLLRDHUP;
	}
	return loop_watch(viewer->capture->loop, &viewer->socket, events) == 0;
}

static void socket_ready(struct watch *watch, uint32_t events)
{
	struct viewer *viewer = CONTAINER_OF(watch, struct viewer, socket);
	bool going = !(events & (EPOLLHUP | EPOLLERR));

	if (going && viewer->phase == PHASE_REQUEST)
		going = request_read(viewer);
	if (viewer->phase == PHASE_RUNNING && events & EPOLLRDHUP) {
		queues_publish(viewer->capture->state, NULL);
		viewer->phase = PHASE_DRAINING;
	}
	if (going && viewer->phase != PHASE_REQUEST)
		going = viewer_serve(viewer);
	if (!going)
		viewer_close(viewer);
}

static void wakeup_ready(struct watch *watch, uint32_t events UNUSED)
{
	struct viewer *viewer = CONTAINER_OF(watch, struct viewer, readable);

	wakeup_drain(&viewer->wakeup);
	if (!viewer_serve(viewer))
		viewer_close(viewer);
}

static void viewer_open(struct capture *capture, int fd)
{
	struct viewer *viewer = aligned_alloc(_Alignof(struct viewer), sizeof(*viewer));
	struct loop *loop = capture->loop;
	int error;

	if (!viewer) {
		close(fd);
		return;
	}
	memset(viewer, 0, sizeof(*viewer));
	error = wakeup_open(&viewer->wakeup);
	viewer->capture = capture;
	viewer->socket = (struct watch){ fd, socket_ready };
	viewer->readable = (struct watch){ viewer->wakeup.fd, wakeup_ready };
	capture->viewer = viewer;
	if (error || loop_watch(loop, &viewer->socket, EPOLLIN) != 0 ||
	    loop_watch(loop, &viewer->readable, EPOLLIN) != 0)
		viewer_close(viewer);
}

static void listener_ready(struct watch *watch, uint32_t events UNUSED)
{
	struct capture *capture = CONTAINER_OF(watch, struct capture, listener);
	int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	const struct capture_record busy = { .kind = CAPTURE_BUSY };

	if (fd < 0)
		log_limited(LOG_WARNING, "a capture has to wait: %s", strerror(errno));
	/* While it is stalled, only a new caller wakes us: one that waits would make us spin. */
	if (capture->stalled != (fd < 0))
		loop_watch(capture->loop, watch, fd < 0 ? EPOLLIN | EPOLLET : EPOLLIN);
	capture->stalled = fd < 0;
	if (fd < 0)
		return;
	if (capture->viewer && capture->viewer->phase == PHASE_RUNNING) {
		send(fd, &busy, sizeof(busy), MSG_NOSIGNAL);
		close(fd);
		return;
	}
	if (capture->viewer)
		viewer_close(capture->viewer);
	viewer_open(capture, fd);
}

int capture_open(struct loop *loop, struct retirement *retirement, const char *runtime_dir,
		 struct capture **out)
{
	struct capture *capture = calloc(1, sizeof(*capture));
	int error;

	if (!capture) {
		log_error("cannot set up the control thread: out of memory");
		return -ENOMEM;
	}
	*capture = (struct capture){ .state = retirement->state,
				     .loop = loop,
				     .retirement = retirement };
	*out = capture;
	snprintf(capture->path, sizeof(capture->path), "%s/" CAPTURE_SOCKET, runtime_dir);
	capture->listener = (struct watch){ unix_listen(capture->path), listener_ready };
	error = capture->listener.fd < 0 ? capture->listener.fd
					 : loop_watch(capture->loop, &capture->listener, EPOLLIN);
	if (error)
		log_error("cannot listen on %s: %s; choose another RuntimeDir", capture->path,
			  strerror(-error));
	return error;
}

void capture_close(struct capture *capture)
{
	if (!capture)
		return;
	if (capture->viewer)
		viewer_close(capture->viewer);
	if (capture->listener.fd >= 0) {
		loop_forget(capture->loop, &capture->listener);
		close(capture->listener.fd);
		unlink(capture->path);
	}
	free(capture);
}
