/* SPDX-License-Identifier: BSD-3-Clause */
/* Reads and writes sysfs. Main thread. */
#include "moonlane/util/sysfs.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PATH_FORMAT(path, format)                                 \
	do {                                                      \
		va_list arguments;                                \
		va_start(arguments, format);                      \
		vsnprintf(path, sizeof(path), format, arguments); \
		va_end(arguments);                                \
	} while (0)

long sysfs_number(long otherwise, const char *format, ...)
{
	char path[PATH_MAX], text[32] = "", *end;

	PATH_FORMAT(path, format);
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return otherwise;
	ssize_t length = read(fd, text, sizeof(text) - 1);
	close(fd);

	long number = strtol(text, &end, 0);
	return length > 0 && end != text ? number : otherwise;
}

bool sysfs_flag(const char *path)
{
	FILE *file = fopen(path, "re");
	bool on = file && fgetc(file) == 'Y';

	if (file)
		fclose(file);
	return on;
}

void sysfs_link(char *name, size_t size, const char *format, ...)
{
	char path[PATH_MAX], target[PATH_MAX] = "";

	PATH_FORMAT(path, format);
	snprintf(name, size, "%s",
		 readlink(path, target, sizeof(target) - 1) > 0 ? basename(target) : "");
}

glob_t sysfs_glob(const char *format, ...)
{
	char pattern[PATH_MAX];
	glob_t found = { 0 };

	PATH_FORMAT(pattern, format);
	glob(pattern, GLOB_BRACE, NULL, &found);
	return found;
}

int sysfs_write(const char *text, const char *format, ...)
{
	char path[PATH_MAX];

	PATH_FORMAT(path, format);
	int fd = open(path, O_WRONLY | O_TRUNC | O_CLOEXEC);
	if (fd < 0)
		return -errno;
	int error = dprintf(fd, "%s\n", text) < 0 ? -errno : 0;
	close(fd);
	return error;
}
