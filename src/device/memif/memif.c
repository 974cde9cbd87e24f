/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The driver for memif, which passes frames to another process through shared memory. This file
 * opens and closes a port, on the main thread, and passes its link to rx and tx and back.
 *
 * The peer may vanish at any time, and may write anything to the memory. socket.c has the
 * thread that meets it, channel.c what is said, and link.c the memory.
 */
#include "memif.h"

#include <errno.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "moonlane/util/log.h"

/* By their edges, so that nobody has to read an eventfd, which the peer could make block. */
static bool wake_watch(struct memif *memif, int fd, uint32_t mark)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLET, .data.u32 = mark };

	return epoll_ctl(memif->wake_fd, EPOLL_CTL_ADD, fd, &event) == 0;
}

bool memif_publish(struct memif *memif, struct memif_link *link)
{
	if (!wake_watch(memif, link->rx.signal_fd, MEMIF_EVENT_SIGNAL))
		return false;
	PUBLISH(memif->link, link);
	eventfd_write(memif->news_fd, 1);
	return true;
}

void memif_withdraw(struct memif *memif)
{
	struct memif_link *link = __atomic_exchange_n(&memif->link, NULL, __ATOMIC_SEQ_CST);

	while (__atomic_load_n(&memif->receiving, __ATOMIC_SEQ_CST))
		usleep(10);
	while (__atomic_load_n(&memif->sending, __ATOMIC_SEQ_CST))
		usleep(10);
	epoll_ctl(memif->wake_fd, EPOLL_CTL_DEL, link->rx.signal_fd, NULL);
}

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
	if (memif->news_fd >= 0)
		close(memif->news_fd);
	if (memif->wake_fd >= 0)
		close(memif->wake_fd);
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

static int wake_open(struct memif *memif)
{
	memif->wake_fd = epoll_create1(EPOLL_CLOEXEC);
	memif->news_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	if (memif->wake_fd >= 0 && memif->news_fd >= 0 && wake_watch(memif, memif->news_fd, 0))
		return 0;
	log_error("device %s: cannot open it; check the limit on open files", memif->device.name);
	return -EMFILE;
}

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

	int error = wake_open(memif);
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
