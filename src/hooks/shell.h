/* SPDX-License-Identifier: BSD-3-Clause */
/* Runs one hook in bash. The helper's only thread. */
#pragma once

#include "settings.h"

struct shell {
	const char *tunnel, *file;
	unsigned int timeout;	  /* seconds */
	struct settings settings; /* what `wg show` is to say, unless they are empty */
	bool goes_on;		  /* after a command that fails */
	int caller;		  /* the hook is killed if this socket is shut down; or -1 */

	/* Results. */
	char failure[96];  /* such as "exited with status 1" */
	char output[4096]; /* the last lines, masked */
};

bool shell_run(struct shell *shell, const struct hook_line *hook);
/* Replaces whatever could be a key. */
void text_mask(char *text);
