/* SPDX-License-Identifier: BSD-3-Clause */
/* Writes our routes into the kernel's main table. Control thread. */
#include "fib.h"

#include <errno.h>

#include "moonlane/log.h"

const struct fib_target fib_guard = { .name = "a blackhole", .metric = METRIC_GUARD };

/* Appending never replaces another's route, and fails only on the very same one. */
static struct rtmsg *route_request(struct request *request, uint16_t type,
				   const struct fib_target *target, const struct prefix *prefix)
{
	uint16_t flags = type == RTM_NEWROUTE ? NLM_F_CREATE | NLM_F_APPEND : 0;
	struct rtmsg *route = request_start(request, type, flags, sizeof(*route));

	*route = (struct rtmsg){
		.rtm_family = (uint8_t)prefix->addr.family,
		.rtm_dst_len = (uint8_t)prefix->len,
		.rtm_table = RT_TABLE_MAIN,
		.rtm_protocol = FIB_PROTOCOL,
		.rtm_scope = target->ifindex ? RT_SCOPE_LINK : RT_SCOPE_UNIVERSE,
		.rtm_type = target->ifindex ? RTN_UNICAST : RTN_BLACKHOLE,
	};
	request_put_addr(request, RTA_DST, &prefix->addr);
	mnl_attr_put_u32(&request->header, RTA_PRIORITY, target->metric);
	if (target->ifindex)
		mnl_attr_put_u32(&request->header, RTA_OIF, target->ifindex);
	return route;
}

static bool result_harmless(int result, uint16_t type, const struct prefix *prefix)
{
	/* A kernel without IPv6 has nothing to route, and nothing to leak. */
	if (!result || (prefix->addr.family == AF_INET6 && result == -EOPNOTSUPP))
		return true;
	if (type == RTM_DELROUTE)
		return result == -ESRCH || result == -ENODEV;
	/* An interface that is down gets its routes when it comes up. */
	return result == -EEXIST || result == -ENETDOWN;
}

static int fib_change(struct netlink *netlink, uint16_t type, const struct fib_target *target,
		      const struct prefix_set *prefixes)
{
	struct request requests[NETLINK_BATCH];
	int results[NETLINK_BATCH];

	for (size_t done = 0; done < prefixes->count; done += NETLINK_BATCH) {
		const struct prefix *batch = prefixes->items + done;
		size_t count = MIN(prefixes->count - done, NETLINK_BATCH);
		int error;

		for (size_t i = 0; i < count; i++)
			route_request(&requests[i], type, target, &batch[i]);
		error = netlink_batch(netlink, requests, count, results);
		for (size_t i = 0; i < count; i++) {
			int result = error ? error : results[i];

			/* Once more on its own, so that the reason given is this route's. */
			if (!result_harmless(result, type, &batch[i]))
				result = netlink_call(netlink, &requests[i], NULL, NULL);
			if (result_harmless(result, type, &batch[i]))
				continue;
			log_error("cannot %s the route of %s to %s: %s",
				  type == RTM_NEWROUTE ? "add" : "remove",
				  prefix_text(&batch[i]).text, target->name, netlink->reason);
			return result;
		}
	}
	return 0;
}

int fib_add(struct netlink *netlink, const struct fib_target *target,
	    const struct prefix_set *prefixes)
{
	return fib_change(netlink, RTM_NEWROUTE, target, prefixes);
}

int fib_remove(struct netlink *netlink, const struct fib_target *target,
	       const struct prefix_set *prefixes)
{
	return fib_change(netlink, RTM_DELROUTE, target, prefixes);
}

int fib_add_default(struct netlink *netlink, const struct fib_target *target,
		    const struct addr *gateway)
{
	const struct prefix everything = { .addr.family = gateway->family };
	struct request request;
	struct rtmsg *route = route_request(&request, RTM_NEWROUTE, target, &everything);
	int result;

	route->rtm_scope = RT_SCOPE_UNIVERSE;
	request_put_addr(&request, RTA_GATEWAY, gateway);
	result = netlink_call(netlink, &request, NULL, NULL);
	if (result == -ENETUNREACH || result == -EHOSTUNREACH) {
		/* No network of the port holds the gateway: a /32, or DHCP has not answered yet. */
		route->rtm_flags = RTNH_F_ONLINK;
		result = netlink_call(netlink, &request, NULL, NULL);
	}
	if (!result || result == -EEXIST || result == -ENETDOWN)
		return 0;
	log_error("%s: cannot add the default route via %s: %s; check the port's Gateway",
		  target->name, addr_text(gateway).text, netlink->reason);
	return result;
}
