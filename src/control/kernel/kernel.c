/* SPDX-License-Identifier: BSD-3-Clause */
/* Ties this folder together, and watches over our interfaces. Control thread. */
#include <stdlib.h>

#include "internal.h"

static void link_lose(struct kernel *kernel, struct link *link)
{
	link->ifindex = 0;
	kernel->listener.interface_lost(kernel->listener.context, link->name);
}

static void link_restore(struct kernel *kernel, struct link *link)
{
	link->was_down = false;
	if (link->is_port)
		port_restore(kernel, link);
	else
		tunnel_restore(kernel, link);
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

static void link_event(const struct nlmsghdr *message, void *context)
{
	const struct ifinfomsg *header = message_parse(message, sizeof(*header), NULL, 0);
	struct kernel *kernel = context;
	unsigned int ifindex;
	struct link *link;

	/* A bridge tells of its members in the same messages, under its own family. */
	if (!header || header->ifi_family != AF_UNSPEC)
		return;
	ifindex = (unsigned int)header->ifi_index;
	link = link_find(kernel, ifindex);
	if (link)
		link_keep_mac(link);
	if (!link)
		guards_follow(kernel, message->nlmsg_type == RTM_DELLINK ? ifindex : 0);
	else if (message->nlmsg_type == RTM_DELLINK)
		link_lose(kernel, link);
	else if (header->ifi_flags & IFF_UP && link->was_down)
		link_restore(kernel, link);
	else if (!(header->ifi_flags & IFF_UP) && header->ifi_change & IFF_UP &&
		 header->ifi_change != UINT32_MAX) /* which is the interface's birth */
		link->was_down = true;
}

/* After lost events, anything may have happened to any interface. */
static void links_recheck(struct kernel *kernel)
{
	char name[IFNAMSIZ];

	for (struct link *link = kernel->links; link < kernel->links + LINKS_MAX; link++) {
		if (!link->ifindex)
			continue;
		if (!if_indextoname(link->ifindex, name) && errno == ENXIO) {
			link_lose(kernel, link);
			continue;
		}
		link->guarded = 0;
		port_guard(kernel, link);
		link_keep_mac(link);
		link_restore(kernel, link);
		link->was_down = true; /* it may be so still */
	}
}

/* These have a socket of their own, so that no storm of routes can push them out. */
static void link_events_ready(struct watch *watch, UNUSED uint32_t events)
{
	struct kernel *kernel = CONTAINER_OF(watch, struct kernel, link_events.watch);

	if (subscription_read(&kernel->link_events, EVENTS_PER_TURN, link_event, kernel) &&
	    kernel->link_events.overrun) {
		kernel->link_events.overrun = false;
		links_recheck(kernel);
	}
}

int kernel_open(struct loop *loop, const struct kernel_listener *listener, struct kernel **out)
{
	static const unsigned int groups[] = { RTNLGRP_LINK, RTNLGRP_NONE };
	struct kernel *kernel = calloc(1, sizeof(*kernel));
	int error;

	if (!kernel)
		return memory_short("the mirror of the kernel's tables");
	kernel->loop = loop;
	kernel->listener = *listener;
	kernel->link_events.watch.ready = link_events_ready;
	for (unsigned int i = 0; i < LINKS_MAX; i++) {
		kernel->links[i].is_port = i < PORTS_MAX;
		kernel->links[i].id = i < PORTS_MAX ? i : i - PORTS_MAX;
	}

	error = netlink_open(&kernel->netlink);
	if (!error)
		error = subscription_open(&kernel->link_events, loop, groups);
	if (!error)
		error = mirror_open(kernel);
	if (!error)
		error = resolver_open(kernel);
	if (error) {
		log_error("cannot open a netlink socket: %s; the daemon must be allowed AF_NETLINK",
			  strerror(-error));
		kernel_close(kernel);
		return error;
	}
	*out = kernel;
	return 0;
}

void kernel_close(struct kernel *kernel)
{
	if (!kernel)
		return;
	resolver_close(kernel);
	mirror_close(kernel);
	subscription_close(&kernel->link_events, kernel->loop);
	netlink_close(&kernel->netlink);
	for (size_t i = 0; i < LINKS_MAX; i++)
		link_destroy(&kernel->links[i]);
	prefix_set_clear(&kernel->released_guards);
	free(kernel);
}

int kernel_sync(struct kernel *kernel)
{
	tunnels_settle_guards(kernel);
	resolver_sync(kernel);
	return mirror_sync(kernel);
}

uint64_t kernel_advance(struct kernel *kernel, uint64_t now)
{
	uint64_t routes_next, neighbours_next;

	tunnels_settle_guards(kernel);
	routes_next = mirror_advance(kernel, now);
	neighbours_next = resolver_advance(kernel, now);
	return MIN(routes_next, neighbours_next);
}
