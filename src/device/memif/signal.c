/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Signals a memif peer without ever blocking. tx stage. The peer shares the eventfd, so it can fill
 * the counter and clear O_NONBLOCK, and write(2) would then block. The kernel never blocks when it
 * signals an eventfd for a completed AIO request, so we submit a request that completes at once.
 */
#include <errno.h>
#include <linux/aio_abi.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "memif.h"
#include "moonlane/util/log.h"

#define COMPLETIONS 64 /* are collected in one call */

void memif_signal_open(struct memif *memif)
{
	if (syscall(SYS_io_setup, COMPLETIONS, &memif->aio_context) != 0)
		log_warning("device %s: a hostile peer could stall the data path, as io_setup(2) "
			    "fails: %s; allow it, or raise fs.aio-max-nr",
			    memif->device.name, strerror(errno));
}

void memif_signal_close(struct memif *memif)
{
	if (memif->aio_context)
		syscall(SYS_io_destroy, memif->aio_context);
}

void memif_signal(struct memif *memif, int fd)
{
	/* link_change_fd is ours alone, and always has room. */
	struct iocb request = { .aio_lio_opcode = IOCB_CMD_POLL,
				.aio_fildes = (uint32_t)memif->link_change_fd,
				.aio_buf = POLLOUT,
				.aio_flags = IOCB_FLAG_RESFD,
				.aio_resfd = (uint32_t)fd };
	struct io_event completions[COMPLETIONS];

	if (!memif->aio_context) {
		eventfd_write(fd, 1);
		return;
	}
	if (++memif->signals % (COMPLETIONS / 2) == 0)
		syscall(SYS_io_getevents, memif->aio_context, 0L, (long)COMPLETIONS, completions,
			&(struct timespec){ 0 });
	syscall(SYS_io_submit, memif->aio_context, 1L, (struct iocb *[]){ &request });
}
