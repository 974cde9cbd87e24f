/* SPDX-License-Identifier: BSD-3-Clause */
/* `moonlane health`: one verdict, for keepalived and the like. Main thread. */
#include "client.h"
#include "moonlane/cli/cli.h"

int command_health(struct cli_call *call)
{
	unsigned int seconds = 2;
	const char *path, *problem;
	const struct cli_option options[] = {
		{ "timeout", "SECONDS", "how long to wait for the daemon (default 2)",
		  .number = &seconds, .min = 1, .max = 3600 },
		{ 0 },
	};
	const struct cli_syntax syntax = {
		.config = &path,
		.options = options,
		.details = "The status is 0 only while the data path makes progress and all links "
			   "are up.",
	};
	json_t *answer;
	int status;

	cli_parse(call, &syntax);
	answer = client_ask_within(path, "health", seconds);
	if (!answer)
		return EXIT_FAILURE;
	problem = json_string_value(json_object_get(answer, "problem"));
	puts(problem ? problem : "healthy");
	status = problem ? EXIT_FAILURE : EXIT_SUCCESS;
	json_decref(answer);
	return status;
}
