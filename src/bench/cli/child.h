/* SPDX-License-Identifier: BSD-3-Clause */
/* Runs a gateway and its benchmark in a child process. Main thread. */
#pragma once

#include <sys/types.h>

#include "bench/path/path.h"

/* As fork(2), but the child ends with us. Logs a failure. */
pid_t bench_fork(void);
/* Takes the result of bench_fork. Returns whether the child exited 0, and logs a fatal signal. */
bool bench_wait(pid_t child);
/* Runs the plan's gateway in a child process. Returns whether all went well. */
bool bench_path_spawn(const struct bench_path *plan);
