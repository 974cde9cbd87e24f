/* SPDX-License-Identifier: BSD-3-Clause */
/* What the subcommands of `moonlane bench` share. Main thread. */
#pragma once

#include <sys/types.h>

#include "bench/plan.h"
#include "commands.h"
#include "moonlane/config/config.h"

/* The value of an option that takes several, with commas between. */
struct list {
	char items[BENCH_LIST_MAX][32];
	unsigned int count;
};

/* These do not return after wrong usage. */
struct list list_split(const struct cli_call *call, const char *option, const char *text);
double decimal_parse(const struct cli_call *call, const char *option, const char *text, double min,
		     double max);
/* Returns how many there are. */
unsigned int numbers_parse(const struct cli_call *call, const char *option, const char *text,
			   uint32_t min, uint32_t max, uint32_t numbers[BENCH_LIST_MAX]);
/* Likewise, with each one's index in `names`, which ends with NULL. */
unsigned int names_parse(const struct cli_call *call, const char *option, const char *text,
			 const char *const *names, uint32_t indices[BENCH_LIST_MAX]);

/* Numbers with commas between, for an option. There is room for a CPU for each stage. */
struct numbers {
	char text[(WORKERS_MAX + 2) * 6];
};

/* bench_path.c */
void numbers_add(struct numbers *numbers, unsigned int number);
/* The last so many of the CPUs that we may run on, or all if there are fewer. */
struct numbers cpus_last(unsigned int count);

/* As fork(2), but the child ends with us. Logs a failure. */
pid_t bench_fork(void);
/* Takes what that returned. Whether the child exited 0; logs why not, if the child could not. */
bool bench_wait(pid_t child);
/* Runs the plan's gateway in a child process. Returns whether all went well. */
bool bench_path_spawn(const struct bench_path *plan);
