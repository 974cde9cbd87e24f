/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Keeps copies of a few routes in a table of their own. Main or control thread.
 *
 * A copy's metric is its place in the list, from 1. So no two have the same, and IPv6 joins none.
 */
#include "route_copy.h"

#include <errno.h>

#include "moonlane/config/config.h"
#include "moonlane/util/log.h"

#define HOP_BYTES 32 /* at most, in a request */

union long_request {
	struct request request;
	char room[sizeof(struct request) + (size_t)HOPS_MAX * HOP_BYTES];
};

static struct rtmsg *copy_request(struct request *request, uint16_t type, uint16_t flags,
				  const struct prefix *prefix, uint32_t metric)
{
	struct rtmsg *header = request_start(request, type, flags, sizeof(*header));

	header->rtm_family = (uint8_t)prefix->addr.family;
	header->rtm_dst_len = (uint8_t)prefix->len;
	header->rtm_protocol = FIB_PROTOCOL;
	request_put_addr(request, RTA_DST, &prefix->addr);
	mnl_attr_put_u32(&request->header, RTA_TABLE, TABLE_COPIES);
	mnl_attr_put_u32(&request->header, RTA_PRIORITY, metric);
	return header;
}

static void gateway_put(struct request *request, const struct addr *gateway, unsigned int family)
{
	struct {
		uint16_t family;
		uint8_t bytes[16];
	} via = { .family = AF_INET6 };

	memcpy(via.bytes, gateway->bytes, sizeof(via.bytes));
	if (gateway->family == family)
		request_put_addr(request, RTA_GATEWAY, gateway);
	else if (gateway->family)
		mnl_attr_put(&request->header, RTA_VIA, sizeof(via), &via);
}

static bool hop_is_usable(const struct hop *hop)
{
	return hop->ifindex && !(hop->flags & RTNH_F_DEAD);
}

/* The kernel has checked the original's gateway, and need not find a way to it again. */
static uint8_t hop_flags(const struct hop *hop)
{
	return hop->gateway.family ? RTNH_F_ONLINK : 0;
}

static void multipath_put(struct request *request, const struct original *original)
{
	struct nlattr *nest = mnl_attr_nest_start(&request->header, RTA_MULTIPATH);

	for (const struct hop *hop = original->hops;
	     hop < original->hops + original->path->hop_count; hop++) {
		struct rtnexthop *next;

		if (!hop_is_usable(hop))
			continue;
		next = mnl_nlmsg_put_extra_header(&request->header, sizeof(*next));
		next->rtnh_flags = hop_flags(hop);
		next->rtnh_hops = (uint8_t)MIN(hop->weight - 1, UINT8_MAX);
		next->rtnh_ifindex = (int)hop->ifindex;
		gateway_put(request, &hop->gateway, original->prefix->addr.family);
		next->rtnh_len = (uint16_t)((char *)mnl_nlmsg_get_payload_tail(&request->header) -
					    (char *)next);
	}
	mnl_attr_nest_end(&request->header, nest);
}

/* Returns whether it has any that can be copied. */
static bool hops_put(struct request *request, struct rtmsg *header, const struct original *original)
{
	const struct hop *only = NULL;
	size_t count = 0;

	for (size_t i = 0; i < original->path->hop_count; i++)
		if (hop_is_usable(&original->hops[i]) && !count++)
			only = &original->hops[i];
	if (count > 1) {
		multipath_put(request, original);
	} else if (only) {
		header->rtm_flags = hop_flags(only);
		mnl_attr_put_u32(&request->header, RTA_OIF, only->ifindex);
		gateway_put(request, &only->gateway, header->rtm_family);
	}
	return count;
}

/* A blackhole of ours would pass for a guard, so its copy is `unreachable`. */
static bool copy_add(struct netlink *netlink, const struct original *original, uint32_t metric)
{
	const struct route_path *path = original->path;
	union long_request buffer;
	struct request *request = &buffer.request;
	struct rtmsg *header = copy_request(request, RTM_NEWROUTE, NLM_F_CREATE | NLM_F_REPLACE,
					    original->prefix, metric);
	unsigned int created = netlink->created;
	int error;

	header->rtm_type =
		path->type == RTN_UNICAST || path->type == RTN_THROW ? path->type : RTN_UNREACHABLE;
	if (path->type == RTN_UNICAST && !hops_put(request, header, original))
		return false;
	if (path->source.family)
		request_put_addr(request, RTA_PREFSRC, &path->source);
	if (path->mtu) {
		struct nlattr *metrics = mnl_attr_nest_start(&request->header, RTA_METRICS);

		mnl_attr_put_u32(&request->header, RTAX_MTU, path->mtu);
		mnl_attr_nest_end(&request->header, metrics);
	}
	error = netlink_call(netlink, request, NULL, NULL);
	netlink->created = created; /* most replace their like */
	if (error && error != -ENETDOWN && error != -ENODEV)
		log_limited(LOG_WARNING,
			    "the full tunnel's exceptions cannot use a route for %s: %s",
			    prefix_text(original->prefix).text, netlink->reason);
	return !error;
}

struct surplus {
	const struct prefix *kept[COPIES_MAX]; /* by metric, less 1 */
	struct route_key keys[2 * COPIES_MAX];
	size_t count;
};

static void surplus_note(const struct nlmsghdr *message, void *context)
{
	struct surplus *surplus = context;
	struct route_message route;
	const struct prefix *kept;

	if (!route_parse(message, NULL, &route) || surplus->count == ARRAY_SIZE(surplus->keys))
		return;
	kept = route.key.metric - 1 < COPIES_MAX ? surplus->kept[route.key.metric - 1] : NULL;
	if (!kept || prefix_compare(kept, &route.key.prefix) != 0)
		surplus->keys[surplus->count++] = route.key;
}

int route_copies_write(struct netlink *netlink, const struct route_copies *copies)
{
	struct surplus surplus = { 0 };
	int error;

	for (uint32_t i = 0; i < copies->count; i++)
		if (copy_add(netlink, &copies->items[i], i + 1))
			surplus.kept[i] = copies->items[i].prefix;
	error = fib_dump(netlink, FIB_PROTOCOL, TABLE_COPIES, surplus_note, &surplus);
	for (size_t i = 0; i < surplus.count && !error; i++) {
		const struct route_key *key = &surplus.keys[i];
		struct request request;

		copy_request(&request, RTM_DELROUTE, 0, &key->prefix, key->metric)->rtm_scope =
			RT_SCOPE_NOWHERE;
		error = netlink_call(netlink, &request, NULL, NULL);
		if (error == -ESRCH)
			error = 0;
		if (error)
			log_limited(LOG_ERR, "cannot remove the route for %s from table %u: %s",
				    prefix_text(&key->prefix).text, TABLE_COPIES, netlink->reason);
	}
	return error;
}

int route_copies_remove(struct netlink *netlink)
{
	return route_copies_write(netlink, &(struct route_copies){ 0 });
}
