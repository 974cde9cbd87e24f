/* SPDX-License-Identifier: BSD-3-Clause */
/* The TUN of a tunnel that has hooks: before them, and after them. Control thread. */
#include "control/kernel/netlink/tuntap.h"
#include "walk.h"

struct link_survey {
	struct kernel *kernel;
	struct link *link;
	struct prefix_set main, other; /* the prefixes that still have the route that we made */
	bool failed;		       /* memory was short */
};

/* The main table's routes have their guards already, and a routing daemon's get none. */
static void route_guard(const struct nlmsghdr *message, void *context)
{
	struct link_survey *survey = context;
	struct route_message route;
	struct guard *guard;
	bool enters = false;

	if (!route_parse(message, NULL, &route) || route.key.table == RT_TABLE_MAIN ||
	    route.key.table == RT_TABLE_LOCAL || route.path.protocol > RTPROT_STATIC)
		return;
	for (size_t i = 0; i < route.path.hop_count; i++)
		enters |= route.hops[i].ifindex == survey->link->ifindex;
	if (!enters)
		return;
	guard = table_set_add(&survey->kernel->other_tables, route.key.table, route.key.prefix);
	survey->failed |= !guard;
	if (guard && !guard->settled) {
		guard->settled = GUARD_REMOVED;
		survey->kernel->store.stale = true;
	}
}

static int routes_guard(void *argument)
{
	struct link_survey *survey = argument;
	int error = fib_dump(&survey->kernel->netlink, 0, 0, route_guard, survey);

	return !error && survey->failed ? memory_short("the guards") : error;
}

int kernel_tunnel_guard_routes(struct kernel *kernel, unsigned int id)
{
	return routes_guard(
		&(struct link_survey){ .kernel = kernel, .link = tunnel_link(kernel, id) });
}

/* A new TUN is also rid of the qdiscs, neighbours and settings that hooks gave the old one. */
static int link_replace(struct kernel *kernel, struct link *link)
{
	struct link_setup setup = link->setup;
	char name[IFNAMSIZ];
	int tun;

	memcpy(name, link->name, sizeof(name));
	link->setup = (struct link_setup){ 0 };
	tuntap_persist(link->fd, false);
	link_destroy(link);
	tun = kernel_tunnel_add(kernel, link->id, name);
	link->setup = setup;
	link->setup.routing.hold = HOLD_BARE;
	link->untouched = false;
	kernel->mirror.dump_due = true;
	if (tun < 0)
		kernel->listener.interface_lost(kernel->listener.context, name);
	else
		tuntap_persist(tun, true);
	return tun;
}

int kernel_tunnel_reset(struct kernel *kernel, unsigned int id, int *tun)
{
	struct link *link = tunnel_link(kernel, id);
	struct link_survey survey = { .kernel = kernel, .link = link };
	bool untouched = link->untouched;
	int error;

	*tun = link->fd;
	link->untouched = false;
	if (untouched && link->ifindex)
		return 0;
	if (link->setup.routing.hold == HOLD_LENT) /* the daemon stops in the middle of PostUp */
		link->setup.routing.hold = HOLD_BARE;
	error = link->ifindex ? kernel_work(kernel, routes_guard, &survey) : 0;
	if (!error)
		error = guards_restore(kernel);
	if (error)
		return error;
	*tun = link_replace(kernel, link);
	ports_undo_deletions(kernel, link);
	error = *tun < 0 ? *tun : link_set_mtu(kernel, link, link->setup.mtu);
	if (!error)
		error = kernel_sync(kernel);
	kernel->repair.provoked = false; /* no other program has deleted its routes */
	return error;
}

static void route_note(const struct nlmsghdr *message, void *context)
{
	struct link_survey *survey = context;
	struct route_message route;

	if (!route_parse(message, NULL, &route) || route.path.hop_count != 1 ||
	    route.hops[0].ifindex != survey->link->ifindex)
		return;
	if (!route.key.owner && route.path.protocol != RTPROT_KERNEL) {
		if (route.key.table == RT_TABLE_MAIN && route.path.protocol <= RTPROT_STATIC)
			prefix_set_add(&survey->link->added, &route.key.prefix);
	} else if (route.key.table == RT_TABLE_MAIN) {
		prefix_set_add(&survey->main, &route.key.prefix);
	} else if (route.key.table == survey->link->setup.routing.table) {
		prefix_set_add(&survey->other, &route.key.prefix);
	}
}

/* Notes the claims that had a route, and have none now. */
static void claims_compare(struct kernel *kernel, const struct link *link,
			   const struct guard_set *guards, struct prefix_set *present,
			   struct prefix_set *deleted)
{
	prefix_set_sort(present);
	for (size_t i = 0; guards && i < guards->count; i++) {
		const struct guard *guard = &guards->items[i];

		if (guard->claimed && guard->tunnel == link->id &&
		    !(guards == &kernel->guards && guard_is_apart(guard)) &&
		    !prefix_set_has(present, &guard->prefix))
			prefix_set_add(deleted, &guard->prefix);
	}
}

static bool address_exists(const struct link *link, const struct prefix *address)
{
	for (size_t rank = 0; rank < ARRAY_SIZE(link->usable); rank++)
		for (size_t i = 0; i < link->usable[rank].count; i++)
			if (prefix_compare(&link->usable[rank].items[i], address) == 0)
				return true;
	return false;
}

static int deletions_find(void *argument)
{
	struct link_survey survey = *(struct link_survey *)argument;
	struct kernel *kernel = survey.kernel;
	struct link *link = survey.link;
	struct link_setup *deleted = &link->deleted;
	int error = fib_dump(&kernel->netlink, 0, 0, route_note, &survey);

	claims_compare(kernel, link, &kernel->guards, &survey.main, &deleted->claims);
	claims_compare(kernel, link,
		       table_set_find(&kernel->other_tables, link->setup.routing.table),
		       &survey.other, &deleted->table_claims);
	for (size_t i = 0; i < link->setup.addresses.count; i++)
		if (!address_exists(link, &link->setup.addresses.items[i]))
			prefix_set_add(&deleted->addresses, &link->setup.addresses.items[i]);
	prefix_set_sort(&deleted->addresses);
	prefix_set_sort(&link->added);
	if (!error &&
	    (survey.main.failed || survey.other.failed || link->added.failed ||
	     deleted->claims.failed || deleted->table_claims.failed || deleted->addresses.failed))
		error = memory_short("a tunnel's routes");
	prefix_set_clear(&survey.main);
	prefix_set_clear(&survey.other);
	return error;
}

int kernel_tunnel_settle(struct kernel *kernel, unsigned int id)
{
	struct link *link = tunnel_link(kernel, id);
	int error = kernel_sync(kernel);

	if (!error)
		error = kernel_work(kernel, deletions_find,
				    &(struct link_survey){ .kernel = kernel, .link = link });
	if (error)
		return error;
	link_setup_subtract(&link->setup, link);
	link->setup.routing.hold = HOLD_NONE;
	guards_reclaim(kernel);
	error = guards_restore(kernel);
	if (!error)
		error = kernel_sync(kernel);
	repair_schedule(kernel, false);
	kernel->repair.provoked = false;
	return error;
}
