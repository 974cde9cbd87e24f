/* SPDX-License-Identifier: BSD-3-Clause */
/* Brings the running tunnels to a configuration, as one transaction. Control thread. */
#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <stdlib.h>
#include <unistd.h>

#include "host.h"
#include "members.h"

/* All that one tunnel needs for its new configuration, made before anything changes. */
struct plan {
	struct control_tunnel *tunnel; /* it has no `config` yet if it is new */
	struct members members;
	struct wg_device device; /* if `rekeyed` */
	bool rekeyed;
	int socket; /* or -1 to keep the one that it has */
	unsigned int listen_port;
};

static struct control_tunnel *tunnel_named(const struct control *control, const char *name)
{
	for (size_t id = 0; id < TUNNELS_MAX; id++) {
		struct control_tunnel *tunnel = control->tunnels[id];

		if (tunnel && tunnel->config && strcmp(tunnel->config->name, name) == 0)
			return tunnel;
	}
	return NULL;
}

static void tunnel_unlisten(struct control_tunnel *tunnel)
{
	uint16_t *listener =
		&tunnel->control->state->listeners[htons((uint16_t)tunnel->listen_port)];

	if (*listener == tunnel->id + 1)
		STAMP(*listener, 0);
	if (tunnel->socket >= 0)
		close(tunnel->socket);
}

static void tunnel_remove(struct control_tunnel *tunnel)
{
	struct control *control = tunnel->control;

	tunnel_unlisten(tunnel);
	members_remove_all(tunnel);
	host_tunnel_remove(control->host, tunnel->id);
	kernel_tunnel_remove(control->kernel, tunnel->id);
	control->tunnels[tunnel->id] = NULL;
	wg_device_wipe(&tunnel->device);
	free(tunnel);
}

static int tunnel_add(struct control *control, const char *name, struct control_tunnel **out)
{
	struct control_tunnel *tunnel;
	unsigned int id = 0;
	int tun;

	while (id < TUNNELS_MAX && control->tunnels[id])
		id++;
	if (id == TUNNELS_MAX) {
		log_error("%s: old and new tunnels together are more than %d: remove some first",
			  name, TUNNELS_MAX);
		return -ENOSPC;
	}
	tunnel = malloc(sizeof(*tunnel));
	tun = tunnel ? kernel_tunnel_add(control->kernel, id, name) : -ENOMEM;
	if (tun < 0) {
		free(tunnel);
		return tun;
	}
	*tunnel = (struct control_tunnel){ .control = control, .id = id, .socket = -1 };
	*out = control->tunnels[id] = tunnel;
	return host_tunnel_add(control->host, id, tun);
}

/* Takes the port in both families. Returns the socket or a negative errno. */
static int port_reserve(unsigned int *port)
{
	union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
	} address = { .v6 = { .sin6_family = AF_INET6, .sin6_port = htons((uint16_t)*port) } };
	socklen_t len = sizeof(address);
	int fd = socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0), none = 0, error;

	if (fd < 0 && errno == EAFNOSUPPORT) {
		address.any.sa_family = AF_INET;
		fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	}
	if (fd < 0)
		return -errno;
	setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &none, sizeof(none));
	setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &none, sizeof(none));
	if (bind(fd, &address.any, len) == 0 && getsockname(fd, &address.any, &len) == 0) {
		*port = ntohs(address.v4.sin_port);
		return fd;
	}
	error = -errno;
	close(fd);
	return error;
}

static int port_prepare(struct plan *plan, const struct config_tunnel *config)
{
	const struct control *control = plan->tunnel->control;
	unsigned int holder = control->state->listeners[htons((uint16_t)config->listen_port)];
	const struct control_tunnel *from = holder ? control->tunnels[holder - 1] : NULL;

	if (plan->tunnel->config && plan->tunnel->config->listen_port == config->listen_port)
		return 0;
	plan->listen_port = config->listen_port;
	/* A port may pass from one tunnel to another, unless that one has it by chance. */
	if (from && (from == plan->tunnel || from->config->listen_port))
		plan->socket = fcntl(from->socket, F_DUPFD_CLOEXEC, 0);
	if (plan->socket < 0)
		plan->socket = port_reserve(&plan->listen_port);
	if (plan->socket >= 0)
		return 0;
	log_error("%s: cannot take UDP port %u: %s; stop what uses it, or change ListenPort",
		  config->name, config->listen_port, strerror(-plan->socket));
	return plan->socket;
}

