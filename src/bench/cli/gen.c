/* SPDX-License-Identifier: BSD-3-Clause */
/* `moonlane gen`: its subcommands and their options. Main thread. */
#include "bench/gen/gen.h"

#include <string.h>

#include "commands.h"
#include "moonlane/config/config.h"
#include "moonlane/util/word.h"
#include "options.h"

#define SWEEP "1,10,25,50,70,80,90,100,110,125,150"
#define SECONDS_MAX 1e7

/* Of both subcommands that meet a gateway. */
struct shared_options {
	struct cli_option wan, json, check, nap;
};

static struct shared_options options_share(struct gen_plan *plan)
{
	return (struct shared_options){
		{ "wan", "DEVICE", "The port towards the gateway's WAN port",
		  .text = &plan->devices[1] },
		{ "json", NULL, "Print one JSON object a line", .flag = &plan->json },
		{ "check", "N", "Open one sealed burst in N (default: as the rate allows)",
		  .number = &plan->check, .min = 1, .max = 1000000 },
		{ "nap", NULL, "Sleep when idle, to share a CPU; adds to the latency",
		  .flag = &plan->nap },
	};
}

/* Returns the one operand that every subcommand has. */
static const char *directory_parse(struct cli_call *call, const struct cli_option *options,
				   const char *details)
{
	cli_parse(call, &(struct cli_syntax){ .options = options,
					      .operands = "DIRECTORY",
					      .operands_min = 1,
					      .operands_max = 1,
					      .details = details });
	return call->words[0];
}

static void sizes_parse(const struct cli_call *call, const char *text, unsigned int family,
			struct gen_plan *plan)
{
	const char *usual = family == AF_INET ? "46,494,1420" : "64,494,1420";
	struct list list = list_split(call, "sizes", text ? text : usual);

	for (; plan->size_count < list.count; plan->size_count++) {
		const char *size = list.items[plan->size_count];

		if (strcasecmp(size, "imix") == 0)
			plan->sizes[plan->size_count] = BENCH_IMIX;
		else if (!word_number(size, BENCH_SIZE_MIN(family == AF_INET6), BENCH_SIZE_MAX,
				      &plan->sizes[plan->size_count]))
			cli_usage_error(call,
					"--sizes takes imix, or numbers from %u to %u, not %s",
					BENCH_SIZE_MIN(family == AF_INET6), BENCH_SIZE_MAX,
					word_quote(size).text);
	}
}

static void peers_parse(const struct cli_call *call, const char *text, const struct gen_lab *lab,
			struct gen_plan *plan)
{
	plan->peers[0] = lab->peers;
	plan->peer_count = text ? numbers_parse(call, "peers", text, 1, PEERS_MAX, plan->peers) : 1;
	for (unsigned int i = 0; i < plan->peer_count; i++)
		if (plan->peers[i] > lab->peers)
			cli_usage_error(call,
					"the gateway knows only %u of %u peers; see --peers of "
					"'moonlane gen setup'",
					lab->peers, plan->peers[i]);
}

static void rates_parse(const struct cli_call *call, const char *rates, const char *loads,
			struct gen_plan *plan)
{
	struct list list = rates ? list_split(call, "rates", rates) : (struct list){ 0 };

	for (; plan->rate_count < list.count; plan->rate_count++)
		plan->rates[plan->rate_count] =
			decimal_parse(call, "rates", list.items[plan->rate_count], 1e-6, 1000);
	if (loads)
		plan->load_count = numbers_parse(call, "loads", loads, 1, 1000, plan->loads);
	if (loads && (rates || plan->zero_loss))
		cli_usage_error(call,
				"--loads and --sweep go with neither --rates nor --zero-loss");
	if (plan->zero_loss && (plan->rate_count > 1 || plan->window))
		cli_usage_error(call, "--zero-loss takes one rate to start from at most, and no "
				      "--window, which would prevent the loss");
}

