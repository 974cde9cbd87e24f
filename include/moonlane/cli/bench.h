/* SPDX-License-Identifier: BSD-3-Clause */
/* The commands that the program moonlane-bench runs, and that `moonlane` only passes on. */
#pragma once

#include "moonlane/cli/cli.h"

/* Both programs print these: `moonlane` in its list of commands, moonlane-bench in their help. */
#define BENCH_SUMMARY "Measure the speed of this machine"
#define MODEL_SUMMARY "Project the rate for so many cores, or the cores for a rate"
#define GEN_SUMMARY "Load any WireGuard gateway, and measure it"

/* Replaces this process by moonlane-bench, with the same arguments. Returns only on failure. */
int bench_exec(struct cli_call *call);