static int plan_prepare(struct control *control, struct plan *plan,
			const struct config_tunnel *config)
{
	int error = 0;

	plan->socket = -1;
	plan->tunnel = tunnel_named(control, config->name);
	if (!plan->tunnel)
		error = tunnel_add(control, config->name, &plan->tunnel);
	if (!error)
		error = port_prepare(plan, config);
	if (error)
		return error;
	plan->rekeyed =
		!plan->tunnel->config || sodium_memcmp(plan->tunnel->config->private_key,
						       config->private_key, WG_KEY_LEN) != 0;
	if (plan->rekeyed &&
	    wg_device_init(&plan->device, &control_owner, config->private_key) != 0) {
		log_error("%s: the PrivateKey cannot be used: make one with `moonlane genkey`",
			  config->name);
		return -EINVAL;
	}
	error = members_prepare(&plan->members, plan->tunnel, config);
	if (error)
		log_error("%s: out of memory for %zu peers", config->name, config->peer_count);
	return error;
}

static bool tunnel_may_listen(const struct control_tunnel *tunnel)
{
	const struct addr *address = &tunnel->config->listen_address;

	return !address->family ||
	       routes_lookup(tunnel->control->state->routes, address->family, address->bytes)
			       ->kind == ROUTE_LOCAL;
}

static int plan_commit(struct plan *plan)
{
	const struct config_tunnel *config = plan->members.config;
	struct control_tunnel *tunnel = plan->tunnel;
	struct control *control = tunnel->control;
	bool fresh = !tunnel->config;

	tunnel->config = config;
	if (fresh)
		tunnel->listening = tunnel_may_listen(tunnel);
	if (plan->rekeyed)
		tunnel->device = plan->device;
	if (plan->socket >= 0) {
		tunnel_unlisten(tunnel);
		tunnel->socket = plan->socket;
		tunnel->listen_port = plan->listen_port;
		plan->socket = -1;
	}
	members_commit(&plan->members, tunnel, plan->rekeyed);
	STAMP(control->state->listeners[htons((uint16_t)tunnel->listen_port)], tunnel->id + 1);
	return kernel_tunnel_set(control->kernel, tunnel->id, config->mtu, &config->addresses,
				 &plan->members.routed);
}

static void plan_discard(struct plan *plan)
{
	members_discard(&plan->members);
	if (plan->socket >= 0)
		close(plan->socket);
	if (plan->tunnel && !plan->tunnel->config)
		tunnel_remove(plan->tunnel);
	sodium_memzero(plan, sizeof(*plan));
}

/* A prefix that passes from one tunnel to another stays guarded: the old goes last. */
static int plans_commit(struct control *control, struct plan *plans, size_t count)
{
	bool kept[TUNNELS_MAX] = { false };
	int error = 0;

	for (size_t i = 0; i < count; i++) {
		int result = plan_commit(&plans[i]);

		error = error ? error : result;
		kept[plans[i].tunnel->id] = true;
	}
	for (size_t id = 0; id < TUNNELS_MAX; id++)
		if (control->tunnels[id] && !kept[id])
			tunnel_remove(control->tunnels[id]);
	return error;
}

int tunnels_apply(struct control *control, const struct config_tunnel *tunnels, size_t count,
		  bool *applied)
{
	struct plan *plans = calloc(count + 1, sizeof(*plans));
	int error = plans ? 0 : -ENOMEM;
	size_t prepared = 0;

	for (; prepared < count && !error; prepared++)
		error = plan_prepare(control, &plans[prepared], &tunnels[prepared]);
	*applied = !error;
	if (!error) {
		int synced;

		error = plans_commit(control, plans, count);
		synced = kernel_sync(control->kernel);
		error = error ? error : synced;
	}
	for (size_t i = 0; i < prepared; i++)
		plan_discard(&plans[i]);
	free(plans);
	return error;
}

static void tunnel_refresh(struct control_tunnel *tunnel)
{
	bool changed = tunnel->listening != tunnel_may_listen(tunnel);

	tunnel->listening ^= changed;
	if (changed)
		log_info(tunnel->listening ? "%s: active, since the host has %s"
					   : "%s: standing by, since the host lacks %s",
			 tunnel->config->name, addr_text(&tunnel->config->listen_address).text);
	for (struct control_peer **peer = tunnel->peers; *peer; peer++) {
		if (changed)
			peer_restart(*peer);
		path_refresh(*peer);
		if ((*peer)->call_wanted && (*peer)->shared.path)
			tunnel->control->next_tick = 0;
	}
}

void tunnels_refresh(struct control *control)
{
	for (size_t id = 0; id < TUNNELS_MAX; id++)
		if (control->tunnels[id])
			tunnel_refresh(control->tunnels[id]);
}

void tunnels_close(struct control *control)
{
	for (size_t id = 0; id < TUNNELS_MAX; id++) {
		struct control_tunnel *tunnel = control->tunnels[id];

		if (!tunnel)
			continue;
		tunnel_unlisten(tunnel);
		members_remove_all(tunnel);
		wg_device_wipe(&tunnel->device);
		free(tunnel);
	}
}
