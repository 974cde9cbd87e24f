/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A memif socket, and the thread that listens on it for servers or dials it for a client. The main
 * thread stops that thread while it adds or removes a port, so there is no lock.
 */
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "channel.h"
#include "moonlane/util/clock.h"

#define CHANNELS 64 /* one for each port, and the rest for callers */
#define RETRY_MS 250
#define SOCKET_TYPE (SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC)

struct memif_socket {
	struct memif_address address;
	int listen_fd;	  /* -1 for a client */
	struct stat file; /* the one that we made, if any */
	int stop_fd;
	pthread_t thread;
	bool running;
	uint64_t next_try; /* to dial, or to accept after a failure */
	int dial_error;	   /* the last one logged */
	struct memif_ports ports;
	struct memif_channel channels[CHANNELS];
	LIST_ENTRY(memif_socket) others;
};

static LIST_HEAD(, memif_socket) sockets;

static const char *address_text(const struct memif_address *address)
{
	return address->name.sun_path + !address->name.sun_path[0];
}

/* Returns a descriptor or a negative errno. */
static int address_dial(const struct memif_address *address, int type)
{
	int fd = socket(AF_UNIX, type, 0);

	if (fd < 0)
		return -errno;
	if (connect(fd, (const struct sockaddr *)&address->name, address->size) == 0)
		return fd;

	int error = -errno;
	close(fd);
	return error;
}

static void socket_dial(struct memif_socket *self)
{
	int fd = address_dial(&self->address, SOCKET_TYPE);

	self->next_try = clock_boot() + RETRY_MS * MILLISECOND;
	if (fd >= 0) {
		memif_channel_open(&self->channels[0], fd, &self->ports);
	} else if (fd != self->dial_error) {
		self->dial_error = fd;
		if (log_admit(&self->ports.log_limit))
			log_info("device %s: waiting for a memif server at %s (%s)",
				 LIST_FIRST(&self->ports.list)->device.name,
				 address_text(&self->address), strerror(-fd));
	}
}

/*
 * Returns a free channel. If there is none, closes the oldest unfinished handshake, so that idle
 * connections cannot lock a real client out.
 */
static struct memif_channel *socket_find_room(struct memif_socket *self)
{
	struct memif_channel *oldest = NULL;

	for (struct memif_channel *each = self->channels; each < self->channels + CHANNELS;
	     each++) {
		if (each->fd < 0)
			return each;
		if (!each->connected && (!oldest || each->deadline < oldest->deadline))
			oldest = each;
	}
	if (oldest)
		memif_channel_close(oldest, "more than " RTE_STR(CHANNELS) " clients are calling");
	return oldest;
}

static void socket_accept(struct memif_socket *self)
{
	struct memif_channel *channel = socket_find_room(self);
	int fd = channel ? accept4(self->listen_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC) : -1;

	if (fd >= 0)
		memif_channel_open(channel, fd, &self->ports);
	else
		self->next_try = clock_boot() + RETRY_MS * MILLISECOND;
}

/* Waits for something to do, and does it. False once the thread is to stop. */
static bool socket_turn(struct memif_socket *self)
{
	bool server = self->listen_fd >= 0, due = clock_boot() >= self->next_try;
	struct pollfd waits[CHANNELS + 2], *stop = waits + CHANNELS, *caller = stop + 1;

	if (!server && due && self->channels[0].fd < 0)
		socket_dial(self);

	bool settled = server ? due : self->channels[0].connected;
	for (size_t i = 0; i < CHANNELS; i++) {
		waits[i] = (struct pollfd){ .fd = self->channels[i].fd, .events = POLLIN };
		settled &= self->channels[i].fd < 0 || self->channels[i].connected;
	}
	*stop = (struct pollfd){ .fd = self->stop_fd, .events = POLLIN };
	*caller = (struct pollfd){ .fd = due ? self->listen_fd : -1, .events = POLLIN };
	poll(waits, ARRAY_SIZE(waits), settled ? -1 : RETRY_MS);

	for (size_t i = 0; i < CHANNELS; i++) {
		struct memif_channel *channel = &self->channels[i];

		if (waits[i].revents)
			memif_channel_serve(channel);
		else if (channel->fd >= 0 && !channel->connected &&
			 clock_boot() > channel->deadline)
			memif_channel_close(channel, "the handshake took too long");
	}
	if (caller->revents)
		socket_accept(self);
	return !stop->revents;
}

static void *socket_main(void *self)
{
	pthread_setname_np(pthread_self(), "memif");
	while (socket_turn(self))
		;
	return NULL;
}

/* The thread takes no signals: they are the control thread's. */
static int socket_resume(struct memif_socket *self)
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	int error = pthread_create(&self->thread, NULL, socket_main, self);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	self->running = !error;
	if (error)
		log_error("cannot start a thread for memif: %s", strerror(error));
	return -error;
}

