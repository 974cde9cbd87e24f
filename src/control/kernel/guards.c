/* SPDX-License-Identifier: BSD-3-Clause */
/* Sets and removes the guards while no daemon runs, or before it does. Main thread. */
#include <stdlib.h>

#include "control/kernel/netlink/ingress.h"
#include "control/kernel/netlink/tuntap.h"
#include "internal.h"

static void blackhole_note(const struct nlmsghdr *message, void *context)
{
	struct route_message route;

	if (route_parse(message, NULL, &route) && route.key.owner == OWNER_GUARD)
		prefix_set_add(context, &route.key.prefix);
}

static void network_note(const struct nlmsghdr *message, void *context)
{
	struct route_message route;

	if (route_parse(message, NULL, &route) && route.path.protocol == RTPROT_KERNEL &&
	    route.key.table == RT_TABLE_MAIN && !prefix_is_wide(&route.key.prefix))
		prefix_set_add(context, &route.key.prefix);
}

static int prefixes_list(struct netlink *netlink, uint8_t protocol, netlink_reader *reader,
			 struct prefix_set *found)
{
	int error = fib_dump(netlink, protocol, 0, reader, found);

	prefix_set_sort(found);
	return !error && found->failed ? memory_short("the guards") : error;
}

int guards_recall(struct netlink *netlink, const struct config *config, struct guard_file *file)
{
	struct prefix_set found = { 0 };
	struct tuntap_instances instances;
	int error = tuntap_find_instances(netlink, config->runtime_dir, &instances);

	guard_file_read(config->state_dir, file);
	/* Ingress drops and blackholes do not record which instance made them. */
	if (!error && !instances.others)
		error = ingress_drops_remove(netlink, config->ports, config->port_count);
	if (!error && !instances.others)
		error = prefixes_list(netlink, FIB_PROTOCOL, blackhole_note, &found);
	if (!error && !guard_set_include(&file->guards, &found))
		error = memory_short("the guards");
	for (size_t i = 0; i < file->guards.count; i++)
		if (!file->guards.items[i].settled)
			file->guards.items[i].settled = GUARD_REMOVED;
	prefix_set_clear(&found);
	return error;
}

static int claims_include(struct guard_set *guards, const struct config *config)
{
	struct prefix_set claims = { 0 };
	bool included;

	for (size_t i = 0; i < config->tunnel_count; i++) {
		const struct config_tunnel *tunnel = &config->tunnels[i];

		networks_collect(tunnel->addresses.items, tunnel->addresses.count, &claims);
		for (size_t j = 0; tunnel->table && j < tunnel->peer_count; j++)
			for (size_t k = 0; k < tunnel->peers[j].allowed_ips.count; k++)
				prefix_set_add(&claims, &tunnel->peers[j].allowed_ips.items[k]);
	}
	prefix_set_sort(&claims);
	included = guard_set_include(guards, &claims);
	for (size_t i = 0; i < claims.count && included; i++)
		guard_find(guards, &claims.items[i])->claimed = true;
	prefix_set_clear(&claims);
	return included ? 0 : memory_short("the guards");
}

/*
 * A network that was connected may come back before the daemon starts, so its guard keeps the worst
 * metric.
 */
static enum guard_kind kind_without_daemon(const struct guard *guard, bool connected)
{
	if (!prefix_is_wide(&guard->prefix) && (connected || guard->settled == GUARD_CONNECTED))
		return GUARD_CONNECTED;
	if (guard->claimed || guard->settled == GUARD_TUNNEL)
		return GUARD_TUNNEL;
	/*
	 * A dormant guard's safe route may be gone, so the guard is set with the worst metric. A
	 * safe route for the same prefix still wins.
	 */
	if (guard->settled == GUARD_DORMANT && !prefix_is_wide(&guard->prefix))
		return GUARD_CONNECTED;
	return guard->settled == GUARD_DORMANT ? GUARD_DORMANT : GUARD_REMOVED;
}

/* A guard that is there stays as the daemon left it. */
static int blackholes_add(struct netlink *netlink, struct guard_set *guards)
{
	struct prefix_set present = { 0 }, connected = { 0 };
	struct fib_batch batch = { .netlink = netlink };

	batch.error = prefixes_list(netlink, FIB_PROTOCOL, blackhole_note, &present);
	if (!batch.error)
		batch.error = prefixes_list(netlink, RTPROT_KERNEL, network_note, &connected);
	for (size_t i = 0; i < guards->count; i++) {
		struct guard *guard = &guards->items[i];
		bool is_present = prefix_set_has(&present, &guard->prefix);

		guard->kind = (uint8_t)kind_without_daemon(
			guard, prefix_set_has(&connected, &guard->prefix));
		if (is_present && guard->settled == GUARD_ROUTE && !guard->claimed)
			guard->kind = GUARD_ROUTE;
		if (guard_has_blackhole(guard) && !guard_is_wide(guard) && !is_present)
			fib_add(&batch, &(struct fib_route){
						.prefix = guard->prefix,
						.table = RT_TABLE_MAIN,
						.metric = guard_metric(
							guard->kind, guard->prefix.addr.family) });
	}
	prefix_set_clear(&present);
	prefix_set_clear(&connected);
	return fib_finish(&batch);
}

