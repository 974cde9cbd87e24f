/* SPDX-License-Identifier: BSD-3-Clause */
/* Asks the running daemon. Main thread. */
#include "client.h"

#include <errno.h>
#include <limits.h>
#include <unistd.h>

#include "moonlane/control.h"
#include "moonlane/log.h"
#include "moonlane/unix_socket.h"

#define PATIENCE_SECONDS 30

static int daemon_connect(const char *config_path)
{
	struct config *config = config_load(config_path, CONFIG_MACHINE, stderr);
	char path[PATH_MAX];
	int fd;

	if (!config)
		return -EINVAL;
	snprintf(path, sizeof(path), "%s/" CONTROL_SOCKET, config->runtime_dir);
	config_free(config);
	fd = unix_connect(path, 0);
	if (fd == -ENOENT || fd == -ECONNREFUSED)
		log_error("the daemon is not running: nothing listens on %s; start it with "
			  "`moonlane run`",
			  path);
	else if (fd < 0)
		log_error("cannot reach the daemon on %s: %s; run as root", path, strerror(-fd));
	return fd;
}

static size_t answer_read(void *buffer, size_t room, void *fd)
{
	return (size_t)read(*(int *)fd, buffer, room);
}

json_t *client_ask(const char *config_path, const char *request)
{
	const struct timeval patience = { .tv_sec = PATIENCE_SECONDS };
	int fd = daemon_connect(config_path);
	json_t *answer = NULL;
	const char *error;

	if (fd < 0)
		return NULL;
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	if (send(fd, request, strlen(request), MSG_NOSIGNAL) > 0 &&
	    send(fd, "\n", 1, MSG_NOSIGNAL) > 0)
		answer = json_load_callback(answer_read, &fd, 0, NULL);
	close(fd);
	error = answer ? json_string_value(json_object_get(answer, "error"))
		       : "the daemon did not answer; see its log";
	if (!error)
		return answer;
	log_error("%s", error);
	json_decref(answer);
	return NULL;
}
