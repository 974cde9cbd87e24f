/* SPDX-License-Identifier: BSD-3-Clause */
/* Ties this folder together, and watches over our interfaces. Control thread. */
#include <stdlib.h>

#include "control/kernel/netlink/tuntap.h"
#include "internal.h"

static void link_lose(struct kernel *kernel, struct link *link)
{
	link->ifindex = 0;
	link->up = false;
	scope_widen(&kernel->stale);
	kernel->listener.interface_lost(kernel->listener.context, link->name);
}

/* An interface loses its filters when it leaves the namespace, but may return with its index. */
static void guards_follow(struct kernel *kernel, unsigned int gone)
{
	for (struct link *link = kernel->links; link < kernel->links + PORTS_MAX; link++) {
		if (link->guarded == gone)
			link->guarded = 0;
		port_guard(kernel, link);
	}
}

static void interface_event(struct kernel *kernel, const struct nlmsghdr *message)
{
	const struct ifinfomsg *header = message_parse(message, sizeof(*header), NULL, 0);
	unsigned int ifindex;
	struct link *link;

	/* A bridge tells of its members in the same messages, under its own family. */
	if (!header || header->ifi_family != AF_UNSPEC)
		return;
	ifindex = (unsigned int)header->ifi_index;
	link = link_find(kernel, ifindex);
	if (!link)
		guards_follow(kernel, message->nlmsg_type == RTM_DELLINK ? ifindex : 0);
	else if (message->nlmsg_type == RTM_DELLINK)
		link_lose(kernel, link);
	else
		link_keep_mac(link);
}

static bool drop_may_be_gone(const struct kernel *kernel, const struct nlmsghdr *message)
{
	const struct tcmsg *header = message_parse(message, sizeof(*header), NULL, 0);
	uint16_t type = message->nlmsg_type;

	if (!header || (type != RTM_DELTFILTER && type != RTM_DELQDISC && type != RTM_DELCHAIN))
		return false;
	for (const struct link *link = kernel->links; link < kernel->links + PORTS_MAX; link++)
		if (link->guarded && (header->tcm_ifindex <= 0 ||
				      link->guarded == (unsigned int)header->tcm_ifindex))
			return true;
	return false;
}

static void link_event(const struct nlmsghdr *message, void *context)
{
	struct kernel *kernel = context;
	uint16_t type = message->nlmsg_type;
	bool foreign = message->nlmsg_pid != kernel->netlink.port_id;

	if (type == RTM_NEWLINK || type == RTM_DELLINK)
		interface_event(kernel, message);
	else if (foreign && (type == RTM_NEWRULE || type == RTM_DELRULE))
		repair_schedule_exceptions(kernel,
					   type == RTM_DELRULE && rule_event_is_ours(message));
	else if (foreign && drop_may_be_gone(kernel, message))
		repair_schedule(kernel, true);
}

/* After lost events, anything may have happened to any interface. */
static void links_recheck(struct kernel *kernel)
{
	char name[IFNAMSIZ];

	for (struct link *link = kernel->links; link < kernel->links + LINKS_MAX; link++) {
		if (!link->ifindex)
			continue;
		if (!if_indextoname(link->ifindex, name) && errno == ENXIO)
			link_lose(kernel, link);
		else
			link_keep_mac(link);
	}
	repair_schedule(kernel, true);
}

/* These events have a socket of their own, so that no storm of routes can push them out. */
void kernel_links_follow(struct kernel *kernel)
{
	if (subscription_read(&kernel->link_events, EVENTS_PER_TURN, link_event, kernel) &&
	    kernel->link_events.overrun) {
		kernel->link_events.overrun = false;
		links_recheck(kernel);
	}
}

static void link_events_ready(struct watch *watch, UNUSED uint32_t events)
{
	kernel_links_follow(CONTAINER_OF(watch, struct kernel, link_events.watch));
}

