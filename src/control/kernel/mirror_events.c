/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Applies the kernel's events to our copy of its routes. Background thread.
 *
 * Links, addresses, settings and nexthop objects can take routes with them, and do not say so. That
 * takes a dump, unless no route depends on them but those that the kernel makes for an address.
 */
#include <linux/netconf.h>
#include <linux/nexthop.h>

#include "internal.h"
#include "moonlane/util/sysfs.h"

/*
 * An IPv4 dump resumes at an address, and by position among that address's routes. An IPv6 dump
 * resumes by position in the whole table, so any deletion can make it skip a route.
 */
static void race_note(struct dump_race *race, const struct nlmsghdr *message)
{
	const struct nlattr *table[RTA_DST + 1];
	const struct rtmsg *header =
		message_parse(message, sizeof(*header), table, ARRAY_SIZE(table));

	if (header && header->rtm_family == AF_INET) {
		struct prefix address = { .addr = attribute_addr(table[RTA_DST], AF_INET) };

		address.addr.family = AF_INET;
		prefix_set_add(&race->ipv4_changed, &address);
	} else if (message->nlmsg_type == RTM_DELROUTE || message->nlmsg_flags & NLM_F_REPLACE) {
		race->ipv6_deleted = true;
	}
}

bool mirror_note_link(struct kernel *kernel, const struct nlmsghdr *message)
{
	const struct nlattr *table[IFLA_MTU + 1];
	const struct ifinfomsg *header =
		message_parse(message, sizeof(*header), table, ARRAY_SIZE(table));
	struct link *link = header ? link_find(kernel, (unsigned int)header->ifi_index) : NULL;
	unsigned int mtu;
	bool up;

	if (!link || header->ifi_family != AF_UNSPEC)
		return false;
	mtu = attribute_u32(table[IFLA_MTU], link->setup.mtu);
	up = header->ifi_flags & IFF_UP;
	if (mtu != link->kernel_mtu || up != link->up)
		scope_widen(&kernel->stale);
	link->kernel_mtu = mtu;
	link->up = up;
	return true;
}

unsigned int mirror_unfollowed(const struct kernel *kernel, const struct nlmsghdr *message,
			       const struct route_message *route)
{
	unsigned int family =
		route ? route->key.prefix.addr.family : route_selective_family(message);

	if (route && route->key.table == RT_TABLE_DEFAULT)
		return family == AF_INET ? family_bit(family) : 0;
	if (route && (route->key.owner ||
		      route->key.table != kernel->full_tunnel.tables[family == AF_INET6]))
		return 0;
	return family ? family_bit(family) : 0;
}

bool mirror_ignores(struct kernel *kernel, const struct route_message *route)
{
	const uint8_t *bytes = route->key.prefix.addr.bytes;

	return route->key.prefix.addr.family == AF_INET6 && route->path.protocol <= RTPROT_BOOT &&
	       route->path.type != RTN_LOCAL &&
	       (bytes[0] == 0xff || (bytes[0] == 0xfe && bytes[1] == 0x80)) &&
	       route->key.prefix.len >= 8 && !link_find(kernel, route->ifindex);
}

/* Has a repair look at what another program has done to something that the files describe. */
static void damage_note(struct kernel *kernel, const struct route_message *route, bool guarded,
			bool configured, bool provoked)
{
	const struct route_key *key = &route->key;

	if ((key->owner && (!guarded || key->table != RT_TABLE_MAIN || !key->prefix.len)) ||
	    configured ||
	    (route->path.protocol == RTPROT_KERNEL && link_find(kernel, route->ifindex)) ||
	    table_guard_find(&kernel->other_tables, key->table, &key->prefix))
		repair_schedule(kernel, provoked);
	else if (guarded)
		repair_schedule_prefix(kernel, &key->prefix, provoked);
}

static void route_apply(struct kernel *kernel, const struct nlmsghdr *message,
			const struct route_message *route)
{
	const struct prefix *prefix = &route->key.prefix;
	bool adds = message->nlmsg_type == RTM_NEWROUTE;
	bool replaces = adds && message->nlmsg_flags & NLM_F_REPLACE;
	bool foreign = message->nlmsg_pid != kernel->netlink.port_id;
	bool is_copy = route->key.table == TABLE_COPIES;
	bool guarded = guard_find(&kernel->guards, prefix),
	     configured = ports_route(kernel, prefix);
	struct mirror *mirror = &kernel->mirror;

	if (is_copy ? foreign : prefix_is_wide(prefix) && route->key.table == RT_TABLE_MAIN) {
		kernel->exceptions.copies_stale = true;
		repair_schedule_exceptions(kernel, is_copy && !adds && message->nlmsg_pid);
	}
	if (is_copy)
		return;
	if (foreign)
		damage_note(kernel, route, guarded, configured, !adds || replaces);
	if (adds)
		link_uses_add_route(&mirror->uses, route);
	if (!route_mirrored(route)) {
		scope_add(&kernel->stale, prefix);
		return;
	}
	/* The kernel itself deletes the IPv6 routes of a link that goes down or loses IPv6. */
	if (!route->key.owner && (!adds || replaces) && message->nlmsg_pid)
		guards_note_deletion(kernel, route, replaces);
	if (!adds && message->nlmsg_pid)
		port_note_deletion(kernel, route);
	if (adds)
		rib_apply_new(&mirror->rib, route, message->nlmsg_flags);
	else
		rib_apply_delete(&mirror->rib, route);
	/* The route that it replaced may be ours or an address's, and gets no event of its own. */
	mirror->dump_due |=
		replaces && (guarded || configured || route->key.metric >= METRIC_GATEWAY ||
			     route->key.table == RT_TABLE_LOCAL);
	mirror->changes += route->key.table == RT_TABLE_LOCAL &&
			   (!route_is_link_local(route) || link_find(kernel, route->ifindex));
	if (route->key.table == RT_TABLE_LOCAL && prefix->len < family_bits(prefix->addr.family))
		scope_widen(&kernel->stale);
	/* The fast path's table takes guarded prefixes from the guards, not from our routes. */
	if (!guarded || !route->key.owner || !prefix->len || configured)
		scope_add(&kernel->stale, prefix);
}

