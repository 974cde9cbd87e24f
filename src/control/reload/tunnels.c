/* SPDX-License-Identifier: BSD-3-Clause */
/* Brings the running tunnels to a configuration, as one transaction. Control thread. */
#include "tunnels.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <sodium.h>
#include <stdlib.h>
#include <unistd.h>

#include "control/peer/bypass.h"
#include "control/peer/owner.h"
#include "control/peer/standby.h"
#include "hook_edits.h"
#include "moonlane/hooks/record.h"
#include "moonlane/util/secret.h"
#include "peer_set.h"
#include "udp_port.h"

/* All that one tunnel needs for its new configuration, made before anything changes. */
struct plan {
	struct control_tunnel *tunnel; /* it has no `config` yet if it is new */
	struct peer_set set;
	struct wg_device device; /* if `rekeyed` */
	bool rekeyed;
	enum tunnel_phase phase;
	bool renewed; /* its hooks are to run anew */
	struct udp_port port;
};

static void tunnel_free(struct tunnels *tunnels, struct control_tunnel *tunnel)
{
	tunnel->registry->tunnels[tunnel->id] = NULL;
	tunnels->listener.close(tunnels->listener.context, tunnel);
	udp_port_release(tunnel);
	hook_edits_free(&tunnel->edits);
	peer_set_remove_all(tunnel);
	wg_device_wipe(&tunnel->device);
	free(tunnel);
}

static void interface_remove(struct tunnels *tunnels, unsigned int id)
{
	host_tunnel_remove(tunnels->host, id);
	kernel_tunnel_remove(tunnels->registry->kernel, id);
}

static int tunnel_add(struct tunnels *tunnels, const char *name, struct control_tunnel **out)
{
	struct registry *registry = tunnels->registry;
	struct control_tunnel *tunnel;
	unsigned int id = 0, ifindex;
	int tun;

	/* Those that this transaction adds have their links, but are not yet in the registry. */
	while (id < TUNNELS_MAX &&
	       (registry->tunnels[id] || kernel_link(registry->kernel, PORTS_MAX + id, &ifindex)))
		id++;
	if (id == TUNNELS_MAX) {
		log_error("%s: old and new tunnels together are more than %d: remove some first",
			  name, TUNNELS_MAX);
		return -ENOSPC;
	}
	tunnel = secret_alloc(sizeof(*tunnel));
	if (!tunnel)
		log_error("%s: out of memory", name);
	tun = tunnel ? kernel_tunnel_add(registry->kernel, id, name) : -ENOMEM;
	if (tun < 0) {
		free(tunnel);
		return tun;
	}
	*tunnel = (struct control_tunnel){ .registry = registry, .id = id, .socket = -1 };
	*out = tunnel;
	return host_tunnel_add(tunnels->host, id, tun);
}

static int interface_set(const struct control_tunnel *tunnel, const struct config_tunnel *config,
			 enum tunnel_phase phase)
{
	static const enum kernel_hold holds[] = {
		[PHASE_HELD] = HOLD_BARE, [PHASE_STARTING] = HOLD_LENT, [PHASE_FAILED] = HOLD_BARE
	};
	const struct kernel_routing routing = {
		.table = config->table_id == RT_TABLE_MAIN ? 0 : config->table_id,
		.plain = !config_has_full_tunnel_rules(config),
		.table_main = config->table_id == RT_TABLE_MAIN,
		.has_post_up = config->hooks.counts[HOOK_POST_UP],
		.post_up_edits = { config->hooks.route_editors, config->hooks.ipv6_editors },
		.full_table = config_full_tunnel_table(config),
		.fwmark = config->fwmark,
		.hold = holds[phase],
	};
	struct prefix_list routed;
	int error;

	if (!config_routed_list(config, &routed)) {
		log_error("%s: out of memory for %zu routes", config->name,
			  config_prefix_count(config));
		return -ENOMEM;
	}
	error = kernel_tunnel_set(tunnel->registry->kernel, tunnel->id, config->mtu,
				  &config->addresses, &routed, routing);
	free(routed.items);
	return error;
}

static bool interface_differs(const struct plan *plan)
{
	const struct config_tunnel *old = plan->tunnel->config, *new = plan->set.config;

	return !old || plan->renewed || plan->phase != plan->tunnel->phase ||
	       !prefixes_equal(&old->unrouted, &new->unrouted) ||
	       !prefixes_equal(&old->still_routed, &new->still_routed) || old->mtu != new->mtu ||
	       old->table != new->table || old->table_id != new->table_id ||
	       old->fwmark != new->fwmark || old->file_fwmark != new->file_fwmark ||
	       config_has_full_tunnel_rules(old) != config_has_full_tunnel_rules(new) ||
	       !prefixes_equal(&old->addresses, &new->addresses) ||
	       (new->table && plan->set.allowed);
}

