/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * memif's handshake, for both roles. The socket's thread. A result that is a string is the reason
 * to hang up, and NULL means to go on.
 */
#include "channel.h"

#include <errno.h>
#include <sodium.h>
#include <string.h>
#include <unistd.h>

#include "moonlane/util/clock.h"

#define HANDSHAKE_TIME (10 * SECOND)
#define PROGRAM "moonlane"
#define GONE "the peer has gone"
#define OUT_OF_TURN "a message came out of turn"
#define WRONG_VERSION "only version 2.0 of memif is spoken here"

union one_fd {
	struct cmsghdr header;
	char room[CMSG_LEN(sizeof(int))];
};

/* `fd` goes with it, unless it is -1. A peer that lets the socket fill up counts as gone. */
static const char *message_send(const struct memif_channel *channel, struct memif_message *message,
				int fd)
{
	union one_fd control = { .header = { .cmsg_len = CMSG_LEN(sizeof(fd)),
					     .cmsg_level = SOL_SOCKET,
					     .cmsg_type = SCM_RIGHTS } };
	struct msghdr header = { .msg_iov = &(struct iovec){ message, sizeof(*message) },
				 .msg_iovlen = 1,
				 .msg_control = &control,
				 .msg_controllen = fd < 0 ? 0 : sizeof(control.room) };

	memcpy(control.room + CMSG_LEN(0), &fd, sizeof(fd));
	return sendmsg(channel->fd, &header, MSG_NOSIGNAL) < 0 ? GONE : NULL;
}

/* There is room for exactly one descriptor, so the kernel closes any further ones. */
static ssize_t message_receive(const struct memif_channel *channel, struct memif_message *message,
			       int *fd)
{
	union one_fd control = { 0 };
	struct msghdr header = { .msg_iov = &(struct iovec){ message, sizeof(*message) },
				 .msg_iovlen = 1,
				 .msg_control = &control,
				 .msg_controllen = sizeof(control.room) };
	ssize_t size = recvmsg(channel->fd, &header, MSG_CMSG_CLOEXEC | MSG_TRUNC);

	*fd = -1;
	if (size >= 0 && control.header.cmsg_type == SCM_RIGHTS &&
	    control.header.cmsg_len == CMSG_LEN(sizeof(*fd)))
		memcpy(fd, control.room + CMSG_LEN(0), sizeof(*fd));
	return size;
}

/* Zeroed to its last byte, which an initialiser that names a shorter member would not promise. */
static struct memif_message message_new(enum memif_type type)
{
	return (struct memif_message){ .type = type };
}

static const char *name_send(const struct memif_channel *channel, enum memif_type type)
{
	struct memif_message message = message_new(type);

	snprintf(message.interface, sizeof(message.interface), "%.31s",
		 channel->memif->device.name);
	return message_send(channel, &message, -1);
}

/*
 * Refuses a peer of another user on an abstract socket without a secret. Such a socket has no file
 * permissions: anybody can connect to it, or bind its name first.
 */
static const char *peer_authorize(const struct memif_channel *channel, const struct memif *memif)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	if (memif->options.address.name.sun_path[0] || memif->options.secret[0] ||
	    (getsockopt(channel->fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
	     (peer.uid == 0 || peer.uid == geteuid())))
		return NULL;
	return "the peer is another user; on an abstract socket that needs a secret";
}

static const char *channel_connect(struct memif_channel *channel)
{
	if (!channel->link->rx.shared || !channel->link->tx.shared)
		return "a ring each way is needed";
	memif_link_start(channel->link);
	channel->connected = memif_publish(channel->memif, channel->link);
	return channel->connected ? NULL : "the ring's eventfd cannot be watched";
}

static const char *server_greet(const struct memif_channel *channel)
{
	struct memif_message message = message_new(MEMIF_HELLO);

	memcpy(message.hello.program, PROGRAM, sizeof(PROGRAM));
	message.hello.oldest = message.hello.newest = MEMIF_VERSION;
	message.hello.last_region = MEMIF_MAX_REGIONS - 1;
	message.hello.order = MEMIF_MAX_ORDER;
	return message_send(channel, &message, -1);
}

/* Whatever follows the end of the string is no part of it. */
static bool secret_matches(const char *ours, const char *theirs)
{
	char padded[MEMIF_SECRET_SIZE] = "";

	memcpy(padded, theirs, strnlen(theirs, sizeof(padded)));
	return !ours[0] || sodium_memcmp(ours, padded, sizeof(padded)) == 0;
}

static const char *server_admit(struct memif_channel *channel, const struct memif_message *message)
{
	struct memif *memif;

	if (message->init.version != MEMIF_VERSION)
		return WRONG_VERSION;
	if (message->init.mode != MEMIF_ETHERNET)
		return "only Ethernet mode is spoken here";
	LIST_FOREACH (memif, &channel->ports->list, siblings)
		if (memif->options.id == message->init.id)
			break;
	if (!memif)
		return "no port on this socket has the client's id";
	if (!secret_matches(memif->options.secret, message->init.secret))
		return "the secrets differ";
	channel->memif = memif;
	return peer_authorize(channel, memif);
}

