/* SPDX-License-Identifier: BSD-3-Clause */
/* `moonlane bench crypto`: its options. Main thread. */
#include "bench/crypto/crypto.h"

#include <strings.h>

#include "commands.h"
#include "moonlane/crypto/aead.h"
#include "options.h"

static void sizes_parse(const struct cli_call *call, const char *text, struct bench_crypto *plan)
{
	struct list list = list_split(call, "sizes", text);

	for (unsigned int i = 0; i < list.count; i++)
		plan->sizes[plan->size_count++] =
			strcasecmp(list.items[i], "imix") == 0
				? BENCH_IMIX
				: number_parse(call, "sizes", list.items[i], 0, AEAD_LEN_MAX);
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

int command_bench_crypto(struct cli_call *call)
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
