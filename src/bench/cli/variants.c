/* SPDX-License-Identifier: BSD-3-Clause */
/* `moonlane bench variants`: its options. Main thread. */
#include <sys/socket.h>

#include "bench/variants/variants.h"
#include "child.h"
#include "commands.h"
#include "moonlane/config/config.h"
#include "options.h"

static const char details[] =
	"Seals for one peer in each design of the MoonWire thesis. 1 is one thread; 3 is\n"
	"the pipeline. In 2 each worker has a queue that RSS fills, and takes its nonces\n"
	"under a mutex (2a) or a spinlock (2b). The thesis clones the peer, and takes\n"
	"the lock, for each packet; moonlane clones it once a burst.\n"
	"\n"
	"rx is the TSC cycles a packet for look-up, lock and clone. A packet is reordered\n"
	"if it leaves after a higher nonce, and refused if a peer's replay window would\n"
	"drop it for that. Choose the CPUs with taskset. docs/model.md has the method.";

/* The powers of two, up to the number of CPUs. */
static void workers_default(struct bench_variants *plan)
{
	unsigned int most = MIN(CPU_COUNT(&plan->cpus), WORKERS_MAX);

	for (unsigned int workers = 1; workers <= most; workers *= 2)
		plan->workers[plan->worker_count++] = workers;
}

int command_bench_variants(struct cli_call *call)
{
	struct bench_variants plan = { .rounds = 10 };
	/* The gateway that makes the session and the tables. */
	struct bench_path path = {
		.crypto = "auto",
		.family = AF_INET,
		.sizes = { BENCH_SIZE_MIN(false) },
		.flows = { 1 },
		.peers = { 1 },
		.size_count = 1,
		.flow_count = 1,
		.peer_count = 1,
		.rounds = 1,
		.variants = &plan,
	};
	const char *variants = "1,2a,2b,3", *workers = NULL, *flows = "1,4,64,1024";
	const char *sizes = "46,1420", *clones = "burst,packet";
	const struct cli_option options[] = {
		{ "json", NULL, "Print one JSON object a line", .flag = &plan.json },
		{ "variants", "LIST", "Default: 1,2a,2b,3", .text = &variants },
		{ "workers", "LIST", "Default: 1, 2, 4, ... up to the number of CPUs",
		  .text = &workers },
		{ "flows", "LIST", "Default: 1,4,64,1024", .text = &flows },
		{ "sizes", "LIST", "Bytes of inner packet (default: 46,1420)", .text = &sizes },
		{ "clone", "LIST", "How often the peer is cloned (default: burst,packet)",
		  .text = &clones },
		{ "crypto", "NAME", "As Crypto (default: auto)", .text = &path.crypto },
		{ "rounds", "N", "Turns of 10 ms for each case (default: 10)",
		  .number = &plan.rounds, .min = 1, .max = BENCH_ROUNDS_MAX },
		{ 0 },
	};

	cli_parse(call, &(struct cli_syntax){ .options = options, .details = details });
	sched_getaffinity(0, sizeof(plan.cpus), &plan.cpus);
	plan.variant_count =
		names_parse(call, "variants", variants, bench_variant_names, plan.variants);
	plan.clone_count = names_parse(call, "clone", clones, bench_clone_names, plan.clones);
	plan.size_count = numbers_parse(call, "sizes", sizes, BENCH_SIZE_MIN(false), BENCH_SIZE_MAX,
					plan.sizes);
	plan.flow_count =
		numbers_parse(call, "flows", flows, 1, BENCH_VARIANT_FLOWS_MAX, plan.flows);
	if (workers)
		plan.worker_count =
			numbers_parse(call, "workers", workers, 1, WORKERS_MAX, plan.workers);
	else
		workers_default(&plan);
	return bench_path_spawn(&path) ? EXIT_SUCCESS : EXIT_FAILURE;
}
