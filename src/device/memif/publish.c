/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Hands a connected link to the rx and tx stages, wakes rx for it, and takes it back before its
 * memory is unmapped. The socket's thread, except that the main thread opens and closes.
 */
#include <errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "memif.h"
#include "moonlane/util/log.h"

/*
 * Adds `fd` to wake_fd, edge-triggered, so that we never have to read an eventfd. The peer could
 * make that read block.
 */
static bool wake_watch(struct memif *memif, int fd, uint32_t mark)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLET, .data.u32 = mark };

	return epoll_ctl(memif->wake_fd, EPOLL_CTL_ADD, fd, &event) == 0;
}

int memif_wake_open(struct memif *memif)
{
	memif->wake_fd = epoll_create1(EPOLL_CLOEXEC);
	memif->link_change_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	if (memif->wake_fd >= 0 && memif->link_change_fd >= 0 &&
	    wake_watch(memif, memif->link_change_fd, 0))
		return 0;
	log_error("device %s: cannot open it; check the limit on open files", memif->device.name);
	return -EMFILE;
}

void memif_wake_close(struct memif *memif)
{
	if (memif->link_change_fd >= 0)
		close(memif->link_change_fd);
	if (memif->wake_fd >= 0)
		close(memif->wake_fd);
}

bool memif_publish(struct memif *memif, struct memif_link *link)
{
	if (!wake_watch(memif, link->rx.signal_fd, MEMIF_EVENT_SIGNAL))
		return false;
	PUBLISH(memif->link, link);
	eventfd_write(memif->link_change_fd, 1);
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
