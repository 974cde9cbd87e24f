/* SPDX-License-Identifier: BSD-3-Clause */
/* `moonlane bench crypto`: the cipher engines side by side, on packets in cache. Main thread. */
#include "crypto.h"

#include <errno.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "moonlane/crypto/aead.h"
#include "moonlane/util/clock.h"
#include "moonlane/util/log.h"

/* Long enough for a core to regain the clock speed that another engine's wide vectors cost it. */
#define TURN (3 * MILLISECOND)
/* A window takes more than one burst, to dwarf the clock's own cost, while they fit in here. */
#define WINDOW_BYTES (32 * 1024)
/* Where a text starts in its cache line: behind an Ethernet header. */
#define TEXT_OFFSET 14

enum direction {
	SEAL,
	OPEN,
	DIRECTIONS,
};

static const char *const direction_names[DIRECTIONS] = { "seal", "open" };

/* The packets of one timed window: a whole number of bursts, and of IMIX's periods. */
struct window {
	struct aead_job jobs[AEAD_BURST_MAX * ARRAY_SIZE(bench_imix)];
	unsigned int count, burst;
	uint8_t key[AEAD_KEY_LEN];
	uint8_t *packets;
};

/* Mpps of each turn. */
struct rates {
	double turns[DIRECTIONS][BENCH_ROUNDS_MAX];
};

static int window_make(struct window *window, uint32_t size, uint32_t burst)
{
	size_t longest = size == BENCH_IMIX ? 1420 : size;
	/* An odd number of lines, as in a mempool, spreads the packets over the cache's sets. */
	size_t stride = ((TEXT_OFFSET + longest + AEAD_TAILROOM + 63) / 64 | 1) * 64;

	window->count = window->burst = burst;
	while (size == BENCH_IMIX ? window->count % ARRAY_SIZE(bench_imix) != 0
				  : (window->count + burst) * stride <= WINDOW_BYTES)
		window->count += burst;
	window->packets = aligned_alloc(64, window->count * stride);
	if (!window->packets) {
		log_error("no memory for the packets; try smaller sizes or bursts");
		return -ENOMEM;
	}
	memset(window->packets, 0, window->count * stride);
	randombytes_buf(window->key, sizeof(window->key));
	for (unsigned int i = 0; i < window->count; i++)
		window->jobs[i] = (struct aead_job){
			.data = window->packets + i * stride + TEXT_OFFSET,
			.key = window->key,
			.counter = i,
			.len = size == BENCH_IMIX ? bench_imix[i % ARRAY_SIZE(bench_imix)] : size,
		};
	return 0;
}

/* Seals and opens by turns, so that each packet opened is authentic. Keeps the best window. */
static int turn_run(const struct aead_engine *engine, const struct window *window,
		    struct rates *rates, unsigned int round)
{
	const uint64_t all = UINT64_MAX >> (64 - window->burst);
	uint64_t best[DIRECTIONS] = { UINT64_MAX, UINT64_MAX }, authentic = all;

	for (uint64_t start = clock_boot(), end = start + TURN; start < end;) {
		uint64_t sealed, opened;

		for (unsigned int i = 0; i < window->count; i += window->burst)
			engine->seal(window->jobs + i, window->burst);
		sealed = clock_boot();
		for (unsigned int i = 0; i < window->count; i += window->burst)
			authentic &= engine->open(window->jobs + i, window->burst);
		opened = clock_boot();
		best[SEAL] = MIN(best[SEAL], sealed - start);
		best[OPEN] = MIN(best[OPEN], opened - sealed);
		start = opened;
	}
	if (authentic != all) {
		log_error("cipher engine %s refused a packet that it sealed; please report this",
			  engine->name);
		return -EBADMSG;
	}
	for (int direction = 0; direction < DIRECTIONS; direction++)
		rates->turns[direction][round] =
			window->count * 1e3 / (double)MAX(best[direction], 1);
	return 0;
}

static int rate_compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static double rate_of(double *turns, unsigned int count)
{
	qsort(turns, count, sizeof(*turns), rate_compare);
	return turns[bench_round_reported(count)];
}

static void heading_print(const struct bench_crypto *plan)
{
	printf("Mpps on one core\n%-9s %5s %5s", "direction", "size", "burst");
	for (unsigned int i = 0; i < plan->engine_count; i++)
		printf(" %13s", plan->engines[i]->name);
	putchar('\n');
}

static void rates_print(const struct bench_crypto *plan, struct rates *rates,
			enum direction direction, uint32_t size, uint32_t burst)
{
	char size_text[16];

	if (size == BENCH_IMIX)
		snprintf(size_text, sizeof(size_text), plan->json ? "\"imix\"" : "imix");
	else
		snprintf(size_text, sizeof(size_text), "%u", size);
	if (!plan->json)
		printf("%-9s %5s %5u", direction_names[direction], size_text, burst);
	for (unsigned int i = 0; i < plan->engine_count; i++) {
		double mpps = rate_of(rates[i].turns[direction], plan->rounds);

		if (plan->json)
			printf("{\"engine\": \"%s\", \"direction\": \"%s\", \"size\": %s, "
			       "\"burst\": %u, \"mpps\": %.3f}\n",
			       plan->engines[i]->name, direction_names[direction], size_text, burst,
			       mpps);
		else
			printf(" %13.3f", mpps);
	}
	if (!plan->json)
		putchar('\n');
}

/* `rates` has one entry for each engine. */
static int figure_measure(const struct bench_crypto *plan, unsigned int figure, struct rates *rates,
			  unsigned int round)
{
	struct window window;
	int error = window_make(&window, plan->sizes[figure / plan->burst_count],
				plan->bursts[figure % plan->burst_count]);

	for (unsigned int i = 0; i < plan->engine_count && !error; i++)
		error = turn_run(plan->engines[i], &window, &rates[i], round);
	free(window.packets);
	return error;
}

static void figures_print(const struct bench_crypto *plan, struct rates *rates)
{
	if (!plan->json)
		heading_print(plan);
	for (unsigned int i = 0; i < plan->size_count; i++) {
		for (unsigned int j = 0; j < plan->burst_count; j++, rates += plan->engine_count) {
			rates_print(plan, rates, SEAL, plan->sizes[i], plan->bursts[j]);
			rates_print(plan, rates, OPEN, plan->sizes[i], plan->bursts[j]);
		}
	}
}

/* Each round visits every figure, so that a noisy second cannot spoil all the turns of one. */
int bench_crypto(const struct bench_crypto *plan)
{
	const size_t figures = (size_t)plan->size_count * plan->burst_count;
	struct rates *rates = calloc(figures * plan->engine_count, sizeof(*rates));
	int error = 0;

	if (!rates) {
		log_error("no memory for the results; try fewer sizes or bursts");
		return -ENOMEM;
	}
	for (unsigned int round = 0; round < plan->rounds; round++)
		for (size_t figure = 0; figure < figures && !error; figure++)
			error = figure_measure(plan, figure, rates + figure * plan->engine_count,
					       round);
	if (!error)
		figures_print(plan, rates);
	free(rates);
	return error;
}
