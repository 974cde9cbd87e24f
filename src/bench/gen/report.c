/* SPDX-License-Identifier: BSD-3-Clause */
/* The generator's results on stdout, as a table or as JSON, and its progress. Main thread. */
#include <jansson.h>
#include <unistd.h>

#include "generator.h"

#define QUIET_SECONDS 10 /* between lines of progress, where they go to a file */

const char *const gen_direction_names[] = { "seal", "open", "both", NULL };

struct size_text {
	char text[12];
};

static struct size_text size_text(unsigned int size)
{
	struct size_text text = { "imix" };

	if (size != BENCH_IMIX)
		snprintf(text.text, sizeof(text.text), "%u", size);
	return text;
}

static void progress_erase(void)
{
	if (isatty(STDERR_FILENO))
		fputs("\r\033[K", stderr);
}

void report_progress(const struct generator *gen, const struct trial *trial, unsigned int seconds)
{
	const struct stream_counts *seal = &gen->streams[SIDE_LAN].counts;
	const struct stream_counts *open = &gen->streams[SIDE_WAN].counts;
	bool terminal = isatty(STDERR_FILENO);
	char rate[32] = "full speed", state[96] = "";

	if (!trial->kind || (!terminal && seconds % QUIET_SECONDS))
		return;
	if (trial->mpps > 0)
		snprintf(rate, sizeof(rate), "%.4g Mpps", trial->mpps);
	if (seconds)
		snprintf(state, sizeof(state), ": %u of %g s, %.4g Mpps in all", seconds,
			 trial->seconds, (double)(seal->received + open->received) / 1e6 / seconds);
	progress_erase();
	fprintf(stderr, "%s, size %s, at %s%s%s", gen_direction_names[trial->direction - GEN_SEAL],
		size_text(trial->traffic.size).text, rate, state, terminal ? "" : "\n");
}

/* Adds what both kinds of report have. */
static void json_print(json_t *report, const struct outcome *outcome)
{
	json_object_update_new(
		report,
		json_pack("{sf sf sf sI sI sI sI sI si sb}", "seconds", outcome->trial.seconds,
			  "mpps", outcome->mpps, "gbps", outcome->gbps, "received",
			  (json_int_t)outcome->received, "checked", (json_int_t)outcome->checked,
			  "reordered", (json_int_t)outcome->reordered, "duplicates",
			  (json_int_t)outcome->duplicates, "corrupt", (json_int_t)outcome->corrupt,
			  "handshakes", outcome->handshakes, "generator_limited",
			  outcome->limited));
	json_dumpf(report, stdout, JSON_REAL_PRECISION(5));
	json_decref(report);
}

static json_t *delay_report(const struct outcome *outcome, double delay)
{
	return outcome->checked ? json_real(delay) : json_null();
}

static json_t *outcome_report(const struct outcome *outcome)
{
	const struct trial *trial = &outcome->trial;
	const struct traffic *traffic = &trial->traffic;

	return json_pack(
		"{ss ss sb so si si sf sI sf so so so so}", "trial", trial->kind, "direction",
		traffic->open ? "open" : "seal", "duplex", trial->direction == GEN_BOTH, "size",
		traffic->size == BENCH_IMIX ? json_string("imix") : json_integer(traffic->size),
		"flows", traffic->flows, "peers", traffic->peers, "offered_mpps",
		outcome->offered_mpps, "offered", (json_int_t)outcome->offered, "loss",
		outcome->loss, "latency_p50_us", delay_report(outcome, outcome->p50),
		"latency_p99_us", delay_report(outcome, outcome->p99), "latency_p999_us",
		delay_report(outcome, outcome->p999), "jitter_us",
		delay_report(outcome, outcome->jitter));
}

static void remarks_print(const struct outcome *outcome)
{
	if (outcome->corrupt)
		printf("  %ju corrupt", (uintmax_t)outcome->corrupt);
	if (outcome->duplicates)
		printf("  %ju duplicates", (uintmax_t)outcome->duplicates);
	if (outcome->limited)
		printf("  limited by the generator");
}

static void row_print(const struct outcome *outcome)
{
	static bool headed;
	const struct traffic *traffic = &outcome->trial.traffic;

	if (!headed)
		printf("%24s%-17s%26s%s\n%-5s %4s %5s %5s %8s %8s %7s %8s %9s %7s %7s %7s %7s\n",
		       "", "------ Mpps -----", "", "  -------- microseconds --------", "", "size",
		       "flows", "peers", "offered", "through", "Gbit/s", "loss %", "reordered",
		       "median", "p99", "p99.9", "jitter");
	headed = true;
	printf("%s%c %4s %5u %5u %8.4f %8.4f %7.3f %8.3g %9ju %7.1f %7.1f %7.1f %7.2f",
	       traffic->open ? "open" : "seal", outcome->trial.direction == GEN_BOTH ? '+' : ' ',
	       size_text(traffic->size).text, traffic->flows, traffic->peers, outcome->offered_mpps,
	       outcome->mpps, outcome->gbps, 100 * outcome->loss, (uintmax_t)outcome->reordered,
	       outcome->p50, outcome->p99, outcome->p999, outcome->jitter);
	remarks_print(outcome);
}

void report_outcome(const struct gen_plan *plan, const struct outcome *outcome)
{
	progress_erase();
	if (plan->json)
		json_print(outcome_report(outcome), outcome);
	else
		row_print(outcome);
	putchar('\n');
	fflush(stdout);
}

void report_heard(const struct gen_plan *plan, const struct outcome *outcome)
{
	if (plan->json) {
		json_print(json_pack("{ss sI}", "direction", "seal", "missing",
				     (json_int_t)outcome->gaps),
			   outcome);
	} else {
		printf("%.4f Mpps  %.3f Gbit/s  %ju received  %ju missing  %ju reordered",
		       outcome->mpps, outcome->gbps, (uintmax_t)outcome->received,
		       (uintmax_t)outcome->gaps, (uintmax_t)outcome->reordered);
		remarks_print(outcome);
	}
	putchar('\n');
	fflush(stdout);
}