static int full_tunnel_add(struct netlink *netlink, const struct guard_file *file)
{
	struct services services = { 0 };
	const struct full_tunnel_plan plan = { .guards = &file->guards,
					       .services = &services,
					       .only_adds = true };

	if (!full_tunnel_wanted(plan.guards, AF_INET) && !full_tunnel_wanted(plan.guards, AF_INET6))
		return 0;
	services_find_listeners(&services, &(struct prefix_set){ 0 });
	port_set_add(&services.listeners, PORT_SSH); /* at boot, nothing listens yet */
	for (size_t i = 0; i < ARRAY_SIZE(services.listeners.words); i++)
		services.listeners.words[i] |= file->listeners.words[i];
	return full_tunnel_write(netlink, &(struct full_tunnel){ 0 }, &plan);
}

/* A missing interface is skipped: at boot it may appear later, and the start reports it. */
static int drops_add(struct netlink *netlink, const struct guard_file *file)
{
	int first = 0;

	for (size_t i = 0; i < PORTS_MAX; i++) {
		unsigned int ifindex = netlink_ifindex(netlink, file->interfaces[i]);
		int error = ifindex ? ingress_drop_add(netlink, file->interfaces[i], ifindex) : 0;

		first = first ? first : error;
	}
	return first;
}

int guards_set(const struct config *config, bool valid)
{
	struct guard_file file;
	struct netlink netlink;
	int errors[4] = { netlink_open(&netlink, NETLINK_ROUTE) };

	if (errors[0])
		return errors[0];
	if (!guard_file_read(config->state_dir, &file) && !valid)
		errors[0] = -ENOENT;
	if (valid) {
		errors[0] = claims_include(&file.guards, config);
		memset(file.interfaces, 0, sizeof(file.interfaces));
		for (size_t i = 0; i < config->port_count; i++)
			ingress_interface(&config->ports[i], file.interfaces[i]);
	}
	errors[1] = blackholes_add(&netlink, &file.guards);
	errors[2] = full_tunnel_add(&netlink, &file);
	errors[3] = drops_add(&netlink, &file);
	guard_set_clear(&file.guards);
	netlink_close(&netlink);
	return MIN(MIN(errors[0], errors[1]), MIN(errors[2], errors[3]));
}

int guards_find_daemon(const struct config *config, bool any_instance)
{
	struct tuntap_instances instances = { 0 };
	struct netlink netlink;
	int error = netlink_open(&netlink, NETLINK_ROUTE);

	if (!error)
		error = tuntap_find_instances(&netlink, config->runtime_dir, &instances);
	netlink_close(&netlink);
	return instances.own_running || (any_instance && instances.others_running) ? -EBUSY : error;
}

unsigned int guards_check_names(const struct config *config, machine_reporter *reporter,
				void *context)
{
	struct netlink netlink;
	unsigned int faults = 0;
	char message[160];

	if (netlink_open(&netlink, NETLINK_ROUTE))
		return 1;
	for (size_t i = 0; i < config->port_count + config->tunnel_count; i++) {
		const char *name = i < config->port_count
					   ? config->ports[i].name
					   : config->tunnels[i - config->port_count].name;

		if (!tuntap_name_is_taken(&netlink, name))
			continue;
		snprintf(message, sizeof(message),
			 "there is an interface %s already; stop what made it, such as wg-quick or "
			 "another moonlane, or choose another name",
			 name);
		reporter(context, message);
		faults++;
	}
	netlink_close(&netlink);
	return faults;
}

int guards_remove(const struct config *config)
{
	struct netlink netlink;
	int error = netlink_open(&netlink, NETLINK_ROUTE);

	if (!error)
		error = full_tunnel_remove(&netlink);
	if (!error)
		error = tuntap_remove_all(&netlink, config);
	if (!error)
		error = fib_flush(&netlink, 0);
	if (!error)
		error = ingress_drops_remove(&netlink, NULL, 0);
	netlink_close(&netlink);
	return error ? error : guard_file_erase(config->state_dir);
}
