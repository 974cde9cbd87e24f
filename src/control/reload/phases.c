/* SPDX-License-Identifier: BSD-3-Clause */
/* Takes the tunnels up and down in step with their hooks. Control thread. */
#include "phases.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "control/peer/peer.h"
#include "hook_edits.h"
#include "moonlane/hooks/record.h"

#define RETRIES_MAX 5 /* the hooks themselves may be what brings the uplink */

static struct timespec file_time(const struct control_tunnel *tunnel)
{
	struct stat status = { 0 };

	stat(tunnel->config->place.file, &status);
	return status.st_mtim;
}

static struct job *job_find(const struct phases *phases, const char *name, bool up)
{
	struct job *job;

	LIST_FOREACH (job, &phases->jobs, link)
		if (job->request.up == up && strcmp(job->request.tunnel, name) == 0)
			return job;
	return NULL;
}

static void tunnel_fail(struct phases *phases, struct control_tunnel *tunnel)
{
	phases->faulted = true;
	tunnel->retries = false;
	if (tunnel_apply(phases->tunnels, tunnel->config, PHASE_FAILED) != 0)
		tunnel_phase_set(tunnel, PHASE_FAILED);
	log_error("%s: the tunnel is down behind its guards; mend the fault, and run `moonlane "
		  "reload`",
		  tunnel->config->name);
}

static void job_add(struct phases *phases, const char *name, bool up)
{
	struct registry *registry = phases->tunnels->registry;
	struct control_tunnel *tunnel = tunnel_named(registry, name);
	struct job *job;

	if (job_find(phases, name, up))
		return;
	if (tunnel) {
		tunnel->uplinks = kernel_uplinks(registry->kernel);
		tunnel->file_time = file_time(tunnel);
	}
	job = malloc(sizeof(*job));
	if (!job) {
		log_error("%s: out of memory for its hooks", name);
		phases->faulted = true;
		if (tunnel)
			tunnel_fail(phases, tunnel);
		return;
	}
	*job = (struct job){ .loop = phases->loop,
			     .config = registry->config,
			     .request.up = up,
			     .copy = &phases->copy };
	snprintf(job->request.tunnel, sizeof(job->request.tunnel), "%s", name);
	LIST_INSERT_HEAD(&phases->jobs, job, link);
	job_open(job);
}

static const struct config_tunnel *config_named(const struct config *config, const char *name)
{
	for (size_t i = 0; i < config->tunnel_count; i++)
		if (strcmp(config->tunnels[i].name, name) == 0)
			return &config->tunnels[i];
	return NULL;
}

void phases_pause(struct phases *phases, const struct config *next)
{
	const struct registry *registry = phases->tunnels->registry;

	phases->pausing = true;
	for (size_t id = 0; id < TUNNELS_MAX; id++) {
		struct control_tunnel *tunnel = registry->tunnels[id];
		const struct config_tunnel *config;

		if (!tunnel || tunnel->phase != PHASE_UP ||
		    !tunnel->config->hooks.counts[HOOK_PRE_DOWN])
			continue;
		config = config_named(next, tunnel->config->name);
		if (config && !tunnel_needs_hooks(registry, config))
			continue;
		tunnel_phase_set(tunnel, PHASE_STOPPING);
		job_add(phases, tunnel->config->name, config != NULL);
	}
}

bool phases_paused(const struct phases *phases)
{
	const struct job *job;

	LIST_FOREACH (job, &phases->jobs, link)
		if (!job->waiting)
			return false;
	return true;
}

static void record_visit(void *context, const char *name)
{
	struct phases *phases = context;

	if (!tunnel_named(phases->tunnels->registry, name))
		job_add(phases, name, false);
}

void phases_resume(struct phases *phases)
{
	const struct registry *registry = phases->tunnels->registry;

	phases->pausing = false;
	records_list(registry->config, record_visit, phases);
	for (size_t id = 0; id < TUNNELS_MAX; id++) {
		struct control_tunnel *tunnel = registry->tunnels[id];

		if (!tunnel || tunnel->phase != PHASE_HELD)
			continue;
		tunnel->retry_count = 0;
		job_add(phases, tunnel->config->name, true);
	}
}

/* The helper reads the hooks from the file, and a draft of it must wait for a reload. */
static void tunnel_retry(struct phases *phases, struct control_tunnel *tunnel)
{
	struct timespec now = file_time(tunnel);

	tunnel->retries = tunnel->retry_count++ < RETRIES_MAX &&
			  memcmp(&now, &tunnel->file_time, sizeof(now)) == 0;
	if (!tunnel->retries)
		log_info("%s: its hooks are not tried again before a reload", tunnel->config->name);
	if (!tunnel->retries || tunnel_apply(phases->tunnels, tunnel->config, PHASE_HELD) != 0)
		return;
	log_info("%s: trying its hooks again, as the host has another default route",
		 tunnel->config->name);
	hook_edits_free(&tunnel->edits);
	job_add(phases, tunnel->config->name, true);
}

void phases_retry(struct phases *phases)
{
	const struct registry *registry = phases->tunnels->registry;
	unsigned int uplinks = kernel_uplinks(registry->kernel);

	for (size_t id = 0; id < TUNNELS_MAX; id++) {
		struct control_tunnel *tunnel = registry->tunnels[id];
		bool gained;

		if (!tunnel || tunnel->phase != PHASE_FAILED || !tunnel->retries)
			continue;
		gained = uplinks > tunnel->uplinks;
		tunnel->uplinks = uplinks;
		if (gained)
			tunnel_retry(phases, tunnel);
	}
}

