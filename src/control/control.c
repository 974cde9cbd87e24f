/* SPDX-License-Identifier: BSD-3-Clause */
/* The control thread's loop, and the order in which its parts start and stop. Control thread. */
#include <errno.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "control/api/capture.h"
#include "control/api/report.h"
#include "control/peer/dns.h"
#include "control/reload/reload.h"
#include "moonlane/device/device.h"
#include "moonlane/host/host.h"
#include "moonlane/util/clock.h"
#include "moonlane/util/secret.h"
#include "moonlane/util/server.h"

/* No job keeps the thread for longer at a time, so that none starves the others. */
#define SLICE (2 * MILLISECOND)
#define RETIRE_INTERVAL (5 * MILLISECOND)
/* About 512 initiations, the backlog at which Linux asks for cookies. */
#define CROWDED_BYTES (512 * (sizeof(struct message) + 192))

static void routes_release(void *routes)
{
	routes_free(routes);
}

static void on_routes(void *context, struct routes *routes)
{
	struct control *control = context;

	retire(&control->retirement, control->state->routes, routes_release);
	PUBLISH(control->state->routes, routes);
	control->paths_stale = true;
}

static void on_neighbours(void *context)
{
	struct control *control = context;

	message_hint(&control->state->queues[CONTROL_TO_TX], MESSAGE_NEIGHBOUR, 0);
	control->paths_stale = true;
}

static void on_retire(void *context, void *block)
{
	retire(&((struct control *)context)->retirement, block, free);
}

static void on_interface_lost(void *context, const char *name)
{
	struct control *control = context;

	log_error("someone has deleted the interface %s: start the daemon again to get it back",
		  name);
	control->stopping = true;
	control->error = -ENODEV;
}

static void on_wakeup(struct watch *watch, uint32_t events UNUSED)
{
	wakeup_drain(&CONTAINER_OF(watch, struct control, wakeup)->state->control_wakeup);
}

static void on_signal(struct watch *watch, uint32_t events UNUSED)
{
	struct control *control = CONTAINER_OF(watch, struct control, signals);
	struct signalfd_siginfo info;

	if (read(watch->fd, &info, sizeof(info)) != sizeof(info))
		return;
	if (info.ssi_signo == SIGHUP) {
		free(reload_files(control, false, false));
		return;
	}
	log_info("stopping, on SIG%s", info.ssi_signo == SIGINT ? "INT" : "TERM");
	control->stopping = true;
}

static void message_take(struct control *control, const struct message *message, bool crowded)
{
	struct control_peer *peer;
	struct icmp_report report;

	switch (message->kind) {
	case MESSAGE_HANDSHAKE:
		handshake_receive(control, message, crowded);
		break;
	case MESSAGE_TOO_BIG:
		memcpy(&report, message->data, sizeof(report));
		path_learn_mtu(control, &report, clock_boot());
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
		message_take(control, message, queue_backlog(queue) > CROWDED_BYTES);
		queue_pop(queue);
	}
	return message;
}

static void links_follow(struct control *control, bool first)
{
	for (unsigned int id = 0; id < control->state->port_count; id++) {
		struct device_status status = device_status(control->state->ports[id].device);

		if (first || status.link_up != control->devices[id].link_up) {
			kernel_port_carrier(control->kernel, id, status.link_up);
			if (log_admit(&control->link_logs[id]))
				log_line(status.link_up ? LOG_INFO : LOG_WARNING, "%s: link is %s",
					 control->config->ports[id].name,
					 status.link_up ? "up" : "down");
		}
		control->devices[id] =
			(struct device_report){ status.link_up, status.mbps, status.rx_missed,
						status.rx_errors, status.tx_errors };
	}
}

/* Visits every peer once a tick, in slices. Returns when it wants to go on. */
static uint64_t tick_advance(struct control *control)
{
	uint64_t now = clock_boot();

	if (!control->tick_slot) {
		if (now < control->next_tick)
			return control->next_tick;
		control->next_tick = now + WG_TICK;
		control->tick_slot = 1;
		control->paths_stale |= control->paths_short;
		control->paths_short = false;
		links_follow(control, false);
		report_sample(control);
	}
	while (control->tick_slot < control->slot_limit) {
		struct peer *peer = control->state->peers[control->tick_slot++];

		if (peer)
			peer_advance(control_peer_of(peer));
		if (control->tick_slot % 8 == 0 && clock_boot() > now + SLICE)
			return now;
	}
	control->tick_slot = 0;
	return control->next_tick;
}

