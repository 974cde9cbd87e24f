/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The driver for memif, which passes frames to another process through shared memory. This file
 * opens and closes a port, on the main thread.
 *
 * The peer may vanish at any time, and may write anything to the memory. socket.c runs the thread
 * that accepts or makes connections, channel.c does the handshake, link.c maps the memory, and
 * publish.c hands it to rx.c and tx.c.
 */
#include "memif.h"

#include <errno.h>
#include <sodium.h>
#include <stdlib.h>

static struct device_status memif_status(struct device *device)
{
	struct memif *memif = CONTAINER_OF(device, struct memif, device);

	return (struct device_status){ .link_up = READ_ONCE(memif->link) != NULL,
				       .rx_errors = READ_ONCE(memif->rx_errors),
				       .tx_errors = READ_ONCE(memif->tx_errors) };
}

static void memif_close(struct device *device)
{
	struct memif *memif = CONTAINER_OF(device, struct memif, device);

	if (memif->socket)
		memif_socket_leave(memif);
	memif_signal_close(memif);
	memif_wake_close(memif);
	sodium_memzero(memif->options.secret, sizeof(memif->options.secret));
	free(memif);
}

static const struct driver memif_driver = {
	.close = memif_close,
	.status = memif_status,
	.receive = memif_receive,
	.arm = memif_arm,
	.disarm = memif_disarm,
	.send = memif_send,
};

int memif_open(const struct device_spec *spec, struct rte_mempool *pool, struct device **out)
{
	struct memif *memif = device_new(sizeof(*memif), &memif_driver, spec);

	if (!memif)
		return -ENOMEM;
	memif->pool = pool;
	memif->shedder.shed = memif_shed;
	device_set_shedder(&memif->device, &memif->shedder);
	memif->frame_room = pool_frame_room(pool);
	memif_signal_open(memif);

	int error = memif_wake_open(memif);
	if (!error)
		error = memif_configure(memif, spec);
	if (!error)
		error = memif_socket_join(memif);
	if (error)
		memif_close(&memif->device);
	else
		*out = &memif->device;
	return error;
}
