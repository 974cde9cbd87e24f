/* SPDX-License-Identifier: BSD-3-Clause */
/* `moonlane bench`: its subcommands and their options. Main thread. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "moonlane/crypto/aead.h"
#include "moonlane/util/word.h"
#include "options.h"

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

static uint32_t number_parse(const struct cli_call *call, const char *option, const char *text,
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

static void sizes_parse(const struct cli_call *call, const char *text, struct bench_crypto *plan)
{
	struct list list = list_split(call, "sizes", text);

	for (unsigned int i = 0; i < list.count; i++)
		plan->sizes[plan->size_count++] =
			strcasecmp(list.items[i], "imix") == 0
				? BENCH_IMIX
				: number_parse(call, "sizes", list.items[i], 0, AEAD_LEN_MAX);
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

/* With no text, all that this CPU can run. */
static bool engines_parse(const struct cli_call *call, const char *text, struct bench_crypto *plan)
{
	struct list list;

	if (!text) {
		for (const struct aead_engine *const *engine = aead_engines; *engine; engine++)
			if ((*engine)->usable())
				plan->engines[plan->engine_count++] = *engine;
		return true;
	}
	list = list_split(call, "engines", text);
	for (; plan->engine_count < list.count; plan->engine_count++) {
		plan->engines[plan->engine_count] = aead_select(list.items[plan->engine_count]);
		if (!plan->engines[plan->engine_count])
			return false;
	}
	return true;
}

static int command_bench_crypto(struct cli_call *call)
{
	struct bench_crypto plan = { .rounds = 20 };
	const char *engines = NULL, *sizes = "48,112,496,1420,imix", *bursts = "1,4,32,64";
	const struct cli_option options[] = {
		{ "json", NULL, "Print one JSON object a line", .flag = &plan.json },
		{ "engines", "LIST", "Engines by name (default: all that run here)",
		  .text = &engines },
		{ "sizes", "LIST", "Bytes of text (default: 48,112,496,1420,imix)",
		  .text = &sizes },
		{ "bursts", "LIST", "Packets a call (default: 1,4,32,64)", .text = &bursts },
		{ "rounds", "N", "Turns of 3 ms for each engine and figure (default: 20)",
		  .number = &plan.rounds, .min = 1, .max = BENCH_ROUNDS_MAX },
		{ 0 },
	};

	cli_parse(call,
		  &(struct cli_syntax){
			  .options = options,
			  .details =
				  "The engines take turns. A turn's rate is that of its best few "
				  "bursts, and a\n"
				  "figure is the 90th percentile of the turns. imix is 48, 576 and "
				  "1420 bytes,\n"
				  "7:4:1. ipsec-mb-avx2 is intel-ipsec-mb held to its AVX2 code.",
		  });
	sizes_parse(call, sizes, &plan);
	plan.burst_count = numbers_parse(call, "bursts", bursts, 1, AEAD_BURST_MAX, plan.bursts);
	if (!engines_parse(call, engines, &plan))
		return EXIT_FAILURE;
	return bench_crypto(&plan) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

int command_bench(struct cli_call *call)
{
	static const struct cli_command commands[] = {
		{ "crypto", "Compare the cipher engines, sealing and opening",
		  command_bench_crypto },
		{ "path", "Measure the whole gateway on in-memory ports", command_bench_path },
		{ "variants", "Compare one thread, workers with a lock, and the pipeline",
		  command_bench_variants },
		{ 0 },
	};

	return cli_dispatch(call, commands);
}
