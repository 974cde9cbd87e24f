/* SPDX-License-Identifier: BSD-3-Clause */
/* Replaces a file durably. Any thread that may wait for the disk. */
#include "moonlane/util/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int draft_write(int folder, const char *draft, const char *text)
{
	int fd = openat(folder, draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
	size_t left = strlen(text);
	ssize_t len = 0;
	int error;

	if (fd < 0)
		return -errno;
	for (; left && (len = write(fd, text, left)) >= 0; left -= (size_t)len)
		text += len;
	error = len < 0 || fsync(fd) != 0 ? -errno : 0;
	close(fd);
	return error;
}

int file_replace(const char *directory, const char *name, const char *text)
{
	int folder = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC), error;
	char draft[NAME_MAX + 1];

	if (folder < 0)
		return -errno;
	snprintf(draft, sizeof(draft), "%s.new", name);
	error = draft_write(folder, draft, text);
	if (!error && renameat(folder, draft, folder, name) != 0)
		error = -errno;
	/* The rename is on the disk only with its directory. Some file systems cannot sync one. */
	if (error)
		unlinkat(folder, draft, 0);
	else if (fsync(folder) != 0 && errno != EINVAL)
		error = -errno;
	close(folder);
	return error;
}