static void socket_pause(struct memif_socket *self)
{
	eventfd_t count;

	if (!self->running)
		return;
	eventfd_write(self->stop_fd, 1);
	pthread_join(self->thread, NULL);
	eventfd_read(self->stop_fd, &count);
	self->running = false;
}

/*
 * Removes the socket file of a killed server. Connecting with a datagram socket tells it from a
 * live one without disturbing that: a listener gives EPROTOTYPE, and a stale file ECONNREFUSED.
 */
static void file_remove_stale(const struct memif_address *address)
{
	struct stat status;

	if (lstat(address->name.sun_path, &status) < 0 || !S_ISSOCK(status.st_mode))
		return;

	int fd = address_dial(address, SOCK_DGRAM | SOCK_CLOEXEC);
	if (fd >= 0)
		close(fd);
	else if (fd == -ECONNREFUSED)
		unlink(address->name.sun_path);
}

/* Linux gives the file the socket's own mode, so there is no moment when others may enter. */
static int socket_listen(struct memif_socket *self, const char *name)
{
	const struct memif_address *address = &self->address;

	file_remove_stale(address);
	self->listen_fd = socket(AF_UNIX, SOCKET_TYPE, 0);
	if (self->listen_fd >= 0 && fchmod(self->listen_fd, 0600) == 0 &&
	    bind(self->listen_fd, (const struct sockaddr *)&address->name, address->size) == 0) {
		lstat(address->name.sun_path, &self->file);
		if (listen(self->listen_fd, CHANNELS) == 0)
			return 0;
	}

	int error = errno;
	log_error("device %s: cannot listen at %s: %s; %s", name, address_text(address),
		  strerror(error),
		  error == EADDRINUSE ? "stop the server that is there, or choose another socket"
				      : "check that its directory exists and may be written");
	return -error;
}

static void socket_free(struct memif_socket *self)
{
	const char *path = self->address.name.sun_path;
	struct stat file;

	/* Somebody may have removed ours, and another server taken its place. */
	if (self->file.st_ino && lstat(path, &file) == 0 && file.st_ino == self->file.st_ino &&
	    file.st_dev == self->file.st_dev)
		unlink(path);
	if (self->listen_fd >= 0)
		close(self->listen_fd);
	close(self->stop_fd);
	LIST_REMOVE(self, others);
	free(self);
}

static struct memif_socket *socket_new(const struct memif *memif)
{
	struct memif_socket *self = calloc(1, sizeof(*self));

	if (!self || (self->stop_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) < 0) {
		log_error("device %s: out of memory or of file descriptors", memif->device.name);
		free(self);
		return NULL;
	}
	self->address = memif->options.address;
	self->listen_fd = -1;
	for (size_t i = 0; i < CHANNELS; i++)
		self->channels[i].fd = -1;
	LIST_INSERT_HEAD(&sockets, self, others);
	if (!memif->options.server || socket_listen(self, memif->device.name) == 0)
		return self;
	socket_free(self);
	return NULL;
}

/* Servers share a socket. Each client dials for itself. */
static struct memif_socket *socket_find(const struct memif_options *options)
{
	struct memif_socket *self;

	LIST_FOREACH (self, &sockets, others)
		if (options->server && self->listen_fd >= 0 &&
		    memcmp(&self->address.name, &options->address.name,
			   sizeof(struct sockaddr_un)) == 0)
			break;
	return self;
}

int memif_socket_join(struct memif *memif)
{
	struct memif_socket *self = socket_find(&memif->options);
	const struct memif *other;

	if (!self)
		self = socket_new(memif);
	if (!self)
		return -EIO;
	LIST_FOREACH (other, &self->ports.list, siblings) {
		if (other->options.id != memif->options.id)
			continue;
		log_error("device %s: %s has the same socket and id; give each an id of its own",
			  memif->device.name, other->device.name);
		return -EEXIST;
	}
	socket_pause(self);
	memif->socket = self;
	LIST_INSERT_HEAD(&self->ports.list, memif, siblings);
	return socket_resume(self);
}

void memif_socket_leave(struct memif *memif)
{
	struct memif_socket *self = memif->socket;
	bool last = LIST_FIRST(&self->ports.list) == memif && !LIST_NEXT(memif, siblings);

	socket_pause(self);
	for (struct memif_channel *each = self->channels; each < self->channels + CHANNELS; each++)
		if (each->fd >= 0 && (last || each->memif == memif))
			memif_channel_close(each, "the port is closing");
	LIST_REMOVE(memif, siblings);
	if (last)
		socket_free(self);
	else
		socket_resume(self);
}