/* A tunnel that waits for its key is silent, so any key will do meanwhile. */
static int device_key(struct wg_device *device, const struct config_tunnel *config)
{
	uint8_t any[WG_KEY_LEN];

	randombytes_buf(any, sizeof(any));
	return wg_device_init(device, &control_owner,
			      config_has_key(config) ? config->private_key : any);
}

static int plan_prepare(struct tunnels *tunnels, struct plan *plan,
			const struct config_tunnel *config)
{
	int error = 0;

	plan->port.socket = -1;
	plan->tunnel = tunnel_named(tunnels->registry, config->name);
	if (!plan->tunnel)
		error = tunnel_add(tunnels, config->name, &plan->tunnel);
	if (!error)
		error = udp_port_prepare(&plan->port, plan->tunnel, config);
	if (!error)
		error = tunnels->listener.prepare(tunnels->listener.context, plan->tunnel,
						  config->name);
	if (error)
		return error;
	plan->rekeyed =
		!plan->tunnel->config || sodium_memcmp(plan->tunnel->config->private_key,
						       config->private_key, WG_KEY_LEN) != 0;
	if (plan->rekeyed && device_key(&plan->device, config) != 0) {
		log_error("%s: the PrivateKey cannot be used: make one with `moonlane genkey`",
			  config->name);
		return -EINVAL;
	}
	error = peer_set_prepare(&plan->set, plan->tunnel, config, plan->tunnel->peers);
	if (error)
		log_error("%s: out of memory for %zu peers", config->name, config->peer_count);
	return error;
}

bool tunnel_needs_hooks(const struct registry *registry, const struct config_tunnel *config)
{
	const struct control_tunnel *tunnel = tunnel_named(registry, config->name);

	if (!tunnel)
		return config_has_hooks(config) || record_exists(registry->config, config->name);
	return tunnel->phase != PHASE_UP ||
	       memcmp(&tunnel->config->hooks, &config->hooks, sizeof(config->hooks)) != 0;
}

void tunnel_phase_set(struct control_tunnel *tunnel, enum tunnel_phase phase)
{
	tunnel->phase = phase;
	if (tunnel->registry->state->tunnels[tunnel->id].gated != (phase != PHASE_UP)) {
		WRITE_ONCE(tunnel->registry->state->tunnels[tunnel->id].gated, phase != PHASE_UP);
		firewall_note_change(tunnel->registry->firewall, CHANGE_VERDICTS);
	}
	tunnel->registry->paths_stale = true; /* which ends the sessions of a silent one */
}

static void plan_commit(struct plan *plan)
{
	struct control_tunnel *tunnel = plan->tunnel;
	struct queue *to_rx = &tunnel->registry->state->queues[CONTROL_TO_RX];
	bool fresh = !tunnel->config, moved;

	tunnel->peer_room = 0;
	tunnel->config = plan->set.config;
	tunnel->registry->tunnels[tunnel->id] = tunnel;
	tunnel_phase_set(tunnel, plan->phase);
	if (plan->renewed)
		hook_edits_free(&tunnel->edits);
	if (fresh)
		tunnel->listening = tunnel_may_listen(tunnel);
	if (plan->rekeyed)
		tunnel->device = plan->device;
	moved = udp_port_commit(&plan->port, tunnel);
	peer_set_commit(&plan->set, plan->rekeyed);
	/* A peer that only sends would never learn the new port otherwise. */
	for (struct control_peer **peer = tunnel->peers; moved && *peer; peer++)
		if ((*peer)->shared.session)
			message_hint(to_rx, MESSAGE_KEEPALIVE, (*peer)->shared.id);
}

static void plan_discard(struct tunnels *tunnels, struct plan *plan)
{
	peer_set_discard(&plan->set);
	if (plan->port.socket >= 0)
		close(plan->port.socket);
	if (plan->tunnel && !plan->tunnel->config) {
		unsigned int id = plan->tunnel->id;

		tunnel_free(tunnels, plan->tunnel);
		interface_remove(tunnels, id);
	}
	sodium_memzero(plan, sizeof(*plan));
}

struct transaction {
	struct registry *registry;
	struct plan *plans;
	size_t count;
	bool exclusive; /* tunnels without a plan go */
	bool release;
	enum tunnel_phase phase; /* of its one tunnel, unless it is exclusive */
	bool removed[TUNNELS_MAX];
	bool touches_kernel;
};

