/* SPDX-License-Identifier: BSD-3-Clause */
/* Stream sockets in the file system. Any thread. Both calls return a descriptor or -errno. */
#pragma once

#include <sys/socket.h>

/* Non-blocking, and for its owner alone. Replaces a dead socket; a live one gives -EADDRINUSE. */
int unix_listen(const char *path);
/* `flags` is 0 or SOCK_NONBLOCK. */
int unix_connect(const char *path, int flags);
