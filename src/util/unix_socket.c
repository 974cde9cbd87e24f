/* SPDX-License-Identifier: BSD-3-Clause */
/* Stream sockets in the file system. Any thread. */
#include "moonlane/util/unix_socket.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

static int socket_new(const char *path, int flags, struct sockaddr_un *address)
{
	int fd;

	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	if ((size_t)snprintf(address->sun_path, sizeof(address->sun_path), "%s", path) >=
	    sizeof(address->sun_path))
		return -ENAMETOOLONG;
	fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0);
	return fd < 0 ? -errno : fd;
}

static int socket_fail(int fd)
{
	int error = -errno;

	close(fd);
	return error;
}

int unix_connect(const char *path, int flags)
{
	struct sockaddr_un address;
	int fd = socket_new(path, flags, &address);

	if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) != 0)
		return socket_fail(fd);
	return fd;
}

int unix_listen(const char *path)
{
	struct sockaddr_un address;
	struct stat status;
	int fd = unix_connect(path, SOCK_NONBLOCK);

	if (fd >= 0)
		close(fd);
	if (fd == -ECONNREFUSED && lstat(path, &status) == 0 && S_ISSOCK(status.st_mode))
		unlink(path);
	fd = socket_new(path, SOCK_NONBLOCK, &address);
	/* Linux gives the file the socket's own mode, so there is no moment when others may enter.
	 */
	if (fd >= 0 &&
	    (fchmod(fd, 0600) != 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) != 0 ||
	     listen(fd, SOMAXCONN) != 0))
		return socket_fail(fd);
	return fd;
}