/* Background thread. */
static int interfaces_set(void *argument)
{
	struct transaction *transaction = argument;
	struct registry *registry = transaction->registry;
	int error = 0;

	for (size_t id = 0; id < TUNNELS_MAX; id++)
		transaction->removed[id] = transaction->exclusive && registry->tunnels[id];
	for (size_t i = 0; i < transaction->count && !error; i++) {
		const struct plan *plan = &transaction->plans[i];

		transaction->removed[plan->tunnel->id] = false;
		if (!interface_differs(plan))
			continue;
		transaction->touches_kernel = true;
		error = interface_set(plan->tunnel, plan->set.config, plan->phase);
	}
	for (unsigned int id = 0; id < TUNNELS_MAX && !error; id++) {
		if (!transaction->removed[id])
			continue;
		transaction->touches_kernel = true;
		if (config_has_hooks(registry->tunnels[id]->config))
			error = kernel_tunnel_guard_routes(registry->kernel, id);
		kernel_tunnel_retire(registry->kernel, id);
	}
	return error;
}

/* The kernel can refuse, so it goes before the commit. The fast path sees none of this yet. */
static int kernel_stage(struct registry *registry, struct transaction *transaction)
{
	int error = kernel_work(registry->kernel, interfaces_set, transaction);

	if (!error && transaction->touches_kernel)
		error = kernel_prepare(registry->kernel, transaction->release);
	if (error)
		kernel_abort(registry->kernel);
	return error;
}

/* A prefix that passes from one tunnel to another finds its peer there, so the old goes last. */
static void transaction_commit(struct tunnels *tunnels, const struct transaction *transaction)
{
	struct registry *registry = tunnels->registry;

	if (transaction->touches_kernel)
		firewall_refresh(registry->firewall);
	for (size_t i = 0; i < transaction->count; i++)
		plan_commit(&transaction->plans[i]);
	if (transaction->touches_kernel)
		kernel_commit(registry->kernel);
	for (size_t id = 0; id < TUNNELS_MAX; id++)
		if (transaction->removed[id])
			tunnel_free(tunnels, registry->tunnels[id]);
	tunnels_inherit_timestamp(registry);
	bypass_find_peers(registry);
	/* A ListenAddress may have changed, or a new peer may need its first handshake. */
	registry->paths_stale = true;
	firewall_note_change(registry->firewall, CHANGE_PATHS);
	/* Last, since other work goes on while the kernel takes its time. */
	for (unsigned int id = 0; id < TUNNELS_MAX; id++)
		if (transaction->removed[id])
			interface_remove(tunnels, id);
}

static void phase_choose(const struct registry *registry, const struct transaction *transaction,
			 struct plan *plan, const struct config_tunnel *config)
{
	plan->renewed = transaction->exclusive && tunnel_needs_hooks(registry, config);
	if (transaction->exclusive)
		plan->phase = plan->renewed ? PHASE_HELD : PHASE_UP;
	else
		plan->phase = transaction->phase;
}

static int transaction_run(struct tunnels *tunnels, const struct config_tunnel *configs,
			   struct transaction *transaction)
{
	struct plan *plans = secret_alloc((transaction->count + 1) * sizeof(*plans));
	size_t prepared = 0;
	int error = 0;

	if (!plans) {
		log_error("out of memory for %zu tunnels", transaction->count);
		return -ENOMEM;
	}
	transaction->registry = tunnels->registry;
	transaction->plans = plans;
	for (; prepared < transaction->count && !error; prepared++) {
		phase_choose(tunnels->registry, transaction, &plans[prepared], &configs[prepared]);
		error = plan_prepare(tunnels, &plans[prepared], &configs[prepared]);
	}
	if (!error)
		error = kernel_stage(tunnels->registry, transaction);
	if (!error)
		transaction_commit(tunnels, transaction);
	for (size_t i = 0; i < prepared; i++)
		plan_discard(tunnels, &plans[i]);
	free(plans);
	return error;
}

int tunnels_apply(struct tunnels *tunnels, const struct config_tunnel *configs, size_t count,
		  bool release)
{
	/* Even without tunnels, the guards of earlier runs must be brought up to date. */
	struct transaction transaction = { .count = count,
					   .exclusive = true,
					   .release = release,
					   .touches_kernel = release || !count };

	return transaction_run(tunnels, configs, &transaction);
}

int tunnel_apply(struct tunnels *tunnels, const struct config_tunnel *config,
		 enum tunnel_phase phase)
{
	return transaction_run(tunnels, config,
			       &(struct transaction){ .count = 1, .phase = phase });
}

int tunnel_reset(struct tunnels *tunnels, struct control_tunnel *tunnel)
{
	int error, tun, unwatched = 0;

	host_tunnel_remove(tunnels->host, tunnel->id);
	error = kernel_tunnel_reset(tunnels->registry->kernel, tunnel->id, &tun);
	if (tun >= 0)
		unwatched = host_tunnel_add(tunnels->host, tunnel->id, tun);
	return MIN(error, unwatched);
}

void tunnels_close(struct tunnels *tunnels)
{
	struct registry *registry = tunnels->registry;

	for (size_t id = 0; id < TUNNELS_MAX; id++)
		if (registry->tunnels[id])
			tunnel_free(tunnels, registry->tunnels[id]);
}
