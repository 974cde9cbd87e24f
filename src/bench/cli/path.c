/* SPDX-License-Identifier: BSD-3-Clause */
/* `moonlane bench path`: its options, and a gateway for each mode. Main thread. */
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "moonlane/cli/gateway.h"
#include "moonlane/util/log.h"
#include "options.h"

struct job {
	int (*run)(struct path_bench *bench, struct state *state);
	struct path_bench *bench;
	struct state *state;
	int error;
};

static void *job_run(void *argument)
{
	struct job *job = argument;

	job->error = job->run(job->bench, job->state);
	kill(getpid(), SIGTERM); /* which ends the control thread's loop */
	return NULL;
}

static void job_await(struct job *job, struct control *control)
{
	pthread_t thread;
	int error = pthread_create(&thread, NULL, job_run, job);

	if (error) {
		log_error("cannot start the benchmark's thread: %s", strerror(error));
		return;
	}
	control_run(control);
	/* After anyone else's signal the job would wait in vain for its answers. */
	if (pthread_timedjoin_np(thread, NULL, &(struct timespec){ time(NULL) + 2, 0 }) != 0) {
		log_error("the gateway was stopped before the benchmark was done");
		_exit(EXIT_FAILURE);
	}
}

static int mode_run(const struct bench_path *plan)
{
	struct config *config;
	struct job job = { .bench = bench_path_prepare(plan, &config), .error = -1 };
	struct gateway gateway;

	if (!job.bench)
		return EXIT_FAILURE;
	log_quieten();
	if (gateway_start(&gateway, config) == 0) {
		job.run = plan->variants ? bench_path_connect : bench_path_run;
		job.state = gateway.state;
		job_await(&job, gateway.control);
	}
	if (plan->variants && !job.error) {
		datapath_stop(gateway.datapath);
		job.error =
			bench_variants_run(plan->variants, bench_path_sites(job.bench), job.state);
	}
	gateway_stop(&gateway);
	bench_path_free(job.bench);
	config_free(config);
	return job.error ? EXIT_FAILURE : EXIT_SUCCESS;
}

pid_t bench_fork(void)
{
	pid_t child;

	signal(SIGCHLD, SIG_DFL); /* left ignored by our parent, it would lose the status */
	child = fork();
	if (child < 0)
		log_error("cannot start the benchmark: %s", strerror(errno));
	if (child == 0)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	return child;
}

bool bench_wait(pid_t child)
{
	int status;

	if (child < 0 || waitpid(child, &status, 0) != child)
		return false;
	if (WIFSIGNALED(status))
		log_error("the benchmark was ended by a signal: %s", strsignal(WTERMSIG(status)));
	return status == 0;
}

/* DPDK starts only once in a process. */
bool bench_path_spawn(const struct bench_path *plan)
{
	pid_t child = bench_fork();

	if (child == 0)
		cli_exit(mode_run(plan));
	return bench_wait(child);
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

static int modes_run(const struct cli_call *call, const char *text, struct bench_path plan)
{
	static const char *const names[] = { [false] = "single", [true] = "pipeline", NULL };
	struct numbers three = cpus_last(3); /* one CPU would measure no pipeline */
	const char *chosen = plan.cores;
	uint32_t modes[BENCH_LIST_MAX];
	unsigned int count = names_parse(call, "modes", text, names, modes);

	for (unsigned int i = 0; i < count; i++) {
		plan.pipeline = modes[i];
		plan.cores = chosen || !plan.pipeline ? chosen : three.text;
		if (!bench_path_spawn(&plan))
			return EXIT_FAILURE;
	}
	return EXIT_SUCCESS;
}

int command_bench_path(struct cli_call *call)
{
	struct bench_path plan = { .crypto = "auto", .rounds = 10 };
	const char *modes = "single,pipeline", *sizes = NULL, *flows = "1,1024", *peers = "1,1000";
	const char *loads = NULL;
	bool ipv6 = false;
	const struct cli_option options[] = {
		{ "json", NULL, "Print one JSON object a line", .flag = &plan.json },
		{ "modes", "LIST", "Default: single,pipeline", .text = &modes },
		{ "sizes", "LIST", "Bytes of inner packet (default: 46,494,1420)", .text = &sizes },
		{ "flows", "LIST", "Default: 1,1024", .text = &flows },
		{ "peers", "LIST", "Active peers, mixed in each burst (default: 1,1000)",
		  .text = &peers },
		{ "loads", "LIST", "Also offer these percentages of the measured rate",
		  .text = &loads },
		{ "rules", "N", "Also run each case with N Filter rules in each direction",
		  .number = &plan.rules, .min = 1, .max = RULES_MAX / 2 },
		{ "ipv6", NULL, "IPv6 inside and outside; the smallest size is 56", .flag = &ipv6 },
		{ "cores", "LIST", "As Cores (default: the last CPU, or the last three)",
		  .text = &plan.cores },
		{ "workers", "N", "As Workers", .number = &plan.workers, .min = 1,
		  .max = WORKERS_MAX },
		{ "crypto", "NAME", "As Crypto (default: auto)", .text = &plan.crypto },
		{ "rounds", "N", "Turns for each case (default: 10)", .number = &plan.rounds,
		  .min = 1, .max = BENCH_ROUNDS_MAX },
		{ 0 },
	};

	cli_parse(call,
		  &(struct cli_syntax){
			  .options = options,
			  .details =
				  "Runs the whole daemon in private namespaces, on in-memory "
				  "ports, with\n"
				  "real handshakes, and checks samples of its output. The cases "
				  "take turns;\n"
				  "a figure is their 90th percentile. Cycles are the TSC's. A load "
				  "under\n"
				  "100 gives latency, and one above it shows what overload does.",
		  });
	plan.family = ipv6 ? AF_INET6 : AF_INET;
	if (!sizes)
		sizes = ipv6 ? "64,494,1420" : "46,494,1420";
	plan.size_count = numbers_parse(call, "sizes", sizes, BENCH_SIZE_MIN(ipv6), BENCH_SIZE_MAX,
					plan.sizes);
	plan.flow_count = numbers_parse(call, "flows", flows, 1, BENCH_FLOWS_MAX, plan.flows);
	plan.peer_count = numbers_parse(call, "peers", peers, 1, PEERS_MAX - 1, plan.peers);
	if (loads)
		plan.load_count = numbers_parse(call, "loads", loads, 1, 1000, plan.loads);
	return modes_run(call, modes, plan);
}
