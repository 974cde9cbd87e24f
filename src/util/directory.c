/* SPDX-License-Identifier: BSD-3-Clause */
/* Makes the daemon's directories. Any thread. */
#include "moonlane/util/directory.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

int directory_make(const char *path)
{
	char partial[PATH_MAX];

	for (size_t len = 1; len <= strlen(path); len++) {
		if (path[len] && path[len] != '/')
			continue;
		snprintf(partial, sizeof(partial), "%.*s", (int)len, path);
		if (mkdir(partial, path[len] ? 0755 : 0700) != 0 && errno != EEXIST)
			return -errno;
	}
	return 0;
}
