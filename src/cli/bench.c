/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * `moonlane bench`, `gen` and `model`: executes moonlane-bench, which is a separate program so that
 * the daemon contains no benchmark code. Main thread.
 */
#include "moonlane/cli/bench.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "moonlane/util/log.h"

#define PROGRAM "moonlane-bench"

/*
 * The program is beside ours, as in the build tree, or else where it is installed. BENCH_DIR leads
 * there from bindir, so an installation can be moved as a whole. PATH is never searched.
 */
int bench_exec(struct cli_call *call)
{
	char self[PATH_MAX] = "", path[PATH_MAX + sizeof("/" BENCH_DIR "/" PROGRAM)];
	char **argv = call->words - 2; /* before the words are our own name and the command's */
	const char *directory;

	if (readlink("/proc/self/exe", self, sizeof(self) - 1) < 0) {
		log_error("cannot find " PROGRAM " without /proc/self/exe: %s; mount /proc",
			  strerror(errno));
		return EXIT_FAILURE;
	}
	directory = dirname(self);
	snprintf(path, sizeof(path), "%s/" PROGRAM, directory);
	if (access(path, F_OK) != 0)
		snprintf(path, sizeof(path), "%s/" BENCH_DIR "/" PROGRAM, directory);
	execv(path, argv);
	log_error("cannot execute %s: %s; install " PROGRAM " there, or beside moonlane in %s",
		  path, strerror(errno), directory);
	return EXIT_FAILURE;
}
