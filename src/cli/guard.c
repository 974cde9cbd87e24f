/* SPDX-License-Identifier: BSD-3-Clause */
/* `moonlane guard`: sets the guards without a daemon, as at boot. Main thread. */
#include <errno.h>

#include "moonlane/cli/cli.h"
#include "moonlane/cli/instance.h"
#include "moonlane/control/guards.h"
#include "moonlane/util/log.h"
#include "moonlane/util/secret.h"

int command_guard(struct cli_call *call)
{
	const char *path;
	const struct cli_syntax syntax = {
		.config = &path,
		.details =
			"It also makes the ports' interfaces, for firewall rules that name them.\n"
			"If the files have an error, it sets the guards of the last configuration\n"
			"that ran. It does nothing while the daemon runs. `moonlane down` undoes "
			"it.",
	};
	struct config *config;
	int lock = -1, error;

	cli_parse(call, &syntax);
	secrets_guard();
	config = config_load(path, CONFIG_ALL, stderr);
	error = instance_guard(path, config);
	if (!config && error == -ENOENT)
		log_error("nothing is guarded, as no configuration has run yet; mend the files");
	else if (!config && !error)
		log_warning("the guards are those of the last configuration that ran");
	if (!config)
		config = config_load(path, CONFIG_MACHINE, NULL);
	if (config && instance_lock(config, false, &lock) != -EBUSY && guards_make_ports(config))
		error = -EIO;
	instance_unlock(lock);
	config_free(config);
	return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
