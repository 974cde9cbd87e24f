/* SPDX-License-Identifier: BSD-3-Clause */
/* Wakes a consumer that has flagged itself asleep. Any thread. */
#include "moonlane/util/wakeup.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

int wakeup_open(struct wakeup *wakeup)
{
	wakeup->asleep = false;
	wakeup->fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	return wakeup->fd < 0 ? -errno : 0;
}

void wakeup_close(struct wakeup *wakeup)
{
	if (wakeup->fd >= 0)
		close(wakeup->fd);
	wakeup->fd = -1;
}

void wakeup_force(struct wakeup *wakeup)
{
	eventfd_write(wakeup->fd, 1);
}

void wakeup_drain(struct wakeup *wakeup)
{
	eventfd_t strikes;

	eventfd_read(wakeup->fd, &strikes);
}
