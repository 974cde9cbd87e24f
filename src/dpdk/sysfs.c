/* SPDX-License-Identifier: BSD-3-Clause */
/* Reads numbers from sysfs. Main thread. */
#include "sysfs.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

long sysfs_number(long otherwise, const char *format, ...)
{
	char path[PATH_MAX], text[32] = "", *end;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(path, sizeof(path), format, arguments);
	va_end(arguments);

	int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return otherwise;
	ssize_t length = read(fd, text, sizeof(text) - 1);
	close(fd);

	long number = strtol(text, &end, 0);
	return length > 0 && end != text ? number : otherwise;
}
