/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The control thread's loop. Control thread. Its work has three ranks, and whatever takes long
 * lets the more urgent ranks go on:
 *
 *   queues_serve   handshakes. Also in the midst of a long loop, by background_yield, and of a
 *                  slow system call, by background_call.
 *   status_serve   timers, neighbours, the host's rules and questions. Also while the background
 *                  thread works.
 *   changes_serve  routes, reloads, wg(8) and hooks: one at a time.
 */
#include <errno.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "control/peer/bypass.h"
#include "control/peer/handshake.h"
#include "control/peer/probe.h"
#include "control/peer/tick.h"
#include "moonlane/util/background.h"
#include "moonlane/util/clock.h"
#include "moonlane/util/secret.h"
#include "parts.h"

/* No job keeps the thread for longer at a time, so that none starves the others. */
#define SLICE (2 * MILLISECOND)
#define UPLINK_WAIT (5 * SECOND)
#define RETIRE_INTERVAL (5 * MILLISECOND)
/* About 512 initiations, the backlog at which Linux asks for cookies. */
#define UNDER_LOAD_BYTES (512 * (sizeof(struct message) + 192))

/* In the order in which they are served. */
static const enum queue_id control_queues[] = {
	HOST_TO_CONTROL,
	TX_TO_CONTROL,
	RX_TO_CONTROL + LANE_OUT,
	RX_TO_CONTROL + LANE_IN,
	RX_TO_CONTROL_KNOWN_HANDSHAKES,
	RX_TO_CONTROL_SOCKET_HANDSHAKES,
	RX_TO_CONTROL_HANDSHAKES,
};

static uint64_t earlier(uint64_t one, uint64_t other)
{
	return MIN(one, other);
}

static void on_wakeup(struct watch *watch, uint32_t events UNUSED)
{
	wakeup_drain(&CONTAINER_OF(watch, struct control, wakeup)->state->control_wakeup);
}

static void on_log_writable(struct watch *watch UNUSED, uint32_t events UNUSED)
{
	log_flush();
}

static void on_signal(struct watch *watch, uint32_t events UNUSED)
{
	struct control *control = CONTAINER_OF(watch, struct control, signals);
	struct signalfd_siginfo info;

	if (read(watch->fd, &info, sizeof(info)) != sizeof(info))
		return;
	if (info.ssi_signo == SIGHUP) {
		reload_on_signal(&control->reload);
		return;
	}
	log_info("stopping, on SIG%s", info.ssi_signo == SIGINT ? "INT" : "TERM");
	control->stopping = true;
}

static void message_take(struct control *control, const struct message *message, bool under_load)
{
	struct control_peer *peer;
	struct icmp_report report;

	switch (message->kind) {
	case MESSAGE_HANDSHAKE:
		handshake_receive(&control->registry, message, under_load);
		break;
	case MESSAGE_TOO_BIG:
		memcpy(&report, message->data, sizeof(report));
		path_learn_mtu(&control->registry, &report, clock_boot());
		break;
	case MESSAGE_ARRIVAL:
		probe_arrival(&control->registry, message);
		break;
	case MESSAGE_PROBE:
		probe_caught(&control->registry, message);
		break;
	case MESSAGE_NEIGHBOUR:
		kernel_neighbour_use(control->kernel, message->id, &message->next_hop);
		break;
	default:
		peer = control_peer_of(state_peer(control->state, message->id));
		if (peer)
			peer_advance(peer);
	}
}

/* Returns whether more is waiting. */
static bool queue_serve(struct control *control, enum queue_id id)
{
	struct queue *queue = &control->state->queues[id];
	uint64_t end = clock_boot() + SLICE;
	const struct message *message;

	while ((message = queue_peek(queue)) && clock_boot() < end) {
		message_take(control, message, queue_backlog(queue) > UNDER_LOAD_BYTES);
		queue_pop(queue);
	}
	return message;
}

static bool queues_serve(struct control *control)
{
	bool more = false;

	for (size_t i = 0; i < ARRAY_SIZE(control_queues); i++)
		more |= queue_serve(control, control_queues[i]);
	return more;
}

/* Visits every peer once a tick, in slices. Returns when it wants to go on. */
static uint64_t tick_advance(struct control *control)
{
	uint64_t now = clock_boot();

	if (!control->tick_slot) {
		if (now < control->registry.next_tick)
			return control->registry.next_tick;
		control->registry.next_tick = now + WG_TICK;
		control->tick_slot = 1;
		control->registry.paths_stale |= control->registry.paths_failed;
		control->registry.paths_failed = false;
		devices_poll(&control->devices, control->state, control->config, control->kernel);
		loads_sample(&control->loads, control->state, control->host);
	}
	while (control->tick_slot < control->registry.slot_limit) {
		struct peer *peer = control->state->peers[control->tick_slot++];

		if (peer)
			peer_advance(control_peer_of(peer));
		if (control->tick_slot % 8 == 0 && clock_boot() > now + SLICE)
			return now;
	}
	control->tick_slot = 0;
	return control->registry.next_tick;
}

/* wg-quick starts once the network is up, and a NIC takes some seconds to get its link. */
static bool hooks_await_uplink(const struct control *control)
{
	const struct config *config = control->config;
	unsigned int hooks = 0;

	for (size_t i = 0; i < config->tunnel_count; i++)
		hooks += config->tunnels[i].hooks.counts[HOOK_PRE_UP] +
			 config->tunnels[i].hooks.counts[HOOK_POST_UP];
	CONFIG_PORTS_FOREACH (port, config)
		if (port->role & ROLE_WAN)
			return hooks && !control->devices.ports[port->id].link_up;
	return false;
}

