/* SPDX-License-Identifier: BSD-3-Clause */
/* Sets and removes the guards while no daemon runs, or before it does. Main thread. */
#include <stdlib.h>
#include <unistd.h>

#include "control/kernel/netlink/ingress.h"
#include "control/kernel/netlink/tuntap.h"
#include "internal.h"

/* Our blackholes in the kernel. */
struct blackholes {
	struct prefix_set main; /* with those of a tunnel for everything */
	struct table_set *others;
	bool firm; /* leave out those that a crash in PostUp has left yielding */
};

static void blackhole_note(const struct nlmsghdr *message, void *context)
{
	struct blackholes *found = context;
	struct route_message route;

	if (!route_parse(message, NULL, &route) || route.key.owner != OWNER_GUARD ||
	    (found->firm && route.key.metric == METRIC_YIELDING))
		return;
	if (route.key.table == RT_TABLE_MAIN || route.key.metric == METRIC_WORST)
		prefix_set_add(&found->main, &route.key.prefix);
	else if (!table_set_add(found->others, route.key.table, route.key.prefix))
		found->main.failed = true;
}

static void network_note(const struct nlmsghdr *message, void *context)
{
	struct route_message route;

	if (route_parse(message, NULL, &route) && route.path.protocol == RTPROT_KERNEL &&
	    route.key.table == RT_TABLE_MAIN && !prefix_is_wide(&route.key.prefix))
		prefix_set_add(context, &route.key.prefix);
}

static int blackholes_list(struct netlink *netlink, struct blackholes *found)
{
	int error = fib_dump(netlink, FIB_PROTOCOL, 0, blackhole_note, found);

	prefix_set_sort(&found->main);
	return !error && found->main.failed ? memory_short("the guards") : error;
}

static int networks_list(struct netlink *netlink, struct prefix_set *found)
{
	int error = fib_dump(netlink, RTPROT_KERNEL, 0, network_note, found);

	prefix_set_sort(found);
	return !error && found->failed ? memory_short("the guards") : error;
}

/* A blackhole that is not in the file counts as that of a removed prefix. */
static void unstored_settle(struct guard_set *guards)
{
	for (size_t i = 0; i < guards->count; i++)
		if (!guards->items[i].settled)
			guards->items[i].settled = GUARD_REMOVED;
}

int guards_recall(struct netlink *netlink, const struct config *config, struct guard_file *file)
{
	struct blackholes found = { .others = &file->other_tables };
	struct tuntap_instances instances;
	int error = tuntap_find_instances(netlink, config->runtime_dir, &instances);

	guard_file_read(config->state_dir, file);
	/* Ingress drops and blackholes do not record which instance made them. */
	if (!error && !instances.others)
		error = ingress_drops_remove(netlink, config->ports, config->port_count);
	if (!error && !instances.others)
		error = blackholes_list(netlink, &found);
	if (!error && !guard_set_include(&file->guards, &found.main))
		error = memory_short("the guards");
	unstored_settle(&file->guards);
	for (size_t i = 0; i < file->other_tables.count; i++)
		unstored_settle(&file->other_tables.items[i].guards);
	prefix_set_clear(&found.main);
	return error;
}

/* Empties `claims`. */
static bool claims_include(struct guard_file *file, uint32_t table, struct prefix_set *claims,
			   const struct config_tunnel *tunnel)
{
	bool plain = !config_has_full_tunnel_rules(tunnel);
	bool in_main = table == RT_TABLE_MAIN, included;

	prefix_set_sort(claims);
	included = in_main ? guard_set_include(&file->guards, claims)
			   : table_set_include(&file->other_tables, table, claims);
	for (size_t i = 0; i < claims->count && included; i++) {
		struct guard *guard =
			in_main ? guard_find(&file->guards, &claims->items[i])
				: table_guard_find(&file->other_tables, table, &claims->items[i]);

		guard->claimed = true;
		guard->plain = plain;
		guard->table_main = tunnel->table_id == RT_TABLE_MAIN;
	}
	prefix_set_clear(claims);
	return included;
}