static void route_event(struct kernel *kernel, const struct nlmsghdr *message)
{
	struct mirror *mirror = &kernel->mirror;
	struct route_message route;
	bool parsed = route_parse(message, &mirror->nexthops, &route);
	unsigned int unfollowed = mirror_unfollowed(kernel, message, parsed ? &route : NULL);

	if (mirror->race)
		race_note(mirror->race, message);
	if (parsed && !mirror_ignores(kernel, &route))
		route_apply(kernel, message, &route);
	mirror->changes += !parsed;
	mirror->unfollowed |= unfollowed;
	mirror->dump_due |= unfollowed && message->nlmsg_type == RTM_DELROUTE;
}

/* Forgets the link's own routes, or only that for `network`. False if that takes a dump. */
static bool own_routes_forget(struct kernel *kernel, struct link_use *use,
			      const struct prefix *network, const struct addr *source)
{
	bool known = !kernel->mirror.race || !use->count;

	for (size_t i = use->count; i--;) {
		const struct route_key key = use->own[i];

		if (network && prefix_compare(&key.prefix, network) != 0)
			continue;
		known &= rib_forget(&kernel->mirror.rib, &key, use->ifindex, source);
		scope_add(&kernel->stale, &key.prefix);
		if (guard_find(&kernel->guards, &key.prefix))
			repair_schedule_prefix(kernel, &key.prefix, false);
		if (!network)
			use->count--;
	}
	return known;
}

/* Whether the link's routes count as dead while it has no carrier. */
static bool link_yields(const char *name)
{
	const char *const names[] = { "all", name };

	for (size_t i = 0; i < 2 * ARRAY_SIZE(names); i++)
		if (sysfs_number(0, "/proc/sys/net/ipv%d/conf/%s/ignore_routes_with_linkdown",
				 i % 2 ? 6 : 4, names[i / 2]))
			return true;
	return false;
}

/* Whether the IPv6 routes of a link that goes down, or loses IPv6, go unannounced. */
static bool ipv6_is_quiet(void)
{
	return sysfs_number(0, "/proc/sys/net/ipv6/route/skip_notify_on_dev_down");
}

static bool use_is_custom(const struct mirror *mirror, const struct link_use *use)
{
	const struct link_use *unknown = link_use_find(&mirror->uses, 0);

	return (use && use->custom) || (unknown && unknown->custom) || mirror->unfollowed;
}

/* Whom an event concerns, besides those that the routes which come with it do. */
struct concern {
	bool ours;  /* it is about one of our interfaces, or about all */
	bool paths; /* any flow or peer may now take another way */
};

/* These return whether the event may have changed routes in a way that only a dump can show. */

static bool link_event(struct kernel *kernel, const struct nlmsghdr *message,
		       struct concern *concern)
{
	const struct nlattr *table[IFLA_MTU + 1];
	const struct ifinfomsg *header =
		message_parse(message, sizeof(*header), table, ARRAY_SIZE(table));
	bool gone = message->nlmsg_type == RTM_DELLINK, silent;
	struct mirror *mirror = &kernel->mirror;
	struct link_use *use;
	unsigned int mtu;

	if (!header || header->ifi_family != AF_UNSPEC)
		return false;
	concern->ours = mirror_note_link(kernel, message);
	use = link_use_get(&mirror->uses, (unsigned int)header->ifi_index);
	if (!use)
		return true;
	/* Even a link without routes can lead to a link-local endpoint. */
	mtu = attribute_u32(table[IFLA_MTU], 0);
	concern->paths = use->routed || (mtu != use->mtu && use->flags & IFF_UP);
	use->mtu = mtu;
	if (!gone && use->flags == (header->ifi_flags & LINK_STATE))
		return false;
	use->flags = header->ifi_flags & LINK_STATE;
	if (gone || !(use->flags & IFF_UP))
		silent = !own_routes_forget(kernel, use, NULL, NULL) ||
			 (gone && use->has_secondary) || ipv6_is_quiet();
	else
		silent = use->count && link_yields(attribute_text(table[IFLA_IFNAME]));
	silent |= concern->ours || use_is_custom(mirror, use);
	if (gone)
		link_use_remove(&mirror->uses, use);
	return silent;
}

