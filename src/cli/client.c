/* SPDX-License-Identifier: BSD-3-Clause */
/* Asks the running daemon. Main thread. */
#include "client.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "moonlane/control/control.h"
#include "moonlane/util/log.h"
#include "moonlane/util/unix_socket.h"

#define TIMEOUT_SECONDS 30

/* The file's errors are shown only if they may be why the daemon is not found. */
static int daemon_connect(const char *config_path)
{
	struct config *config = config_load(config_path, CONFIG_LOCATE, NULL);
	char path[PATH_MAX];
	int fd = -EINVAL;

	if (config) {
		snprintf(path, sizeof(path), "%s/" CONTROL_SOCKET, config->runtime_dir);
		fd = unix_connect(path, SOCK_NONBLOCK); /* or a hung daemon's backlog holds us */
	}
	config_free(config);
	if (fd >= 0) {
		fcntl(fd, F_SETFL, 0);
		return fd;
	}
	config_free(config_load(config_path, CONFIG_MACHINE, stderr));
	if (fd == -ENOENT || fd == -ECONNREFUSED)
		log_error("the daemon is not running: nothing listens on %s; start it with "
			  "`moonlane run`",
			  path);
	else if (fd == -EAGAIN)
		log_error("the daemon did not answer; see its log");
	else if (fd != -EINVAL)
		log_error("cannot reach the daemon on %s: %s; run as root", path, strerror(-fd));
	return fd;
}

static size_t answer_read(void *buffer, size_t room, void *fd)
{
	return (size_t)read(*(int *)fd, buffer, room);
}

json_t *client_ask(const char *config_path, const char *request)
{
	return client_ask_within(config_path, request, TIMEOUT_SECONDS);
}

json_t *client_ask_within(const char *config_path, const char *request, unsigned int seconds)
{
	const struct timeval timeout = { .tv_sec = seconds };
	int fd = daemon_connect(config_path);
	json_t *answer = NULL;
	const char *error;

	if (fd < 0)
		return NULL;
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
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
