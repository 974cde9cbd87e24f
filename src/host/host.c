/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Moves packets between the queues and the TAPs and TUNs. Host thread. It does nothing else, so
 * that neither a long reload nor a flood of handshakes can hold up VRRP or BFD.
 */
#include "moonlane/host/host.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "moonlane/util/clock.h"

#define BATCH 32
#define PACKET_MAX (MTU_MAX + ETHER_LEN + VLAN_LEN + 1) /* one more shows that it was cut short */
#define SLEEP_MAX_MS 200

/* What an epoll event is for: the wakeup, a port or a tunnel. */
#define KEY_WAKEUP 0
#define KEY_PORT 1
#define KEY_TUNNEL (KEY_PORT + PORTS_MAX)

struct host {
	struct state *state;
	int epoll;
	pthread_t thread;
	bool stop;
	pthread_mutex_t in_turn; /* held while the thread may be using a descriptor */
};

static int link_fd(const struct state *state, enum message_kind kind, unsigned int id)
{
	return kind == MESSAGE_FRAME ? state->ports[id].tap : state->tunnels[id].tun;
}

static bool queue_deliver(struct state *state, struct queue *queue)
{
	const struct message *message;
	unsigned int count = 0;

	for (; count < BATCH && (message = queue_peek(queue)); count++) {
		if (write(link_fd(state, message->kind, message->id), message->data, message->len) <
		    0)
			COUNT(state->host.drops[DROP_HOST_REFUSED], 1);
		queue_pop(queue);
	}
	COUNT(state->host.packets, count);
	return count;
}

static bool queues_deliver(struct state *state)
{
	bool worked = queue_deliver(state, &state->queues[RX_TO_HOST_URGENT]);

	worked |= queue_deliver(state, &state->queues[TX_TO_HOST_URGENT]);
	worked |= queue_deliver(state, &state->queues[RX_TO_HOST]);
	worked |= queue_deliver(state, &state->queues[TX_TO_HOST]);
	return worked;
}

static void link_collect(struct host *host, enum message_kind kind, unsigned int id)
{
	struct state *state = host->state;
	struct queue *queue = &state->queues[kind == MESSAGE_FRAME ? HOST_TO_TX : HOST_TO_RX];
	int fd = link_fd(state, kind, id);

	for (unsigned int i = 0; i < BATCH && fd >= 0; i++) {
		struct message *message = queue_reserve(queue, sizeof(*message) + PACKET_MAX);
		uint8_t discarded;
		ssize_t len =
			message ? read(fd, message->data, PACKET_MAX) : read(fd, &discarded, 1);

		/* A deleted interface stays ready for ever. Control hears of it by netlink. */
		if (len < 0 && errno == EBADFD)
			epoll_ctl(host->epoll, EPOLL_CTL_DEL, fd, NULL);
		if (len <= 0)
			return;
		COUNT(state->host.packets, 1);
		if (!message || len >= PACKET_MAX) {
			COUNT(state->host.drops[message ? DROP_FRAME_TOO_LONG : DROP_OVERLOAD], 1);
			continue;
		}
		message->kind = (uint16_t)kind;
		message->len = (uint16_t)len;
		message->id = id;
		queue_commit(queue, sizeof(*message) + (size_t)len);
	}
}

static void event_serve(struct host *host, unsigned int key)
{
	if (key == KEY_WAKEUP)
		wakeup_drain(&host->state->host_wakeup);
	else if (key < KEY_TUNNEL)
		link_collect(host, MESSAGE_FRAME, key - KEY_PORT);
	else
		link_collect(host, MESSAGE_INNER, key - KEY_TUNNEL);
}

static void *host_main(void *argument)
{
	struct host *host = argument;
	struct state *state = host->state;
	struct epoll_event events[16];
	int count = 0;

	pthread_setname_np(pthread_self(), "host");
	while (!READ_ONCE(host->stop)) {
		bool worked;

		pthread_mutex_lock(&host->in_turn);
		for (int i = 0; i < count; i++)
			event_serve(host, events[i].data.u32);
		worked = queues_deliver(state);
		if (!worked) {
			wakeup_arm(&state->host_wakeup);
			worked = queues_deliver(state);
		}
		pthread_mutex_unlock(&host->in_turn);
		count = epoll_wait(host->epoll, events, ARRAY_SIZE(events),
				   worked ? 0 : SLEEP_MAX_MS);
		wakeup_disarm(&state->host_wakeup);
		COUNT(state->host.turns, 1);
	}
	return NULL;
}

static int host_watch(struct host *host, int fd, unsigned int key)
{
	struct epoll_event event = { .events = EPOLLIN, .data.u32 = key };

	return epoll_ctl(host->epoll, EPOLL_CTL_ADD, fd, &event) == 0 ? 0 : -errno;
}

static void tun_set(struct host *host, unsigned int id, int tun)
{
	pthread_mutex_lock(&host->in_turn);
	host->state->tunnels[id].tun = tun;
	pthread_mutex_unlock(&host->in_turn);
}

int host_tunnel_add(struct host *host, unsigned int id, int tun)
{
	tun_set(host, id, tun);
	return host_watch(host, tun, KEY_TUNNEL + id);
}

void host_tunnel_remove(struct host *host, unsigned int id)
{
	epoll_ctl(host->epoll, EPOLL_CTL_DEL, host->state->tunnels[id].tun, NULL);
	tun_set(host, id, -1);
}

uint64_t host_cpu_time(const struct host *host)
{
	clockid_t clock;

	return pthread_getcpuclockid(host->thread, &clock) == 0 ? clock_read(clock) : 0;
}

int host_open(struct state *state, struct host **out)
{
	struct host *host = malloc(sizeof(*host));
	int error;

	if (!host)
		return -ENOMEM;
	*host = (struct host){ .state = state,
			       .epoll = epoll_create1(EPOLL_CLOEXEC),
			       .in_turn = PTHREAD_MUTEX_INITIALIZER };
	error = host->epoll < 0 ? -errno : host_watch(host, state->host_wakeup.fd, KEY_WAKEUP);
	for (unsigned int i = 0; i < state->port_count && !error; i++)
		error = host_watch(host, state->ports[i].tap, KEY_PORT + i);
	if (!error)
		error = -pthread_create(&host->thread, NULL, host_main, host);
	if (!error) {
		*out = host;
		return 0;
	}
	if (host->epoll >= 0)
		close(host->epoll);
	free(host);
	return error;
}

void host_close(struct host *host)
{
	if (!host)
		return;
	WRITE_ONCE(host->stop, true);
	wakeup_force(&host->state->host_wakeup);
	pthread_join(host->thread, NULL);
	close(host->epoll);
	free(host);
}
