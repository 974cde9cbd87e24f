/* SPDX-License-Identifier: BSD-3-Clause */
/* Brings the running configuration to what the files say. Control thread. */
#include "reload.h"

#include <stdlib.h>

#include "difference.h"
#include "hook_edits.h"
#include "moonlane/util/background.h"
#include "moonlane/util/json.h"
#include "output.h"
#include "ports.h"

#define BRIEF_ROOM 96

/* One reload, from the reading of the files to its answer. */
struct reload_run {
	const struct reload *reload;
	struct reload_output output;
	struct config *config; /* until it has been applied */
	/* Allocated first, so that the client learns the outcome even if memory runs out later. */
	char *brief;
	struct reload_order order;
	bool applied;
	bool refused; /* something of a port, by the kernel */
};

/* A million prefixes take a while. */
static int config_release(void *config)
{
	config_free(config);
	return 0;
}

static void firewall_set(struct reload *reload, bool bypass)
{
	struct firewall *firewall = reload->tunnels->registry->firewall;

	if (reload->config->firewall_bypass == bypass)
		return;
	reload->config->firewall_bypass = bypass;
	firewall_note_change(firewall, CHANGE_VERDICTS);
	firewall_refresh(firewall);
}

/*
 * Whatever can fail comes before the tunnels, which change wholly or not at all. A prefix that
 * passes from a tunnel to a port keeps its guard until the port has it.
 */
static void config_apply(struct reload *reload, struct reload_run *run)
{
	struct config *running = reload->config, *config = run->config;
	struct ports_plan ports;
	int error = ports_prepare(&ports, reload, config);
	bool moves = !error && !endpoint_equal(&running->metrics, &config->metrics);

	if (moves)
		error = reload->metrics.move(reload->metrics.context, &config->metrics);
	if (!error)
		error = tunnels_apply(reload->tunnels, config->tunnels, config->tunnel_count,
				      run->order.release && !ports_change(&ports));
	if (error && moves)
		reload->metrics.move(reload->metrics.context, &running->metrics);
	run->applied = !error;
	if (run->applied) {
		config_tunnels_swap(running, config);
		running->metrics = config->metrics;
		firewall_set(reload, config->firewall_bypass);
		run->refused = ports_commit(&ports, run->order.release) != 0;
		kernel_store(reload->tunnels->registry->kernel);
	}
	ports_discard(&ports);
}

static void files_apply(struct reload *reload, struct reload_run *run)
{
	struct reload_output *output = &run->output;
	struct config *config = run->config;

	log_copy_to(output->messages.file);
	if (config)
		config_apply(reload, run);
	if (!run->applied)
		log_error("the reload has failed, and changed nothing%s",
			  phases_busy(reload->phases) ? " but what PreDown has done" : "");
	else if (run->refused)
		log_error("the files are reloaded, but a port lacks what the kernel has refused");
	else if (reload->config->restart_count)
		log_error("the tunnels are reloaded, but the rest waits for a restart");
	if (!run->applied)
		phases_abort(reload->phases);
	log_copy_to(NULL);
	background_run(config_release, config);
	run->config = NULL;
	reload->failed = !run->applied;
	if (!run->applied)
		return;
	stream_log(&output->changes, LOG_INFO, "reload");
	phases_resume(reload->phases);
}

static void release_print(void *out, const char *guard)
{
	fprintf(out, "release the guard of %s\n", guard);
}

static char *answer_make(struct reload_output *output, bool applied, bool done)
{
	const char *changes = stream_text(&output->changes);

	return json_text(json_pack("{sb so ss?}", "done", done, "messages",
				   json_safe_string(stream_text(&output->messages)), "changes",
				   !applied   ? NULL
				   : *changes ? changes
					      : "no change to the tunnels\n"));
}

static bool edits_replay(const struct registry *registry, struct config *config, FILE *report)
{
	for (size_t i = 0; i < config->tunnel_count; i++) {
		struct config_tunnel *next = &config->tunnels[i];
		const struct control_tunnel *tunnel = tunnel_named(registry, next->name);

		if (tunnel && !tunnel_needs_hooks(registry, next) &&
		    !hook_edits_replay(tunnel->edits, config, next, report))
			return false;
	}
	return true;
}