static int sockets_open(struct kernel *kernel)
{
	static const unsigned int groups[] = { RTNLGRP_LINK, RTNLGRP_TC, RTNLGRP_IPV4_RULE,
					       RTNLGRP_IPV6_RULE, RTNLGRP_NONE };
	int error = netlink_open(&kernel->netlink, NETLINK_ROUTE);

	if (!error)
		error = netlink_open(&kernel->queries, NETLINK_ROUTE);
	if (!error)
		error = netlink_open(&kernel->link_queries, NETLINK_ROUTE);
	if (error)
		return error;
	kernel->queries.locks = false;
	kernel->link_events.watch = (struct watch){ .ready = link_events_ready, .gathers = true };
	error = subscription_open(&kernel->link_events, kernel->changes, NETLINK_ROUTE, groups);
	if (!error)
		error = mirror_open(kernel);
	if (!error)
		error = resolver_open(kernel);
	if (error)
		log_error("cannot listen to the kernel's events: %s", strerror(-error));
	return error;
}

int kernel_open(struct loop *loop, struct loop *changes, const struct kernel_listener *listener,
		const struct config *config, struct kernel **out)
{
	struct kernel *kernel = calloc(1, sizeof(*kernel));
	struct guard_file recalled = { 0 };
	int error;

	if (!kernel)
		return memory_short("the mirror of the kernel's tables");
	kernel->loop = loop;
	kernel->changes = changes;
	kernel->listener = *listener;
	kernel->instance = config->runtime_dir;
	kernel->store.writer.directory = config->state_dir;
	for (unsigned int i = 0; i < LINKS_MAX; i++) {
		kernel->links[i].is_port = i < PORTS_MAX;
		kernel->links[i].id = i < PORTS_MAX ? i : i - PORTS_MAX;
	}

	error = sockets_open(kernel);
	if (!error)
		error = guards_recall(&kernel->netlink, config, &recalled);
	kernel->guards = recalled.guards;
	kernel->other_tables = recalled.other_tables;
	if (!error)
		error = tuntap_prune(&kernel->netlink, config);
	if (error) {
		kernel_close(kernel);
		return error;
	}
	*out = kernel;
	return 0;
}

int kernel_persist(struct kernel *kernel)
{
	for (struct link *link = kernel->links; link < kernel->links + LINKS_MAX; link++) {
		int error = link->ifindex ? tuntap_persist(link->fd, true) : 0;

		link->persistent = link->ifindex;
		if (error) {
			log_error("%s: cannot make the interface persistent: %s", link->name,
				  strerror(-error));
			return error;
		}
	}
	kernel->persistent = kernel->store.stale = true;
	kernel_store(kernel);
	return 0;
}

/*
 * At a stop, lets the kernel pass over the ports' dead routes, so that an operator on the LAN can
 * still be answered through a management interface.
 */
static void ports_leave(struct kernel *kernel)
{
	if (dormant_guards_set(kernel, UINT32_MAX))
		return;
	for (struct link *link = kernel->links; link < kernel->links + PORTS_MAX; link++)
		if (link->ifindex)
			link_yield(link, true);
}

void kernel_close(struct kernel *kernel)
{
	if (!kernel)
		return;
	if (kernel->persistent) {
		kernel_bypass_dns(kernel, (bool[2]){ false, false });
		kernel_store(kernel);
		ports_leave(kernel);
	}
	if (exceptions_are_written(kernel))
		exceptions_write(kernel, FULL_TUNNEL_LEAVE);
	resolver_close(kernel);
	mirror_close(kernel);
	subscription_close(&kernel->link_events, kernel->changes);
	netlink_close(&kernel->netlink);
	netlink_close(&kernel->queries);
	netlink_close(&kernel->link_queries);
	for (size_t i = 0; i < LINKS_MAX; i++)
		link_destroy(&kernel->links[i]);
	guard_set_clear(&kernel->guards);
	table_set_clear(&kernel->other_tables);
	table_set_clear(&kernel->store.changes);
	route_list_clear(&kernel->route_list);
	scope_clear(&kernel->stale);
	scope_clear(&kernel->unwritten);
	free(kernel->shared.removed.items);
	free(kernel);
}

int kernel_sync(struct kernel *kernel)
{
	resolver_sync(kernel);
	return update_run(kernel, UPDATE_SYNC);
}

uint64_t kernel_advance(struct kernel *kernel, uint64_t now)
{
	uint64_t next;

	exceptions_advance(kernel, now);
	repair_advance(kernel, now);
	next = update_advance(kernel, now);
	store_advance(kernel, now);
	shared_list_removed(kernel);
	return kernel->repair.due ? MIN(kernel->repair.due, next) : next;
}