static const char *server_answer(struct memif_channel *channel, const struct memif_message *message,
				 int fd)
{
	struct memif_message ack = message_new(MEMIF_ACK);
	const char *fault = OUT_OF_TURN;

	if (!channel->memif) {
		if (message->type == MEMIF_INIT)
			fault = server_admit(channel, message);
	} else if (channel->memif->link) {
		fault = "the port has a client already";
	} else if (message->type == MEMIF_REGION) {
		fault = memif_link_add_region(channel->link, message, fd);
	} else if (message->type == MEMIF_RING) {
		fault = memif_link_add_ring(channel->link, message, fd);
	} else if (message->type == MEMIF_CONNECT) {
		fault = channel_connect(channel);
		return fault ? fault : name_send(channel, MEMIF_CONNECTED);
	}
	return fault ? fault : message_send(channel, &ack, -1);
}

static const char *client_introduce(struct memif_channel *channel,
				    const struct memif_message *hello)
{
	const struct memif_options *options = &channel->memif->options;
	struct memif_message message = message_new(MEMIF_INIT);
	const char *fault = peer_authorize(channel, channel->memif);

	if (hello->hello.oldest > MEMIF_VERSION || hello->hello.newest < MEMIF_VERSION)
		return WRONG_VERSION;
	if (!fault)
		fault = memif_link_create(channel->link, options->buffer_size,
					  MIN(options->order, hello->hello.order));
	if (fault)
		return fault;
	message.init.version = MEMIF_VERSION;
	message.init.id = options->id;
	message.init.mode = MEMIF_ETHERNET;
	memcpy(message.init.secret, options->secret, MEMIF_SECRET_SIZE);
	memcpy(message.init.program, PROGRAM, sizeof(PROGRAM));
	return message_send(channel, &message, -1);
}

static const char *client_offer_region(const struct memif_channel *channel)
{
	struct memif_message message = message_new(MEMIF_REGION);

	message.region.size = channel->link->regions[0].size;
	return message_send(channel, &message, channel->link->memory_fd);
}

static const char *client_offer_ring(const struct memif_channel *channel,
				     const struct memif_ring *ring)
{
	struct memif_message message = message_new(MEMIF_RING);

	message.ring.flags = ring == &channel->link->tx ? MEMIF_TO_SERVER : 0;
	message.ring.offset = (uint32_t)((uint8_t *)ring->shared - channel->link->regions[0].base);
	message.ring.order = (uint8_t)__builtin_ctz(ring->size);
	return message_send(channel, &message, ring->signal_fd);
}

/* Answers each of the server's messages with the client's next request. */
static const char *client_answer(struct memif_channel *channel, const struct memif_message *message)
{
	static const uint16_t expected[] = { MEMIF_HELLO, MEMIF_ACK, MEMIF_ACK,
					     MEMIF_ACK,	  MEMIF_ACK, MEMIF_CONNECTED };

	if (message->type != expected[channel->requests])
		return OUT_OF_TURN;
	switch (channel->requests++) {
	case 0:
		return client_introduce(channel, message);
	case 1:
		return client_offer_region(channel);
	case 2:
		return client_offer_ring(channel, &channel->link->tx);
	case 3:
		return client_offer_ring(channel, &channel->link->rx);
	case 4:
		return name_send(channel, MEMIF_CONNECT);
	default:
		return channel_connect(channel);
	}
}

void memif_channel_open(struct memif_channel *channel, int fd, struct memif_ports *ports)
{
	struct memif *first = LIST_FIRST(&ports->list);
	const char *fault = NULL;

	*channel = (struct memif_channel){ .fd = fd,
					   .ports = ports,
					   .memif = first->options.server ? NULL : first,
					   .link = memif_link_new(),
					   .deadline = clock_boot() + HANDSHAKE_TIME };
	if (!channel->link)
		fault = "out of memory";
	else if (first->options.server)
		fault = server_greet(channel);
	if (fault)
		memif_channel_close(channel, fault);
}

void memif_channel_serve(struct memif_channel *channel)
{
	struct memif_message message;
	char peer_reason[128];
	const char *fault;
	int fd;
	ssize_t size = message_receive(channel, &message, &fd);

	if (size <= 0) {
		fault = size < 0 && errno == EAGAIN ? NULL : GONE;
	} else if (size != sizeof(message)) {
		fault = "a message has the wrong size";
	} else if (message.type == MEMIF_DISCONNECT) {
		snprintf(peer_reason, sizeof(peer_reason), "the peer says: %.96s",
			 message.disconnect.reason);
		fault = peer_reason;
	} else if (channel->connected) {
		fault = message.type == MEMIF_ACK ? NULL : OUT_OF_TURN;
	} else if (LIST_FIRST(&channel->ports->list)->options.server) {
		fault = server_answer(channel, &message, fd);
	} else {
		fault = client_answer(channel, &message);
	}
	if (fd >= 0)
		close(fd);
	if (fault)
		memif_channel_close(channel, fault);
}

void memif_channel_close(struct memif_channel *channel, const char *reason)
{
	const struct memif *named =
		channel->memif ? channel->memif : LIST_FIRST(&channel->ports->list);
	struct memif_message message = message_new(MEMIF_DISCONNECT);

	if (log_admit(&channel->ports->log_limit))
		log_line(channel->connected ? LOG_INFO : LOG_WARNING, "device %s: %s: %s",
			 named->device.name, channel->connected ? "disconnected" : "cannot connect",
			 reason);
	if (channel->connected)
		memif_withdraw(channel->memif);
	if (channel->link)
		memif_link_free(channel->link);
	snprintf(message.disconnect.reason, sizeof(message.disconnect.reason), "%.95s", reason);
	message_send(channel, &message, -1);
	close(channel->fd);
	*channel = (struct memif_channel){ .fd = -1 };
}
