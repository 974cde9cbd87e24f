/* SPDX-License-Identifier: BSD-3-Clause */
/* Brings the running tunnels to a configuration, as one transaction. Control thread. */
#include <errno.h>
#include <sodium.h>
#include <stdlib.h>
#include <unistd.h>

#include "host.h"
#include "members.h"
#include "moonlane/secret.h"
#include "reload.h"
#include "server.h"
#include "standby.h"
#include "udp_port.h"

/* All that one tunnel needs for its new configuration, made before anything changes. */
struct plan {
	struct control_tunnel *tunnel; /* it has no `config` yet if it is new */
	struct members members;
	struct wg_device device; /* if `rekeyed` */
	bool rekeyed;
	struct udp_port port;
};

struct control_tunnel *tunnel_named(const struct control *control, const char *name)
{
	for (size_t id = 0; id < TUNNELS_MAX; id++) {
		struct control_tunnel *tunnel = control->tunnels[id];

		if (tunnel && tunnel->config && strcmp(tunnel->config->name, name) == 0)
			return tunnel;
	}
	return NULL;
}

static void tunnel_free(struct control_tunnel *tunnel)
{
	server_close(tunnel->wg_socket);
	udp_port_release(tunnel);
	members_remove_all(tunnel);
	tunnel->control->tunnels[tunnel->id] = NULL;
	wg_device_wipe(&tunnel->device);
	free(tunnel);
}

static void tunnel_remove(struct control_tunnel *tunnel)
{
	struct control *control = tunnel->control;
	unsigned int id = tunnel->id;

	tunnel_free(tunnel);
	host_tunnel_remove(control->host, id);
	kernel_tunnel_remove(control->kernel, id);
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
	tunnel = secret_alloc(sizeof(*tunnel));
	tun = tunnel ? kernel_tunnel_add(control->kernel, id, name) : -ENOMEM;
	if (tun < 0) {
		free(tunnel);
		return tun;
	}
	*tunnel = (struct control_tunnel){ .control = control, .id = id, .socket = -1 };
	*out = control->tunnels[id] = tunnel;
	return host_tunnel_add(control->host, id, tun);
}

static int interface_set(const struct control_tunnel *tunnel, const struct config_tunnel *config)
{
	size_t count = config->table ? config_prefix_count(config) : 0;
	struct prefix_list routed = { calloc(count + 1, sizeof(struct prefix)), 0 };
	int error;

	if (!routed.items) {
		log_error("%s: out of memory for %zu routes", config->name, count);
		return -ENOMEM;
	}
	for (size_t i = 0; routed.count < count; i++)
		for (size_t k = 0; k < config->peers[i].allowed_ips.count; k++)
			routed.items[routed.count++] = config->peers[i].allowed_ips.items[k];
	error = kernel_tunnel_set(tunnel->control->kernel, tunnel->id, config->mtu,
				  &config->addresses, &routed);
	free(routed.items);
	return error;
}

static bool interface_differs(const struct plan *plan)
{
	const struct config_tunnel *old = plan->tunnel->config, *new = plan->members.config;

	return !old || old->mtu != new->mtu || old->table != new->table ||
	       !prefixes_equal(&old->addresses, &new->addresses) ||
	       (new->table && plan->members.allowed);
}

/*
 * The kernel can refuse, so it goes before the commit. The fast path sees none of this until the
 * next sync, and the guards of routes that are taken away stay until then too.
 */
static int interfaces_set(struct plan *plans, size_t count, bool *touched)
{
	size_t tried = 0;
	int error = 0;

	for (; tried < count && !error; tried++) {
		if (!interface_differs(&plans[tried]))
			continue;
		*touched = true;
		error = interface_set(plans[tried].tunnel, plans[tried].members.config);
	}
	while (error && tried-- > 0)
		if (plans[tried].tunnel->config && interface_differs(&plans[tried]))
			interface_set(plans[tried].tunnel, plans[tried].tunnel->config);
	return error;
}