/* Background thread. */
static int files_read(void *argument)
{
	struct reload_run *run = argument;
	const struct reload *reload = run->reload;
	const struct registry *registry = reload->tunnels->registry;

	run->config = config_reload(reload->config, run->output.messages.file);
	if (run->config && !edits_replay(registry, run->config, run->output.messages.file)) {
		config_free(run->config);
		run->config = NULL;
	}
	if (run->config)
		difference_of_all(run->output.changes.file, registry, run->config);
	if (run->config && run->order.release)
		kernel_list_removed(registry->kernel, release_print, run->output.changes.file);
	return 0;
}

/* Reads the files, and lists the changes. NULL if memory is short. */
static struct reload_run *run_open(struct reload *reload, struct reload_order order)
{
	struct reload_run *run = calloc(1, sizeof(*run));
	char *brief = malloc(BRIEF_ROOM);

	if (!run || !brief || !output_open(&run->output)) {
		log_error("out of memory; the configuration stays as it was");
		free(brief);
		free(run);
		return NULL;
	}
	run->brief = brief;
	run->order = order;
	run->reload = reload;
	background_run(files_read, run);
	return run;
}

/* Returns its answer. */
static char *run_close(struct reload_run *run, bool done)
{
	char *answer = answer_make(&run->output, run->applied, done);

	if (answer) {
		free(run->brief);
	} else {
		answer = run->brief;
		snprintf(answer, BRIEF_ROOM,
			 "{\"done\": %s, \"messages\": \"memory is short; see the daemon's "
			 "log\\n\"}",
			 done ? "true" : "false");
	}
	output_close(&run->output);
	if (run->config)
		background_run(config_release, run->config);
	free(run);
	return answer;
}

char *reload_files(struct reload *reload, bool dry_run, bool release)
{
	struct reload_order order = { .release = release };
	struct reload_run *run;

	if (!dry_run && reload->queued == ARRAY_SIZE(reload->queue))
		return strdup("{\"error\": \"too many reloads wait for hooks; try again\"}");
	if (!dry_run) {
		order.ticket = server_defer(reload->server);
		reload->queue[reload->queued++] = order;
		return NULL;
	}
	run = run_open(reload, order);
	if (!run)
		return NULL;
	run->applied = run->config;
	return run_close(run, run->applied);
}

/* Any reload that has yet to begin will read the files as they are now. */
void reload_on_signal(struct reload *reload)
{
	if (!reload->queued)
		reload->queue[reload->queued++] = (struct reload_order){ 0 };
}

static void run_begin(struct reload *reload)
{
	struct reload_order order = reload->queue[0];
	struct reload_run *run;

	memmove(reload->queue, reload->queue + 1, --reload->queued * sizeof(order));
	health_reloading();
	run = reload->run = run_open(reload, order);
	if (!run) {
		health_ready(reload->health);
		server_answer(reload->server, order.ticket, NULL);
		return;
	}
	stream_log(&run->output.messages, LOG_ERR, "reload");
	reload->phases->copy = run->output.messages.file;
	reload->phases->faulted = false;
	if (run->config)
		phases_pause(reload->phases, run->config);
	else
		files_apply(reload, run);
}

static void run_end(struct reload *reload, bool done)
{
	uint64_t ticket = reload->run->order.ticket;

	reload->phases->copy = NULL;
	server_answer(reload->server, ticket, run_close(reload->run, done));
	reload->run = NULL;
}

/* Returns whether it has ended. */
static bool run_advance(struct reload *reload, struct reload_run *run)
{
	if (run->config && phases_paused(reload->phases))
		files_apply(reload, run);
	if (phases_busy(reload->phases))
		return false;
	if (run->applied)
		log_info("reloaded%s",
			 run->output.changes.len ? "" : ", with no change to the tunnels");
	health_ready(reload->health);
	run_end(reload, run->applied && !run->refused && !reload->config->restart_count &&
				!reload->phases->faulted);
	return true;
}

void reload_advance(struct reload *reload)
{
	while (reload->run ? run_advance(reload, reload->run)
			   : reload->queued && !phases_busy(reload->phases))
		if (!reload->run && reload->queued)
			run_begin(reload);
}

void reload_stop(struct reload *reload)
{
	if (!reload->run)
		return;
	fputs("error: the daemon was stopped before the hooks had ended\n",
	      reload->run->output.messages.file);
	run_end(reload, false);
}
