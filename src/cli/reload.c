/* SPDX-License-Identifier: BSD-3-Clause */
/* `moonlane reload`: has the daemon apply its files, and prints what it says. Main thread. */
#include "client.h"
#include "moonlane/cli/cli.h"

#define TIMEOUT_SECONDS 300 /* a million new routes take the kernel a while */

static void text_print(const json_t *answer, const char *key, FILE *out)
{
	const char *text = json_string_value(json_object_get(answer, key));

	if (text)
		fputs(text, out);
}

int command_reload(struct cli_call *call)
{
	bool dry_run = false, release = false, done;
	char request[32];
	const char *path;
	const struct cli_option options[] = {
		{ "dry-run", NULL, "print what would change, and change nothing", .flag = &dry_run,
		  .letter = 'n' },
		{ "release", NULL, "remove the guards of prefixes that are in no tunnel any more",
		  .flag = &release },
		{ 0 },
	};
	const struct cli_syntax syntax = {
		.config = &path,
		.options = options,
		.details = "The daemon reads the files that it was started with, and applies all\n"
			   "changes or none. What was changed with wg(8) gives way to the files.\n"
			   "The status is 1 also if a change takes a restart; the rest is then "
			   "applied.",
	};
	json_t *answer;

	cli_parse(call, &syntax);
	snprintf(request, sizeof(request), "reload%s%s", dry_run ? " dry-run" : "",
		 release ? " release" : "");
	answer = client_ask_within(path, request, TIMEOUT_SECONDS);
	if (!answer)
		return EXIT_FAILURE;
	text_print(answer, "messages", stderr);
	text_print(answer, "changes", stdout);
	done = json_is_true(json_object_get(answer, "done"));
	json_decref(answer);
	return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