static int plan_prepare(struct control *control, struct plan *plan,
			const struct config_tunnel *config)
{
	int error = 0;

	plan->port.socket = -1;
	plan->tunnel = tunnel_named(control, config->name);
	if (!plan->tunnel)
		error = tunnel_add(control, config->name, &plan->tunnel);
	if (!error)
		error = udp_port_prepare(&plan->port, plan->tunnel, config);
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

static void plan_commit(struct plan *plan)
{
	struct control_tunnel *tunnel = plan->tunnel;
	struct queue *to_rx = &tunnel->control->state->queues[CONTROL_TO_RX];
	bool fresh = !tunnel->config, moved;

	tunnel->config = plan->members.config;
	if (fresh)
		tunnel->listening = tunnel_may_listen(tunnel);
	if (plan->rekeyed)
		tunnel->device = plan->device;
	moved = udp_port_commit(&plan->port, tunnel);
	members_commit(&plan->members, tunnel, plan->rekeyed);
	/* A peer that only sends would never learn the new port otherwise. */
	for (struct control_peer **peer = tunnel->peers; moved && *peer; peer++)
		if ((*peer)->shared.session)
			message_hint(to_rx, MESSAGE_KEEPALIVE, (*peer)->shared.id);
	wg_socket_open(tunnel);
}

static void plan_discard(struct plan *plan)
{
	members_discard(&plan->members);
	if (plan->port.socket >= 0)
		close(plan->port.socket);
	if (plan->tunnel && !plan->tunnel->config)
		tunnel_remove(plan->tunnel);
	sodium_memzero(plan, sizeof(*plan));
}

/* Returns whether there were any. */
static bool others_remove(struct control *control, const struct plan *plans, size_t count)
{
	bool kept[TUNNELS_MAX] = { false }, any = false;

	for (size_t i = 0; i < count; i++)
		kept[plans[i].tunnel->id] = true;
	for (size_t id = 0; id < TUNNELS_MAX; id++) {
		if (!control->tunnels[id] || kept[id])
			continue;
		tunnel_remove(control->tunnels[id]);
		any = true;
	}
	return any;
}

static int transaction_run(struct control *control, const struct config_tunnel *tunnels,
			   size_t count, bool exclusive, bool *applied)
{
	struct plan *plans = secret_alloc((count + 1) * sizeof(*plans));
	int error = plans ? 0 : -ENOMEM;
	bool touched = false; /* the kernel */
	size_t prepared = 0;

	for (; prepared < count && !error; prepared++)
		error = plan_prepare(control, &plans[prepared], &tunnels[prepared]);
	if (!error)
		error = interfaces_set(plans, count, &touched);
	*applied = !error;
	for (size_t i = 0; i < count && !error; i++)
		plan_commit(&plans[i]);
	/* A prefix that passes from one tunnel to another stays guarded: the old goes last. */
	if (!error && exclusive)
		touched |= others_remove(control, plans, count);
	for (size_t i = 0; i < prepared; i++)
		plan_discard(&plans[i]);
	free(plans);
	if (error)
		return error;
	tunnels_inherit_timestamp(control);
	control->paths_stale = true; /* a ListenAddress may have changed, or a peer be due a call */
	return touched ? kernel_sync(control->kernel) : 0;
}

int tunnels_apply(struct control *control, const struct config_tunnel *tunnels, size_t count,
		  bool *applied)
{
	return transaction_run(control, tunnels, count, true, applied);
}

int tunnel_apply(struct control *control, const struct config_tunnel *config, bool *applied)
{
	return transaction_run(control, config, 1, false, applied);
}

void tunnels_inherit_timestamp(struct control *control)
{
	for (unsigned int slot = 1; slot < control->slot_limit; slot++) {
		struct peer *peer = control->state->peers[slot];

		if (peer && !peer->wg.last_timestamp)
			peer->wg.last_timestamp = control->departed_timestamp;
	}
}

static void tunnel_refresh(struct control_tunnel *tunnel)
{
	bool changed = tunnel->listening != tunnel_may_listen(tunnel);

	tunnel->listening ^= changed;
	if (changed)
		log_info(tunnel->listening ? "%s: active, since the host has %s"
					   : "%s: standing by, since the host lacks %s",
			 tunnel->config->name, addr_text(&tunnel->config->listen_address).text);
	if (changed)
		standby_announce(tunnel);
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
	for (size_t id = 0; id < TUNNELS_MAX; id++)
		if (control->tunnels[id])
			tunnel_free(control->tunnels[id]);
}
