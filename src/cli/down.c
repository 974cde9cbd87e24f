/* SPDX-License-Identifier: BSD-3-Clause */
/* `moonlane down`: removes all that a stopped daemon has left. Main thread. */
#include <errno.h>

#include "moonlane/cli/cli.h"
#include "moonlane/cli/instance.h"
#include "moonlane/control/guards.h"
#include "moonlane/device/device.h"
#include "moonlane/util/log.h"

int command_down(struct cli_call *call)
{
	const char *path;
	const struct cli_syntax syntax = {
		.config = &path,
		.details =
			"Removes moonlane's interfaces, routes, rules and guards from this "
			"network\n"
			"namespace, and the guards that are stored for the next boot. Traffic for\n"
			"the tunnels' networks then follows the host's other routes, unencrypted.",
	};
	struct config *config;
	int lock, error;

	cli_parse(call, &syntax);
	config = config_load(path, CONFIG_ALL, NULL);
	if (!config)
		config = config_load(path, CONFIG_MACHINE, stderr);
	if (!config)
		return EXIT_FAILURE;
	/* With the lock held, no daemon starts and then loses its guards. */
	error = instance_lock(config, true, &lock);
	if (error == -EBUSY)
		log_error("a daemon is running, and needs its guards; stop it first");
	if (!error)
		error = guards_remove(config);
	if (!error)
		error = device_interfaces_restore(config->runtime_dir);
	instance_unlock(lock);
	config_free(config);
	return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
