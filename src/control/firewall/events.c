/* SPDX-License-Identifier: BSD-3-Clause */
/* Hears of changes to the host's rules, and notes what they make outdated. Control thread. */
#include <errno.h>

#include "compiler.h"
#include "firewall.h"

#include <linux/netconf.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>

/* A set's elements change what the rules do, but not whether there are any. */
static void netfilter_event(const struct nlmsghdr *message, void *context)
{
	unsigned int type = NFNL_MSG_TYPE(message->nlmsg_type);
	bool of_elements = type == NFT_MSG_NEWSETELEM || type == NFT_MSG_DELSETELEM;
	struct firewall *firewall = context;

	firewall->version++;
	if (type == NFT_MSG_NEWGEN)
		return;
	firewall->versions.changes |= CHANGE_VERDICTS;
	firewall->stale |= !of_elements;
	if (!of_elements || elements_affect_reach(message))
		reach_outdate(firewall, !of_elements);
}

static bool event_is_of_tc(const struct nlmsghdr *message)
{
	return message->nlmsg_type >= RTM_NEWQDISC && message->nlmsg_type <= RTM_GETTFILTER;
}

/* The interface that a change of a link, its settings or tc is about, or 0 if it may be any. */
static unsigned int event_ifindex(const struct nlmsghdr *message)
{
	const struct nlattr *table[NETCONFA_IFINDEX + 1];
	const struct ifinfomsg *link;
	const struct tcmsg *tc;

	if (message->nlmsg_type == RTM_NEWNETCONF || message->nlmsg_type == RTM_DELNETCONF)
		return message_parse(message, sizeof(struct netconfmsg), table, ARRAY_SIZE(table))
			       ? (unsigned int)MAX((int)attribute_u32(table[NETCONFA_IFINDEX], 0),
						   0)
			       : 0;
	if (event_is_of_tc(message)) {
		tc = message_parse(message, sizeof(*tc), NULL, 0);
		return tc ? (unsigned int)MAX(tc->tcm_ifindex, 0) : 0;
	}
	if (message->nlmsg_type != RTM_NEWLINK && message->nlmsg_type != RTM_DELLINK)
		return 0;
	link = message_parse(message, sizeof(*link), NULL, 0);
	return link ? (unsigned int)link->ifi_index : 0;
}

/* Flows hear of links and their settings through kernel_routing_changes. */
static void routing_event(const struct nlmsghdr *message, void *context)
{
	unsigned int ifindex = event_ifindex(message), ours;
	struct firewall *firewall = context;
	bool matters = !ifindex;

	for (unsigned int i = 0; i < LINKS_MAX && !matters; i++)
		matters = kernel_link(firewall->kernel, i, &ours) && ours == ifindex;
	if (!matters)
		return;
	firewall->stale = true;
	if (message->nlmsg_type == RTM_NEWRULE || message->nlmsg_type == RTM_DELRULE)
		firewall->versions.changes |= CHANGE_PATHS;
	else
		reach_outdate(firewall, 0);
	if (event_is_of_tc(message))
		firewall->versions.changes |= CHANGE_VERDICTS;
}

static void events_read(struct firewall *firewall, struct subscription *events,
			netlink_reader *reader)
{
	bool drained = subscription_read(events, EVENTS_PER_TURN, reader, firewall);

	if (events->overrun) {
		firewall->stale = true;
		reach_outdate(firewall, EVENTS_QUEUED);
		firewall->versions.changes |= CHANGE_PATHS;
	}
	events->overrun &= !drained;
	versions_advance(&firewall->versions, clock_boot());
}

static void netfilter_ready(struct watch *watch, uint32_t events UNUSED)
{
	struct firewall *firewall = CONTAINER_OF(watch, struct firewall, netfilter_events.watch);

	events_read(firewall, &firewall->netfilter_events, netfilter_event);
}

static void routing_ready(struct watch *watch, uint32_t events UNUSED)
{
	struct firewall *firewall = CONTAINER_OF(watch, struct firewall, routing_events.watch);

	events_read(firewall, &firewall->routing_events, routing_event);
}

int firewall_subscribe(struct firewall *firewall)
{
	static const unsigned int routing[] = {
		RTNLGRP_IPV4_RULE,    RTNLGRP_IPV6_RULE,    RTNLGRP_TC, RTNLGRP_LINK,
		RTNLGRP_IPV4_NETCONF, RTNLGRP_IPV6_NETCONF, 0
	};
	static const unsigned int netfilter[] = { NFNLGRP_NFTABLES, 0 };
	int error;

	firewall->routing_events.watch = (struct watch){ .ready = routing_ready, .gathers = true };
	firewall->netfilter_events.watch.ready = netfilter_ready;
	error = subscription_open(&firewall->netfilter_events, firewall->loop, NETLINK_NETFILTER,
				  netfilter);
	if (!error)
		error = netlink_open(&firewall->netfilter, NETLINK_NETFILTER);
	if (!error || error == -EPROTONOSUPPORT) /* a kernel without nftables */
		error = subscription_open(&firewall->routing_events, firewall->loop, NETLINK_ROUTE,
					  routing);
	return error ? error : netlink_open(&firewall->routing, NETLINK_ROUTE);
}
