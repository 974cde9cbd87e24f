/* SPDX-License-Identifier: BSD-3-Clause */
/* Keeps a tunnel for everything, and its two exceptions, in step with the host. Control thread. */
#include <stdlib.h>

#include "control/kernel/netlink/route_copy.h"
#include "moonlane/util/clock.h"
#include "walk.h"

#define LOOK_INTERVAL SECOND /* no event tells of a new listener */
#define RP_FILTER_LOOSE 2
#define EPHEMERAL_PORTS 32768

static void addresses_collect(const struct link *links, size_t count, struct prefix_set *addresses)
{
	for (const struct link *link = links; link < links + count; link++)
		for (size_t rank = 0; rank < RANK_LINK_LOCAL && !link->retired; rank++)
			for (size_t i = 0; i < link->usable[rank].count; i++)
				prefix_set_add(addresses,
					       &(struct prefix){
						       .addr = link->usable[rank].items[i].addr });
	prefix_set_sort(addresses);
}

/* Returns whether they have changed. */
static bool services_follow(struct kernel *kernel)
{
	struct services *services = &kernel->exceptions.services, found = *services;
	struct port_set *stored = &kernel->store.listeners;
	struct prefix_set own = { 0 };
	bool changed;

	addresses_collect(kernel->links, LINKS_MAX, &own);
	services_find_listeners(&found, &own);
	prefix_set_clear(&own);
	if (kernel->exceptions.dns[0] || kernel->exceptions.dns[1])
		services_find_name_servers(&found);
	for (size_t i = 0; i < EPHEMERAL_PORTS / 64; i++) {
		kernel->store.stale |= (found.listeners.words[i] & ~stored->words[i]) != 0;
		stored->words[i] |= found.listeners.words[i];
	}
	changed = memcmp(services, &found, sizeof(found)) != 0;
	*services = found;
	return changed;
}

static void bypass_publish(struct kernel *kernel, bool only_adds)
{
	const struct exceptions *exceptions = &kernel->exceptions;
	struct bypass *bypass = kernel->listener.bypass;

	for (size_t i = 0; i < ARRAY_SIZE(bypass->dns); i++)
		WRITE_ONCE(bypass->dns[i], exceptions->dns[i] || (only_adds && bypass->dns[i]));
	for (size_t i = 0; i < ARRAY_SIZE(bypass->listeners.words); i++)
		WRITE_ONCE(bypass->listeners.words[i],
			   exceptions->services.listeners.words[i] |
				   (only_adds ? bypass->listeners.words[i] : 0));
}

static int rp_filter_default(void)
{
	FILE *file = fopen("/proc/sys/net/ipv4/conf/default/rp_filter", "re");
	int digit = file ? getc(file) : '1';

	if (file)
		fclose(file);
	return digit - '0';
}

/*
 * With a tunnel for everything, the route back to any host on the WAN is the tunnel. A strict
 * rp_filter on the wan ports would then drop their packets.
 */
static void rp_filters_set(struct kernel *kernel)
{
	bool wanted = full_tunnel_wanted(&kernel->guards, AF_INET);

	for (struct link *link = kernel->links; link < kernel->links + PORTS_MAX; link++) {
		bool loose = wanted && link->role & ROLE_WAN;

		if (loose || link->loose)
			link_sysctl(link, "ipv4/conf", "rp_filter",
				    loose ? RP_FILTER_LOOSE : rp_filter_default());
		link->loose = loose;
	}
}

/* A /0 or /1 of the main table, unless it is the tunnel's own. */
static bool route_is_wanted(void *context, const struct route_message *route)
{
	const struct prefix *prefix = &route->key.prefix;
	struct kernel *kernel = context;
	const struct link *link;

	if (!prefix_is_wide(prefix) || !full_tunnel_in_main(&kernel->guards, prefix->addr.family))
		return false;
	link = link_find(kernel, route->ifindex);
	return !guard_is_wide(guard_find(&kernel->guards, prefix)) ||
	       (route->key.owner != OWNER_GUARD && (!link || link->is_port));
}

int exceptions_copy_routes(struct kernel *kernel, bool anew)
{
	bool wanted = full_tunnel_in_main(&kernel->guards, AF_INET) ||
		      full_tunnel_in_main(&kernel->guards, AF_INET6);
	int error;

	if (!(anew || kernel->exceptions.copies_stale) ||
	    !(wanted || exceptions_are_written(kernel)))
		return 0;
	error = route_copies_write(&kernel->netlink, wanted ? route_is_wanted : NULL, kernel);
	kernel->exceptions.copies_stale = error;
	return error;
}

int exceptions_write(struct kernel *kernel, enum full_tunnel_writing writing)
{
	struct full_tunnel_plan plan = { .writing = writing,
					 .guards = &kernel->guards,
					 .other_tables = &kernel->other_tables,
					 .exceptions.services = &kernel->exceptions.services };
	struct full_exceptions *exceptions = &plan.exceptions;
	const struct full_tunnel former = kernel->full_tunnel;
	bool tracked = exceptions_are_written(kernel), only_adds = writing == FULL_TUNNEL_ADD;
	int error;

	for (size_t i = 0; i < WIDE_PREFIXES; i++) {
		const struct guard *guard = guard_find(&kernel->guards, &wide_prefixes[i]);
		const struct link *link = guard_is_wide(guard) ? guard_link(kernel, guard) : NULL;

		tracked |= guard != NULL;
		plan.ifindexes[i] = link ? link->ifindex : 0;
		if (guard_is_default(guard))
			plan.tables[guard->prefix.addr.family == AF_INET6] =
				tunnel_link(kernel, guard->tunnel)->setup.routing.full_table;
	}
	if (!tracked)
		return 0;
	if (only_adds && full_tunnel_exists(&kernel->guards))
		services_follow(kernel);
	memcpy(exceptions->dns, kernel->exceptions.dns, sizeof(exceptions->dns));
	addresses_collect(kernel->links, PORTS_MAX, &exceptions->port_addresses);
	addresses_collect(kernel->links + PORTS_MAX, TUNNELS_MAX, &exceptions->tunnel_addresses);
	rp_filters_set(kernel);
	bypass_publish(kernel, true);
	error = full_tunnel_write(&kernel->netlink, &kernel->full_tunnel, &plan);
	kernel->mirror.dump_due |=
		memcmp(former.tables, kernel->full_tunnel.tables, sizeof(former.tables)) != 0;
	if (!error && !only_adds)
		bypass_publish(kernel, false);
	prefix_set_clear(&exceptions->port_addresses);
	prefix_set_clear(&exceptions->tunnel_addresses);
	return error;
}

static void exceptions_renew(struct kernel *kernel)
{
	if (exceptions_write(kernel, FULL_TUNNEL_SET))
		repair_schedule(kernel, false);
	shared_refresh(kernel);
}

void exceptions_advance(struct kernel *kernel, uint64_t now)
{
	if (now < kernel->exceptions.next_look)
		return;
	kernel->exceptions.next_look = now + LOOK_INTERVAL;
	if (full_tunnel_exists(&kernel->guards) && services_follow(kernel))
		exceptions_renew(kernel);
}

void kernel_bypass_dns(struct kernel *kernel, const bool wanted[2])
{
	if (memcmp(kernel->exceptions.dns, wanted, sizeof(kernel->exceptions.dns)) == 0)
		return;
	memcpy(kernel->exceptions.dns, wanted, sizeof(kernel->exceptions.dns));
	services_follow(kernel);
	exceptions_renew(kernel);
}
