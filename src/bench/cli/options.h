/* SPDX-License-Identifier: BSD-3-Clause */
/* Parses and writes option values that are lists or decimals. Main thread. */
#pragma once

#include "bench/plan.h"
#include "moonlane/cli/cli.h"
#include "moonlane/config/config.h"

/* The value of an option that takes several, with commas between. */
struct list {
	char items[BENCH_LIST_MAX][32];
	unsigned int count;
};

/* These do not return after wrong usage. */
struct list list_split(const struct cli_call *call, const char *option, const char *text);
uint32_t number_parse(const struct cli_call *call, const char *option, const char *text,
		      uint32_t min, uint32_t max);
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

void numbers_add(struct numbers *numbers, unsigned int number);
/* The last so many of the CPUs that we may run on, or all if there are fewer. */
struct numbers cpus_last(unsigned int count);