void phases_abort(struct phases *phases)
{
	struct job *job;

	phases->pausing = false;
	LIST_FOREACH (job, &phases->jobs, link) {
		struct control_tunnel *tunnel =
			tunnel_named(phases->tunnels->registry, job->request.tunnel);

		job_cancel(job);
		tunnel_fail(phases, tunnel);
	}
}

void phases_stop(struct phases *phases)
{
	const struct tunnel_listener *listener = &phases->tunnels->listener;
	const struct registry *registry = phases->tunnels->registry;

	phases->pausing = false;
	for (size_t id = 0; id < TUNNELS_MAX; id++) {
		struct control_tunnel *tunnel = registry->tunnels[id];
		struct job *rising = tunnel ? job_find(phases, tunnel->config->name, true) : NULL;

		if (!tunnel ||
		    !(rising || tunnel->config->save || config_has_hooks(tunnel->config) ||
		      record_exists(registry->config, tunnel->config->name)))
			continue;
		if (rising)
			job_cancel(rising);
		/* Without the socket, the helper does not save a tunnel that is half set up. */
		if (tunnel->phase != PHASE_UP)
			listener->close(listener->context, tunnel);
		tunnel_phase_set(tunnel, tunnel->phase == PHASE_UP ? PHASE_STOPPING : PHASE_FAILED);
		job_add(phases, tunnel->config->name, false);
	}
}

/* Does what the helper waits for. The tunnel is NULL if it has been removed. */
static int wish_grant(struct phases *phases, const struct job *job, struct control_tunnel *tunnel)
{
	if (!tunnel)
		return 0;
	if (job->wish == REPLY_CONFIGURE)
		return tunnel_apply(phases->tunnels, tunnel->config, PHASE_STARTING);
	tunnel_phase_set(tunnel, PHASE_HELD);
	return job->wish == REPLY_RESET ? tunnel_reset(phases->tunnels, tunnel) : 0;
}

/* The routes and rules that the hooks have made govern the first packet. */
static void tunnel_finish(struct phases *phases, struct control_tunnel *tunnel)
{
	if (kernel_tunnel_settle(tunnel->registry->kernel, tunnel->id) != 0) {
		tunnel_fail(phases, tunnel);
		return;
	}
	firewall_refresh(tunnel->registry->firewall);
	tunnel_phase_set(tunnel, PHASE_UP);
	if (!config_has_key(tunnel->config))
		log_warning("%s: no hook has set a private key, so the tunnel carries nothing; set "
			    "one with `wg set`, or give PrivateKey",
			    tunnel->config->name);
}

static void job_serve(struct phases *phases, struct job *job)
{
	struct control_tunnel *tunnel =
		tunnel_named(phases->tunnels->registry, job->request.tunnel);
	bool rising = tunnel && job->request.up && !job->cancelled;

	if (!job->ended) {
		if (wish_grant(phases, job, tunnel) == 0 || !rising) {
			job_continue(job);
			return;
		}
		job_cancel(job);
		tunnel_fail(phases, tunnel);
		return;
	}
	if (rising && job->done && tunnel->phase == PHASE_STARTING)
		tunnel_finish(phases, tunnel);
	else if (rising)
		tunnel_fail(phases, tunnel);
	if (rising)
		tunnel->retries = tunnel->phase == PHASE_FAILED;
	phases->faulted |= job->faulted;
	LIST_REMOVE(job, link);
	job_close(job);
	free(job);
}

bool phases_take_loss(struct phases *phases, const char *name)
{
	struct control_tunnel *tunnel = tunnel_named(phases->tunnels->registry, name);

	if (!tunnel || tunnel->lost ||
	    !(job_find(phases, name, true) || job_find(phases, name, false)))
		return false;
	tunnel->lost = true;
	return true;
}

/* Only PostUp's work goes with the interface. Other hooks delete it to tidy up. */
static void loss_mend(struct phases *phases, struct job *job)
{
	struct control_tunnel *tunnel =
		tunnel_named(phases->tunnels->registry, job->request.tunnel);
	bool starting;

	if (!tunnel || !tunnel->lost)
		return;
	starting = tunnel->phase == PHASE_STARTING;
	log_copy_to(phases->copy);
	if (starting)
		log_error("%s: PostUp has deleted the interface, or moved it to another namespace",
			  tunnel->config->name);
	if (tunnel_reset(phases->tunnels, tunnel) != 0 || starting) {
		job_cancel(job);
		tunnel_fail(phases, tunnel);
	}
	log_copy_to(NULL);
	tunnel->lost = false;
}

static void problem_find(const struct registry *registry, char *problem, size_t room)
{
	problem[0] = '\0';
	for (size_t id = TUNNELS_MAX; id-- > 0;) {
		const struct control_tunnel *tunnel = registry->tunnels[id];

		if (tunnel && tunnel_hindrance(tunnel))
			snprintf(problem, room, "%s is down, as %s", tunnel->config->name,
				 tunnel_hindrance(tunnel));
	}
}

void phases_advance(struct phases *phases, uint64_t now)
{
	struct health *health = phases->health;
	struct job *job, *next;

	/* If a hook has deleted its interface, that must be known while its job still exists. */
	if (!LIST_EMPTY(&phases->jobs))
		kernel_links_follow(phases->tunnels->registry->kernel);
	for (job = LIST_FIRST(&phases->jobs); job; job = next) {
		next = LIST_NEXT(job, link);
		loss_mend(phases, job);
		job_advance(job, now);
		if (!job->ended && (!job->waiting || phases->pausing))
			continue;
		log_copy_to(phases->copy);
		job_serve(phases, job);
		log_copy_to(NULL);
	}
	health->hooks_running = phases_busy(phases);
	problem_find(phases->tunnels->registry, health->tunnel_problem,
		     sizeof(health->tunnel_problem));
}
