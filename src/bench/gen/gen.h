/* SPDX-License-Identifier: BSD-3-Clause */
/* The load generator behind `moonlane gen`. Main thread. These log their failures. */
#pragma once

#include "bench/plan.h"

#define GEN_WINDOW 1024 /* packets in flight where there is no rate, unless told */

enum gen_direction {
	GEN_SEAL = 1,
	GEN_OPEN = 2,
	GEN_BOTH = GEN_SEAL | GEN_OPEN,
};

/* From GEN_SEAL on, up to a NULL. */
extern const char *const gen_direction_names[];

/* What the generator and a gateway under test agree on. */
struct gen_lab {
	const char *directory;
	unsigned int family, peers;
	uint8_t key[32]; /* the gateway's private one, from which the peers' follow */
};

/* Every combination of the lists is measured. */
struct gen_plan {
	const char *devices[2]; /* LAN and WAN; NULL for the memif that gen_setup offers */
	uint32_t directions[BENCH_LIST_MAX]; /* indices of the names above */
	uint32_t sizes[BENCH_LIST_MAX], flows[BENCH_LIST_MAX], peers[BENCH_LIST_MAX];
	double rates[BENCH_LIST_MAX];	/* in Mpps */
	uint32_t loads[BENCH_LIST_MAX]; /* in percent of the most that gets through */
	unsigned int direction_count, size_count, flow_count, peer_count, rate_count, load_count;
	bool zero_loss;
	double tolerance; /* the share that a zero-loss trial may lose */
	double seconds;
	unsigned int window; /* 0 for the default */
	unsigned int check;  /* one sealed burst in so many is opened; 0 to go by the rate */
	unsigned int wait_ms, megabytes;
	bool nap, json;
};

/* Draws a key, writes the gateway's files, with these devices, and says what to do with them. */
int gen_setup(struct gen_lab *lab, const char *const devices[2]);
/* Fills in the rest of a lab from its directory. */
int gen_lab_read(struct gen_lab *lab);

/* These print their results, and end early on SIGINT or SIGTERM. */
int gen_run(const struct gen_lab *lab, const struct gen_plan *plan);
/* Is only the peers on the WAN, and reports each second. With 0 seconds it has no end. */
int gen_listen(const struct gen_lab *lab, const struct gen_plan *plan);
