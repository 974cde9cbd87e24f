/* SPDX-License-Identifier: BSD-3-Clause */
/* What the subcommands of `moonlane bench` share. Main thread. */
#pragma once

#include "cli.h"
#include "moonlane/bench.h"

/* The value of an option that takes several, with commas between. */
struct list {
	char items[BENCH_LIST_MAX][32];
	unsigned int count;
};

/* These do not return after wrong usage. */
struct list list_split(const struct cli_call *call, const char *option, const char *text);
/* Returns how many there are. */
unsigned int numbers_parse(const struct cli_call *call, const char *option, const char *text,
			   uint32_t min, uint32_t max, uint32_t numbers[BENCH_LIST_MAX]);

int command_bench_path(struct cli_call *call);