/* Returns when there is next something to do, unless a descriptor or the wakeup says otherwise. */
static uint64_t control_turn(struct control *control)
{
	uint64_t due, mirror_due, health_due;
	bool more;

	if (control->paths_stale)
		tunnels_refresh(control);
	control->paths_stale = false;
	more = queue_serve(control, TX_TO_CONTROL);
	more |= queue_serve(control, RX_TO_CONTROL);
	more |= queue_serve(control, RX_TO_CONTROL_FAMILIAR);
	more |= queue_serve(control, RX_TO_CONTROL_HANDSHAKES);
	due = tick_advance(control);
	bypass_follow(control);
	mirror_due = kernel_advance(control->kernel, clock_boot());
	state_file_advance(control, clock_boot());
	health_due = health_advance(control, clock_boot());
	due = MIN(due, MIN(mirror_due, health_due));
	if (retirement_advance(&control->retirement))
		due = MIN(due, clock_boot() + RETIRE_INTERVAL);
	return more || control->paths_stale ? 0 : due;
}

int control_run(struct control *control)
{
	struct state *state = control->state;

	health_ready(control);
	while (!control->stopping) {
		uint64_t due = control_turn(control), now = clock_boot();

		secret_stack_wipe(); /* the libraries leave parts of keys behind */
		if (due > now) {
			wakeup_arm(&state->control_wakeup);
			if (queue_backlog(&state->queues[TX_TO_CONTROL]) ||
			    queue_backlog(&state->queues[RX_TO_CONTROL]) ||
			    queue_backlog(&state->queues[RX_TO_CONTROL_FAMILIAR]) ||
			    queue_backlog(&state->queues[RX_TO_CONTROL_HANDSHAKES]))
				due = now;
		}
		loop_turn(control->loop, due > now ? due - now : 0);
		wakeup_disarm(&state->control_wakeup);
	}
	health_stopping();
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

static int thread_equip(struct control *control)
{
	sigset_t signals = control_signals();
	int error;

	control->claims = (struct wg_session **)calloc(SESSION_SLOTS, sizeof(void *));
	if (control->claims)
		pages_touch((void *)control->claims, SESSION_SLOTS * sizeof(void *));
	control->free_slots = calloc(PEER_SLOTS, sizeof(*control->free_slots));
	control->loop = loop_new();
	control->wakeup = (struct watch){ control->state->control_wakeup.fd, on_wakeup };
	control->signals =
		(struct watch){ signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC), on_signal };
	if (control->loop)
		control->dns = dns_open(control->loop, lookup_answered, control);
	if (!control->claims || !control->free_slots || control->signals.fd < 0 || !control->dns)
		error = errno ? -errno : -ENOMEM;
	else
		error = loop_watch(control->loop, &control->wakeup, EPOLLIN);
	if (!error)
		error = loop_watch(control->loop, &control->signals, EPOLLIN);
	if (error)
		log_error("cannot set up the control thread: %s", strerror(-error));
	return error;
}

static int ports_open(struct control *control)
{
	const struct kernel_listener listener = {
		.context = control,
		.neighbours = &control->state->neighbours,
		.bypass = &control->state->bypass,
		.routes_changed = on_routes,
		.neighbours_changed = on_neighbours,
		.retire = on_retire,
		.interface_lost = on_interface_lost,
	};
	struct state *state = control->state;
	int error = kernel_open(control->loop, &listener, control->config, &control->kernel);

	for (unsigned int id = 0; id < state->port_count && !error; id++) {
		struct port *port = &state->ports[id];

		port->tap = kernel_port_add(control->kernel, id, &control->config->ports[id],
					    device_mac(port->device));
		error = MIN(port->tap, 0);
	}
	if (error)
		return error;
	links_follow(control, true);
	error = host_open(state, &control->host);
	if (error)
		log_error("cannot start the host thread: %s", strerror(-error));
	return error ? error : kernel_sync(control->kernel);
}

int control_open(struct state *state, struct config *config, struct control **out)
{
	struct control *control = calloc(1, sizeof(*control));
	int error;

	if (!control) {
		log_error("cannot set up the control thread: out of memory");
		return -ENOMEM;
	}
	control->state = control->retirement.state = state;
	control->config = config;
	control->slot_limit = 1; /* slot 0 stands for "no peer" */
	error = thread_equip(control);
	if (!error)
		error = commands_open(control);
	if (!error)
		error = capture_open(control);
	if (!error)
		error = ports_open(control);
	if (!error)
		error = tunnels_apply(control, config->tunnels, config->tunnel_count, false);
	if (!error)
		error = exporter_open(control);
	if (!error)
		error = kernel_persist(control->kernel);
	if (error) {
		control_close(control);
		return error;
	}
	state_file_open(control);
	*out = control;
	return 0;
}

void control_close(struct control *control)
{
	if (!control)
		return;
	server_close(control->commands);
	capture_close(control);
	exporter_close(control->exporter);
	state_file_close(control);
	host_close(control->host);
	tunnels_close(control);
	if (control->kernel)
		kernel_close(control->kernel);
	retire(&control->retirement, control->state->routes, routes_release);
	control->state->routes = NULL;
	retirement_finish(&control->retirement);
	dns_close(control->dns);
	if (control->signals.fd >= 0)
		close(control->signals.fd);
	loop_free(control->loop);
	free(control->free_slots);
	free((void *)control->claims);
	free(control);
}