static bool address_event(struct kernel *kernel, const struct nlmsghdr *message,
			  struct concern *concern)
{
	const struct nlattr *table[IFA_LOCAL + 1];
	const struct ifaddrmsg *header =
		message_parse(message, sizeof(*header), table, ARRAY_SIZE(table));
	struct mirror *mirror = &kernel->mirror;
	struct prefix network;
	struct link_use *use;
	struct addr address;

	if (!header)
		return false;
	concern->ours = link_find(kernel, header->ifa_index);
	concern->paths = header->ifa_family != AF_INET6 || header->ifa_scope != RT_SCOPE_LINK;
	mirror->addresses_due |= concern->ours;
	if (message->nlmsg_type == RTM_NEWADDR)
		return header->ifa_family == AF_INET && mirror->uses.has_dead;
	address = attribute_addr(table[IFA_LOCAL] ? table[IFA_LOCAL] : table[IFA_ADDRESS],
				 header->ifa_family);
	if (link_uses_has_source(&mirror->uses, &address))
		return true;
	if (header->ifa_family != AF_INET)
		return ipv6_is_quiet();
	use = link_use_find(&mirror->uses, header->ifa_index);
	network = (struct prefix){ address, MIN(header->ifa_prefixlen, 32) };
	prefix_mask(&network);
	return use_is_custom(mirror, use) ||
	       (use && !own_routes_forget(kernel, use, &network, &address));
}

static bool settings_event(struct kernel *kernel, const struct nlmsghdr *message,
			   struct concern *concern)
{
	const struct nlattr *table[NETCONFA_IGNORE_ROUTES_WITH_LINKDOWN + 1];
	const struct link_use *use;
	int ifindex;

	if (!message_parse(message, sizeof(struct netconfmsg), table, ARRAY_SIZE(table)))
		return false;
	ifindex = (int)attribute_u32(table[NETCONFA_IFINDEX], 0);
	use = link_use_find(&kernel->mirror.uses, (unsigned int)ifindex);
	concern->ours = ifindex < 0 || link_find(kernel, (unsigned int)ifindex);
	concern->paths = table[NETCONFA_IGNORE_ROUTES_WITH_LINKDOWN] && use && use->routed;
	return table[NETCONFA_IGNORE_ROUTES_WITH_LINKDOWN] &&
	       (concern->ours || (use && use->count) || use_is_custom(&kernel->mirror, use));
}

static bool other_event(struct kernel *kernel, const struct nlmsghdr *message,
			struct concern *concern)
{
	switch (message->nlmsg_type) {
	case RTM_NEWLINK:
	case RTM_DELLINK:
		return link_event(kernel, message, concern);
	case RTM_NEWADDR:
	case RTM_DELADDR:
		return address_event(kernel, message, concern);
	case RTM_NEWNETCONF:
	case RTM_DELNETCONF:
		return settings_event(kernel, message, concern);
	case RTM_NEWNEXTHOP:
		return !nexthops_add(&kernel->mirror.nexthops, message);
	default:
		return true;
	}
}

static void mirror_event(const struct nlmsghdr *message, void *context)
{
	struct kernel *kernel = context;
	struct mirror *mirror = &kernel->mirror;
	struct concern concern = { 0 };
	bool news, silent;

	if (message->nlmsg_type == RTM_NEWROUTE || message->nlmsg_type == RTM_DELROUTE) {
		route_event(kernel, message);
		return;
	}
	news = !event_is_repeat(&mirror->repeats, message);
	silent = other_event(kernel, message, &concern);
	/* A hop whose link is unknown may be on any. */
	concern.paths |= concern.ours || silent || link_use_find(&mirror->uses, 0);
	mirror->changes += news && concern.paths;
	mirror->dump_due |= silent;
	if (silent && mirror->race)
		mirror->race->anything = true;
	if (silent || (concern.ours && (news || message->nlmsg_type == RTM_DELADDR)))
		repair_schedule(kernel, message->nlmsg_type == RTM_DELADDR);
}

bool mirror_read(struct kernel *kernel, unsigned int limit)
{
	struct mirror *mirror = &kernel->mirror;
	bool drained = subscription_read(&mirror->events, limit, mirror_event, kernel);
	bool overrun = mirror->events.overrun;

	/* The kernel reports no further loss until the queue has been empty. */
	mirror->dump_due |=
		!rib_is_sure(&mirror->rib) || overrun || mirror->uses.failed || mirror->rib.failed;
	mirror->events.overrun = overrun && !drained;
	if (overrun) {
		mirror->changes++;
		mirror->repeats = (struct repeats){ 0 };
		repair_schedule(kernel, true);
	}
	return drained && !overrun;
}
