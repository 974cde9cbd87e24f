/* SPDX-License-Identifier: BSD-3-Clause */
/* Keeps commands that change the host apart from a running daemon. Main thread. */
#include "moonlane/cli/instance.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/file.h>
#include <unistd.h>

#include "moonlane/control/guards.h"
#include "moonlane/util/log.h"

/*
 * The lock file may have been deleted under a running daemon, so this also looks for a daemon's
 * interfaces.
 */
int instance_lock(const struct config *config, bool any_instance, int *lock)
{
	char path[PATH_MAX];
	int error;

	snprintf(path, sizeof(path), "%s/lock", config->runtime_dir);
	*lock = open(path, O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
	if (*lock < 0 ? errno == ENOENT : flock(*lock, LOCK_EX | LOCK_NB) == 0)
		return guards_find_daemon(config, any_instance);
	error = errno;
	if (error == EWOULDBLOCK)
		return -EBUSY;
	log_error("cannot lock %s: %s; run as root, or change RuntimeDir", path, strerror(error));
	return -error;
}

void instance_unlock(int lock)
{
	if (lock >= 0)
		close(lock);
}

int instance_guard(const char *path, const struct config *config)
{
	struct config defaults = { .runtime_dir = (char[]){ CONFIG_RUNTIME_DIR },
				   .state_dir = (char[]){ CONFIG_STATE_DIR } };
	struct config *located = config ? NULL : config_load(path, CONFIG_LOCATE, NULL);
	const struct config *known = config ? config : located;
	int lock, error;

	/*
	 * Use the default directories only for the default file. Another file belongs to another
	 * instance, which must not get this one's guards.
	 */
	if (!known && strcmp(path, CONFIG_DEFAULT_PATH) != 0)
		return -ENOENT;
	if (!known)
		known = &defaults;
	error = instance_lock(known, false, &lock) == -EBUSY ? 0
							     : guards_set(known, config != NULL);
	instance_unlock(lock);
	config_free(located);
	return error;
}
