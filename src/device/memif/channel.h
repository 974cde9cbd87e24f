/* SPDX-License-Identifier: BSD-3-Clause */
/* One connection on a memif socket, from its first message to its last. The socket's thread. */
#pragma once

#include "memif.h"
#include "moonlane/util/log.h"

/* What the channels of a socket have in common. */
struct memif_ports {
	LIST_HEAD(, memif) list;
	struct log_limit log_limit;
};

struct memif_channel {
	int fd; /* -1 if unused */
	struct memif_ports *ports;
	struct memif *memif;	 /* NULL until a client has named its port */
	struct memif_link *link; /* the port's, once `connected` */
	unsigned int requests;	 /* how many a client has made */
	bool connected;
	uint64_t deadline; /* for being connected */
};

/* Takes over `fd`, which was accepted or dialled, as the ports' role has it. */
void memif_channel_open(struct memif_channel *channel, int fd, struct memif_ports *ports);
/* Reads and answers one message. Closes the channel if that is the answer. */
void memif_channel_serve(struct memif_channel *channel);
/* Tells the peer and the log why. */
void memif_channel_close(struct memif_channel *channel, const char *reason);
