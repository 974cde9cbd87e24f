/* SPDX-License-Identifier: BSD-3-Clause */
/* Wakes a consumer that has flagged itself asleep. Any thread. */
#include "moonlane/util/wakeup.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

int bell_open(struct bell *bell)
{
	bell->asleep = false;
	bell->fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	return bell->fd < 0 ? -errno : 0;
}

void bell_close(struct bell *bell)
{
	if (bell->fd >= 0)
		close(bell->fd);
	bell->fd = -1;
}

void bell_strike(struct bell *bell)
{
	eventfd_write(bell->fd, 1);
}

void bell_drain(struct bell *bell)
{
	eventfd_t strikes;

	eventfd_read(bell->fd, &strikes);
}
