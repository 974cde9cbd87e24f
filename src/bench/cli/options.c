/* SPDX-License-Identifier: BSD-3-Clause */
/* Parses and writes option values that are lists or decimals. Main thread. */
#include "options.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "moonlane/util/word.h"

struct list list_split(const struct cli_call *call, const char *option, const char *text)
{
	struct list list = { 0 };

	do {
		size_t len = strcspn(text, ",");

		if (len == 0 || len >= sizeof(list.items[0]) || list.count == BENCH_LIST_MAX)
			cli_usage_error(call,
					"--%s takes 1 to %d short values, with commas between",
					option, BENCH_LIST_MAX);
		memcpy(list.items[list.count++], text, len);
		text += len;
	} while (*text++ == ',');
	return list;
}

uint32_t number_parse(const struct cli_call *call, const char *option, const char *text,
		      uint32_t min, uint32_t max)
{
	unsigned int number;

	if (!word_number(text, min, max, &number))
		cli_usage_error(call, "--%s takes numbers from %u to %u, not \"%s\"", option, min,
				max, text);
	return number;
}

double decimal_parse(const struct cli_call *call, const char *option, const char *text, double min,
		     double max)
{
	char *end;
	double number = strtod(text, &end);

	if ((!isdigit((unsigned char)text[0]) && text[0] != '.') || *end || number < min ||
	    number > max)
		cli_usage_error(call, "--%s takes a number from %.8g to %.8g, not %s", option, min,
				max, word_quote(text).text);
	return number;
}

unsigned int numbers_parse(const struct cli_call *call, const char *option, const char *text,
			   uint32_t min, uint32_t max, uint32_t numbers[BENCH_LIST_MAX])
{
	struct list list = list_split(call, option, text);

	for (unsigned int i = 0; i < list.count; i++)
		numbers[i] = number_parse(call, option, list.items[i], min, max);
	return list.count;
}

_Noreturn static void name_refuse(const struct cli_call *call, const char *option, const char *text,
				  const char *const *names)
{
	char known[128] = "";

	for (size_t i = 0, len = 0; names[i]; i++, len = strlen(known))
		snprintf(known + len, sizeof(known) - len, "%s%s",
			 i == 0		? ""
			 : names[i + 1] ? ", "
					: " and ",
			 names[i]);
	cli_usage_error(call, "--%s takes %s, not \"%s\"", option, known, text);
}

unsigned int names_parse(const struct cli_call *call, const char *option, const char *text,
			 const char *const *names, uint32_t indices[BENCH_LIST_MAX])
{
	struct list list = list_split(call, option, text);

	for (unsigned int i = 0; i < list.count; i++) {
		for (indices[i] = 0; strcmp(list.items[i], names[indices[i]]) != 0;)
			if (!names[++indices[i]])
				name_refuse(call, option, list.items[i], names);
	}
	return list.count;
}

void numbers_add(struct numbers *numbers, unsigned int number)
{
	size_t len = strlen(numbers->text);

	snprintf(numbers->text + len, sizeof(numbers->text) - len, "%s%u", len ? "," : "", number);
}

struct numbers cpus_last(unsigned int count)
{
	struct numbers cpus = { "" };
	cpu_set_t allowed = { 0 };

	sched_getaffinity(0, sizeof(allowed), &allowed);
	for (int cpu = CPU_SETSIZE - 1; cpu >= 0 && count; cpu--) {
		if (CPU_ISSET(cpu, &allowed)) {
			numbers_add(&cpus, cpu);
			count--;
		}
	}
	return cpus;
}
