/* SPDX-License-Identifier: BSD-3-Clause */
/* The order in which the control thread's parts start and stop. Control thread. */
#include <errno.h>
#include <stdlib.h>

#include "control/peer/dns.h"
#include "control/peer/tick.h"
#include "moonlane/device/device.h"
#include "parts.h"

static void routes_release(void *routes)
{
	routes_free(routes);
}

static void on_routes(void *context, struct routes *routes, const struct prefix_table *changed)
{
	struct control *control = context;
	struct routes *old = control->state->routes;

	retire(&control->retirement, old, routes_release);
	PUBLISH(control->state->routes, routes);
	if (changed && !prefix_table_count(changed))
		return;
	if (old && control->host)
		host_routes_changed(control->host, old, changed);
	if (changed) {
		peers_reroute(&control->registry, changed);
		return;
	}
	control->registry.paths_stale = true;
	control->firewall.versions.changes |= CHANGE_PATHS;
}

static void on_neighbours(void *context)
{
	struct control *control = context;

	message_hint(&control->state->queues[CONTROL_TO_TX], MESSAGE_NEIGHBOUR, 0);
	control->registry.neighbours_stale = true;
}

static void on_neighbour_lost(void *context, unsigned int port, uint64_t mac)
{
	struct control *control = context;

	if (control->host)
		host_neighbour_lost(control->host, port, mac);
}

static void on_retire(void *context, void *block)
{
	retire(&((struct control *)context)->retirement, block, free);
}

static void on_interface_lost(void *context, const char *name)
{
	struct control *control = context;

	if (phases_take_loss(&control->phases, name))
		return;
	log_error("someone has deleted the interface %s: start the daemon again to get it back",
		  name);
	control->stopping = true;
	control->error = -ENODEV;
}

static int on_metrics_moved(void *context, const struct endpoint *where)
{
	struct control *control = context;

	exporter_close(control->exporter);
	control->exporter = NULL;
	return exporter_open(control->loop, where, &control->report, &control->exporter);
}

static int thread_set_up(struct control *control)
{
	int error = loops_open(control);

	control->wg_sockets.loop = control->phases.loop = control->changes;
	if (!error)
		control->registry.dns = dns_open(control->loop, peer_resolved, &control->registry);
	if (!error && !(control->registry.dns && registry_open(&control->registry)))
		error = errno ? -errno : -ENOMEM;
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
		.neighbour_lost = on_neighbour_lost,
		.retire = on_retire,
		.interface_lost = on_interface_lost,
	};
	struct state *state = control->state;
	int error = kernel_open(control->loop, control->changes, &listener, control->config,
				&control->kernel);

	control->health.kernel = control->registry.kernel = control->kernel;
	for (unsigned int id = 0; id < state->port_count && !error; id++) {
		struct port *port = &state->ports[id];

		port->tap = kernel_port_add(control->kernel, id, control->config->ports[id].name);
		error = port->tap < 0
				? port->tap
				: kernel_port_set(control->kernel, &control->config->ports[id], id,
						  device_mac(port->device));
		if (!error)
			error = kernel_port_prune(control->kernel, id);
		kernel_link(control->kernel, id, &port->ifindex);
	}
	if (!error)
		error = devices_open(&control->devices, state, control->config);
	if (error)
		return error;
	devices_poll(&control->devices, control->state, control->config, control->kernel);
	error = host_open(state, &control->host);
	control->report.host = control->tunnels.host = control->registry.host = control->host;
	if (error)
		log_error("cannot start the host thread: %s", strerror(-error));
	if (!error)
		error = kernel_sync(control->kernel);
	control->firewall = (struct firewall){ .state = state,
					       .config = control->config,
					       .kernel = control->kernel,
					       .host = control->host,
					       .loop = control->loop };
	return error ? error : firewall_open(&control->firewall);
}

/* The loop, the kernel and the host thread are added as each is opened. */
static void parts_connect(struct control *control, struct state *state, struct config *config)
{
	control->state = control->retirement.state = state;
	control->config = config;
	control->health =
		(struct health){ .state = state, .config = config, .devices = &control->devices };
	control->registry = (struct registry){ .state = state,
					       .config = config,
					       .firewall = &control->firewall,
					       .retirement = &control->retirement,
					       .devices = &control->devices };
	control->tunnels = (struct tunnels){
		.config = config,
		.registry = &control->registry,
		.listener = { &control->wg_sockets, wg_socket_open, wg_socket_close },
	};
	control->phases =
		(struct phases){ .tunnels = &control->tunnels, .health = &control->health };
	control->reload = (struct reload){ .config = config,
					   .tunnels = &control->tunnels,
					   .phases = &control->phases,
					   .health = &control->health,
					   .devices = &control->devices,
					   .metrics = { control, on_metrics_moved } };
	control->report = (struct report){ .registry = &control->registry,
					   .health = &control->health,
					   .loads = &control->loads,
					   .reload = &control->reload };
	control->commands = (struct commands){ .registry = &control->registry,
					       .reload = &control->reload,
					       .report = &control->report };
	control->wg_sockets.running = &control->tunnels;
}

int control_open(struct state *state, struct config *config, struct control **out)
{
	struct control *control = calloc(1, sizeof(*control));
	int error;

	if (!control) {
		log_error("cannot set up the control thread: out of memory");
		return -ENOMEM;
	}
	parts_connect(control, state, config);
	error = thread_set_up(control);
	if (!error)
		error = commands_open(&control->commands, control->loop, config->runtime_dir);
	control->reload.server = control->commands.server;
	if (!error)
		error = capture_open(control->loop, &control->retirement, config->runtime_dir,
				     &control->capture);
	if (!error)
		error = ports_open(control);
	if (!error)
		error = tunnels_apply(&control->tunnels, config->tunnels, config->tunnel_count,
				      false);
	if (!error)
		error = exporter_open(control->loop, &config->metrics, &control->report,
				      &control->exporter);
	if (!error)
		error = kernel_persist(control->kernel);
	if (error) {
		control_close(control);
		return error;
	}
	state_file_open(&control->state_file, &control->registry);
	*out = control;
	return 0;
}

void control_close(struct control *control)
{
	if (!control)
		return;
	commands_close(&control->commands);
	capture_close(control->capture);
	exporter_close(control->exporter);
	state_file_close(&control->state_file);
	host_close(control->host);
	devices_close(&control->devices, control->state);
	control->host = control->registry.host = control->firewall.host = NULL;
	tunnels_close(&control->tunnels);
	firewall_close(&control->firewall);
	if (control->kernel)
		kernel_close(control->kernel);
	retire(&control->retirement, control->state->routes, routes_release);
	control->state->routes = NULL;
	retirement_finish(&control->retirement);
	dns_close(control->registry.dns);
	loops_close(control);
	registry_close(&control->registry);
	free(control);
}
