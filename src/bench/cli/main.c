/* SPDX-License-Identifier: BSD-3-Clause */
/* The entry of moonlane-bench, which `moonlane bench`, `gen` and `model` execute. Main thread. */
#include "commands.h"
#include "moonlane/cli/bench.h"

static const struct cli_command commands[] = {
	{ "bench", BENCH_SUMMARY, command_bench },
	{ "model", MODEL_SUMMARY, command_model },
	{ "gen", GEN_SUMMARY, command_gen },
	{ 0 },
};

int main(int argc, char **argv)
{
	cli_main(argc, argv, "The benchmarks, the sizing model and the load generator", commands);
}
