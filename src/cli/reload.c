/* SPDX-License-Identifier: BSD-3-Clause */
/* `moonlane reload`: has the daemon apply its files, and prints what it says. Main thread. */
#include "cli.h"
#include "client.h"

#define PATIENCE_SECONDS 300 /* a million new routes take the kernel a while */

static void text_print(const json_t *answer, const char *key, FILE *out)
{
	const char *text = json_string_value(json_object_get(answer, key));

	if (text)
		fputs(text, out);
}

int command_reload(struct cli_call *call)
{
	bool dry_run = false, done;
	const char *path;
	const struct cli_option options[] = {
		{ "dry-run", NULL, "print what would change, and change nothing", .flag = &dry_run,
		  .letter = 'n' },
		{ 0 },
	};
	const struct cli_syntax syntax = {
		.config = &path,
		.options = options,
		.details = "The daemon reads the files that it was started with, and applies all\n"
			   "changes or none. What was changed with wg(8) gives way to the files.",
	};
	json_t *answer;

	cli_parse(call, &syntax);
	answer = client_ask_within(path, dry_run ? "reload dry-run" : "reload", PATIENCE_SECONDS);
	if (!answer)
		return EXIT_FAILURE;
	text_print(answer, "messages", stderr);
	text_print(answer, "changes", stdout);
	done = json_is_true(json_object_get(answer, "done"));
	json_decref(answer);
	return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
