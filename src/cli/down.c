/* SPDX-License-Identifier: BSD-3-Clause */
/* `moonlane down`: removes the guards that a stopped daemon has left. Main thread. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/file.h>
#include <unistd.h>

#include "cli.h"
#include "moonlane/guards.h"
#include "moonlane/log.h"

/* Holds the daemon's lock meanwhile, so that none starts and then loses its guards. */
static bool guards_remove_locked(const struct config *config)
{
	char path[PATH_MAX];
	bool removed = false;
	int lock;

	snprintf(path, sizeof(path), "%s/lock", config->runtime_dir);
	lock = open(path, O_RDONLY | O_CLOEXEC);
	if (lock < 0 && errno == ENOENT)
		return guards_remove(config) == 0;

	if (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) == 0)
		removed = guards_remove(config) == 0;
	else if (errno == EWOULDBLOCK)
		log_error("the daemon is running, and needs its guards; stop it first");
	else
		log_error("cannot lock %s: %s; run as root", path, strerror(errno));
	if (lock >= 0)
		close(lock);
	return removed;
}

int command_down(struct cli_call *call)
{
	const char *path;
	const struct cli_syntax syntax = {
		.config = &path,
		.details = "Removes all guard routes of this network namespace, and the ingress "
			   "drop on\n"
			   "each kernel interface that the file names. Traffic for the tunnels'\n"
			   "networks then follows the host's other routes, unencrypted.",
	};
	struct config *config;
	bool removed;

	cli_parse(call, &syntax);
	config = config_load(path, CONFIG_MACHINE, stderr);
	if (!config)
		return EXIT_FAILURE;
	removed = guards_remove_locked(config);
	config_free(config);
	return removed ? EXIT_SUCCESS : EXIT_FAILURE;
}