static int command_gen_run(struct cli_call *call)
{
	struct gen_plan plan = { .wait_ms = 500, .megabytes = 1024 };
	struct gen_lab lab = { 0 };
	const char *directions = "seal,open", *sizes = NULL, *flows = "1", *peers = NULL;
	const char *rates = NULL, *loads = NULL, *seconds = "1", *tolerance = "0";
	bool sweep = false;
	const struct shared_options shared = options_share(&plan);
	const struct cli_option options[] = {
		{ "lan", "DEVICE", "The port towards the gateway's LAN port",
		  .text = &plan.devices[0] },
		shared.wan,
		shared.json,
		{ "directions", "LIST", "seal, open, or both at once (default: seal,open)",
		  .text = &directions },
		{ "sizes", "LIST", "Bytes of inner packet, or imix (default: 46,494,1420)",
		  .text = &sizes },
		{ "flows", "LIST", "Default: 1", .text = &flows },
		{ "peers", "LIST", "Default: all that were set up", .text = &peers },
		{ "seconds", "S", "The length of each trial (default: 1)", .text = &seconds },
		{ "rates", "LIST", "Offer these rates, in Mpps", .text = &rates },
		{ "loads", "LIST", "Offer these percentages of the full speed", .text = &loads },
		{ "sweep", NULL, "--loads " SWEEP, .flag = &sweep },
		{ "zero-loss", NULL, "Search for the highest rate without loss",
		  .flag = &plan.zero_loss },
		{ "tolerance", "SHARE", "The loss that the search allows (default: 0)",
		  .text = &tolerance },
		{ "window", "N", "Most packets in flight (default: 1024 at full speed)",
		  .number = &plan.window, .min = 1, .max = 1000000 },
		{ "wait", "MS", "Silence after which packets are lost (default: 500)",
		  .number = &plan.wait_ms, .min = 1, .max = 60000 },
		shared.check,
		{ "memory", "MB", "For packets sealed before a trial (default: 1024)",
		  .number = &plan.megabytes, .max = 1 << 20 },
		shared.nap,
		{ 0 },
	};

	lab.directory = directory_parse(
		call, options,
		"Measures every combination of the lists; at full speed, unless rates are\n"
		"given. A DEVICE is written as in moonlane.conf. The default is a memif in the\n"
		"DIRECTORY that 'moonlane gen setup' wrote.");
	plan.direction_count =
		names_parse(call, "directions", directions, gen_direction_names, plan.directions);
	rates_parse(call, rates, sweep && !loads ? SWEEP : loads, &plan);
	plan.flow_count = numbers_parse(call, "flows", flows, 1, BENCH_FLOWS_MAX, plan.flows);
	plan.seconds = decimal_parse(call, "seconds", seconds, 0.001, SECONDS_MAX);
	plan.tolerance = decimal_parse(call, "tolerance", tolerance, 0, 1);
	if (gen_lab_read(&lab) != 0)
		return EXIT_FAILURE;
	sizes_parse(call, sizes, lab.family, &plan);
	peers_parse(call, peers, &lab, &plan);
	return gen_run(&lab, &plan) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int command_gen_peer(struct cli_call *call)
{
	struct gen_plan plan = { 0 };
	struct gen_lab lab = { 0 };
	unsigned int seconds = 0;
	const struct shared_options shared = options_share(&plan);
	const struct cli_option options[] = {
		shared.wan,
		shared.json,
		{ "seconds", "N", "Stop after so long (default: at Ctrl-C)", .number = &seconds,
		  .min = 1, .max = (unsigned int)SECONDS_MAX },
		shared.check,
		shared.nap,
		{ 0 },
	};

	lab.directory = directory_parse(
		call, options,
		"Keeps the sessions alive, and says each second what the gateway has sealed.");
	plan.seconds = seconds;
	return gen_lab_read(&lab) == 0 && gen_listen(&lab, &plan) == 0 ? EXIT_SUCCESS
								       : EXIT_FAILURE;
}

static int command_gen_setup(struct cli_call *call)
{
	struct gen_lab lab = { .peers = 1 };
	const char *devices[2] = { NULL, NULL };
	bool ipv6 = false;
	const struct cli_option options[] = {
		{ "lan", "DEVICE", "The gateway's LAN port (default: a memif)",
		  .text = &devices[0] },
		{ "wan", "DEVICE", "The gateway's WAN port (default: a memif)",
		  .text = &devices[1] },
		{ "peers", "N", "Default: 1", .number = &lab.peers, .min = 1, .max = PEERS_MAX },
		{ "ipv6", NULL, "IPv6 inside and outside", .flag = &ipv6 },
		{ 0 },
	};

	lab.directory = directory_parse(
		call, options,
		"Writes moonlane.conf, a wg-quick file and the generator's key. If the gateway is\n"
		"another machine, copy the directory there.");
	lab.family = ipv6 ? AF_INET6 : AF_INET;
	return gen_setup(&lab, devices) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

int command_gen(struct cli_call *call)
{
	static const struct cli_command commands[] = {
		{ "setup", "Write the configuration of a gateway to test", command_gen_setup },
		{ "run", "Load that gateway from both sides, and measure it", command_gen_run },
		{ "peer", "Be only its remote peers, while another tool loads its LAN port",
		  command_gen_peer },
		{ 0 },
	};

	return cli_dispatch(call, commands);
}