static void hooks_advance(struct control *control)
{
	phases_advance(&control->phases, clock_boot());
	if (control->stopping || (clock_boot() < control->hooks_due && hooks_await_uplink(control)))
		return;
	if (control->hooks_due)
		phases_resume(&control->phases);
	control->hooks_due = 0;
	if (!control->ready && !phases_busy(&control->phases)) {
		control->ready = true;
		log_info("moonlane " MOONLANE_VERSION " is ready, in %s mode",
			 control->config->mode == MODE_SINGLE ? "single" : "pipeline");
		health_ready(&control->health);
	}
	if (control->ready)
		reload_advance(&control->reload);
	if (control->ready && !control->reload.run && !phases_busy(&control->phases))
		phases_retry(&control->phases);
}

/* These two return when they next have work, unless a descriptor or the wakeup says otherwise. */

static uint64_t status_serve(struct control *control)
{
	uint64_t due = firewall_advance(&control->firewall, clock_boot());

	tunnels_refresh(&control->registry);
	if (queues_serve(control))
		due = 0;
	due = earlier(due, tick_advance(control));
	due = earlier(due, probes_advance(&control->registry, clock_boot()));
	due = earlier(due, kernel_neighbours_advance(control->kernel, clock_boot()));
	state_file_advance(&control->state_file, clock_boot());
	due = earlier(due, health_advance(&control->health, clock_boot()));
	if (!log_flush())
		loop_watch(control->loop, &control->log, EPOLLOUT | EPOLLONESHOT);
	return due;
}

static void on_changes(struct watch *watch, uint32_t events UNUSED)
{
	CONTAINER_OF(watch, struct control, changes_watch)->changes_ready = true;
}

static int changes_watch(struct control *control)
{
	control->changes_ready = false;
	return loop_watch(control->loop, &control->changes_watch, EPOLLIN | EPOLLONESHOT);
}

/* Retiring belongs here, since it frees what the background thread may be sharing. */
static uint64_t changes_serve(struct control *control)
{
	uint64_t due;

	if (control->changes_ready) {
		loop_turn(control->changes, 0);
		changes_watch(control);
	}
	hooks_advance(control);
	bypass_follow(&control->registry);
	due = kernel_advance(control->kernel, clock_boot());
	commands_advance(&control->commands);
	if (retirement_advance(&control->retirement))
		due = earlier(due, clock_boot() + RETIRE_INTERVAL);
	return due;
}

static void control_wait(struct control *control, uint64_t due)
{
	struct state *state = control->state;
	uint64_t now = clock_boot();

	due = earlier(due, firewall_versions_advance(&control->firewall, now));
	if (control->registry.paths_stale || control->registry.neighbours_stale)
		due = now;
	secret_stack_wipe(); /* the libraries leave parts of keys behind */
	if (due > now) {
		wakeup_arm(&state->control_wakeup);
		for (size_t i = 0; i < ARRAY_SIZE(control_queues); i++)
			if (queue_backlog(&state->queues[control_queues[i]]))
				due = now;
	}
	loop_turn(control->loop, due > now ? due - now : 0);
	wakeup_disarm(&state->control_wakeup);
}

static void on_wait(void *context)
{
	struct control *control = context;

	control->waited = true;
	control_wait(control, status_serve(control));
}

static void on_yield(void *control)
{
	queues_serve(control);
	secret_stack_wipe(); /* the loop's own wipe may not reach this deep */
}

static uint64_t control_turn(struct control *control)
{
	uint64_t due = status_serve(control);

	control->waited = false;
	due = earlier(due, changes_serve(control));
	return control->waited || control->commands.waiting_count ? 0 : due;
}

int control_run(struct control *control)
{
	int error = background_open(&(struct foreground){ control, on_wait, on_yield,
							  &control->state->control_wakeup });

	if (error) {
		log_error("cannot start the background thread: %s", strerror(-error));
		return error;
	}
	control->hooks_due = clock_boot() + UPLINK_WAIT;
	if (hooks_await_uplink(control))
		log_info("the up hooks wait for the link of the first wan port");
	while (!control->stopping)
		control_wait(control, control_turn(control));
	health_stopping();
	reload_stop(&control->reload);
	phases_stop(&control->phases);
	while (phases_busy(&control->phases)) {
		uint64_t due = control_turn(control);

		control_wait(control, phases_busy(&control->phases) ? due : 0);
	}
	background_close();
	return control->error;
}

sigset_t control_signals(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGHUP);
	return signals;
}

int loops_open(struct control *control)
{
	sigset_t signals = control_signals();
	int error;

	control->wakeup =
		(struct watch){ .fd = control->state->control_wakeup.fd, .ready = on_wakeup };
	control->log = (struct watch){ .fd = STDERR_FILENO, .ready = on_log_writable };
	control->signals = (struct watch){ .fd = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC),
					   .ready = on_signal };
	if (control->signals.fd < 0 || !(control->loop = loop_new()) ||
	    !(control->changes = loop_new()))
		return -errno;
	control->changes_watch =
		(struct watch){ .fd = loop_fd(control->changes), .ready = on_changes };
	error = loop_watch(control->loop, &control->wakeup, EPOLLIN);
	if (!error)
		error = loop_watch(control->loop, &control->signals, EPOLLIN);
	return error ? error : changes_watch(control);
}

void loops_close(struct control *control)
{
	if (control->signals.fd >= 0)
		close(control->signals.fd);
	loop_free(control->changes);
	loop_free(control->loop);
}
