/* SPDX-License-Identifier: BSD-3-Clause */
/* `moonlane call`: has the daemon start a handshake with every peer. Main thread. */
#include "client.h"
#include "moonlane/cli/cli.h"

int command_call(struct cli_call *call)
{
	const char *path;
	const struct cli_syntax syntax = {
		.config = &path,
		.details =
			"It wins the peers back after another gateway has briefly had this one's\n"
			"ListenAddress. A standby stays silent.",
	};
	json_int_t count;
	json_t *answer;

	cli_parse(call, &syntax);
	answer = client_ask(path, "call");
	if (!answer)
		return EXIT_FAILURE;
	count = json_integer_value(json_object_get(answer, "peers"));
	printf("calling %" JSON_INTEGER_FORMAT " peer%s\n", count, count == 1 ? "" : "s");
	json_decref(answer);
	return EXIT_SUCCESS;
}