/* Notes in `full_tables` the table that its FwMark names for a /0. */
static bool tunnel_include(struct guard_file *file, const struct config_tunnel *tunnel,
			   uint32_t full_tables[2])
{
	struct prefix_set claims = { 0 };

	networks_collect(tunnel->addresses.items, tunnel->addresses.count, &claims);
	if (!claims_include(file, RT_TABLE_MAIN, &claims, tunnel))
		return false;
	if (!tunnel->table)
		return true;
	for (size_t i = 0; i < tunnel->peer_count; i++) {
		for (size_t k = 0; k < tunnel->peers[i].allowed_ips.count; k++) {
			const struct prefix *prefix = &tunnel->peers[i].allowed_ips.items[k];

			prefix_set_add(&claims, prefix);
			if (!prefix->len && !tunnel->table_id)
				full_tables[prefix->addr.family == AF_INET6] =
					config_full_tunnel_table(tunnel);
		}
	}
	return claims_include(file, config_route_table(tunnel), &claims, tunnel);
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

static void table_blackholes_add(struct fib_batch *batch, const struct table_guards *table,
				 const struct table_set *present)
{
	for (size_t i = 0; i < table->guards.count; i++) {
		const struct guard *guard = &table->guards.items[i];

		if (!table_guard_find(present, table->table, &guard->prefix))
			fib_add(batch,
				&(struct fib_route){
					.prefix = guard->prefix,
					.table = table->table,
					.metric = guard_metric(kind_without_daemon(guard, false),
							       guard->prefix.addr.family) });
	}
}

/* After a crash the file may lack the last change, and a full tunnel's rules depend on all of it.
 */
static bool wide_guards_include(struct guard_set *guards, const struct prefix_set *present)
{
	struct prefix_set wide = { 0 };
	bool any = false, included;

	for (size_t i = 0; i < WIDE_PREFIXES; i++) {
		any |= guard_find(guards, &wide_prefixes[i]) != NULL;
		if (prefix_set_has(present, &wide_prefixes[i]))
			prefix_set_add(&wide, &wide_prefixes[i]);
	}
	prefix_set_sort(&wide);
	included = !any || guard_set_include(guards, &wide);
	prefix_set_clear(&wide);
	return included;
}

/* A guard that is there stays as the daemon left it. */
static int blackholes_add(struct netlink *netlink, struct guard_file *file)
{
	struct guard_set *guards = &file->guards;
	struct table_set others = { 0 };
	struct blackholes present = { .others = &others, .firm = true };
	struct prefix_set connected = { 0 };
	struct fib_batch batch = { .netlink = netlink };

	batch.error = blackholes_list(netlink, &present);
	if (!batch.error && !wide_guards_include(guards, &present.main))
		batch.error = memory_short("the guards");
	if (!batch.error)
		batch.error = networks_list(netlink, &connected);
	for (size_t i = 0; i < guards->count; i++) {
		struct guard *guard = &guards->items[i];
		bool is_present = prefix_set_has(&present.main, &guard->prefix);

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
	for (size_t i = 0; i < file->other_tables.count; i++)
		table_blackholes_add(&batch, &file->other_tables.items[i], &others);
	table_set_clear(&others);
	prefix_set_clear(&present.main);
	prefix_set_clear(&connected);
	return fib_finish(&batch);
}

static int full_tunnel_add(struct netlink *netlink, const struct guard_file *file,
			   const uint32_t tables[2])
{
	struct services services = { 0 };
	struct full_tunnel_plan plan = { .writing = FULL_TUNNEL_LEAVE,
					 .guards = &file->guards,
					 .tables = { tables[0], tables[1] },
					 .other_tables = &file->other_tables,
					 .exceptions.services = &services };
	int error;

	if (!full_tunnel_exists(plan.guards))
		return 0;
	services_find_listeners(&services, &(struct prefix_set){ 0 });
	port_set_add(&services.listeners, PORT_SSH); /* at boot, nothing listens yet */
	for (size_t i = 0; i < ARRAY_SIZE(services.listeners.words); i++)
		services.listeners.words[i] |= file->listeners.words[i];
	error = full_tunnel_recall_sources(netlink, &plan.exceptions.tunnel_addresses);
	if (!error)
		error = full_tunnel_write(netlink, &(struct full_tunnel){ 0 }, &plan);
	prefix_set_clear(&plan.exceptions.tunnel_addresses);
	return error;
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
	uint32_t full_tables[2] = { 0, 0 };
	struct guard_file file;
	struct netlink netlink;
	int errors[4] = { netlink_open(&netlink, NETLINK_ROUTE) };

	if (errors[0])
		return errors[0];
	if (!guard_file_read(config->state_dir, &file) && !valid)
		errors[0] = -ENOENT;
	if (valid) {
		for (size_t i = 0; i < config->tunnel_count && !errors[0]; i++)
			if (!tunnel_include(&file, &config->tunnels[i], full_tables))
				errors[0] = memory_short("the guards");
		memset(file.interfaces, 0, sizeof(file.interfaces));
		for (size_t i = 0; i < config->port_count; i++)
			ingress_interface(&config->ports[i], file.interfaces[i]);
	}
	errors[1] = blackholes_add(&netlink, &file);
	errors[2] = full_tunnel_add(&netlink, &file, full_tables);
	errors[3] = drops_add(&netlink, &file);
	guard_file_clear(&file);
	netlink_close(&netlink);
	return MIN(MIN(errors[0], errors[1]), MIN(errors[2], errors[3]));
}

static int port_make(struct netlink *netlink, const char *name, const char *instance)
{
	bool adopted;
	int fd = tuntap_open(netlink, name, true, instance, &adopted), error;

	if (fd < 0)
		return fd;
	error = tuntap_persist(fd, true);
	if (error)
		log_error("%s: cannot make the interface persistent: %s", name, strerror(-error));
	close(fd);
	return error;
}

/* A name that is taken is for the start to adopt, or to report. */
int guards_make_ports(const struct config *config)
{
	struct netlink netlink;
	int error = netlink_open(&netlink, NETLINK_ROUTE);

	for (size_t i = 0; i < config->port_count && !error; i++)
		if (!netlink_ifindex(&netlink, config->ports[i].name))
			error = port_make(&netlink, config->ports[i].name, config->runtime_dir);
	netlink_close(&netlink);
	return error;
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
