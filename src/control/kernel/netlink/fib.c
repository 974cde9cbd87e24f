/* SPDX-License-Identifier: BSD-3-Clause */
/* Writes our routes into the kernel's tables. Main or control thread. */
#include "fib.h"

#include <errno.h>
#include <linux/icmpv6.h>

#include "moonlane/util/array.h"
#include "moonlane/util/log.h"
#include "route_message.h"

#define LOOPBACK_INDEX 1
#define FLUSH_ROUNDS 8

/* Nothing here replaces another's route, and adding fails only on the very same one. */
static struct rtmsg *route_request(struct request *request, uint16_t type,
				   const struct fib_route *from)
{
	uint16_t flags = NLM_F_CREATE | (from->behind ? NLM_F_APPEND : 0);
	bool adding = type == RTM_NEWROUTE, ipv6 = from->prefix.addr.family == AF_INET6;
	struct rtmsg *route = request_start(request, type, adding ? flags : 0, sizeof(*route));

	*route = (struct rtmsg){
		.rtm_family = (uint8_t)from->prefix.addr.family,
		.rtm_dst_len = (uint8_t)from->prefix.len,
		.rtm_protocol = FIB_PROTOCOL,
		.rtm_scope =
			from->ifindex && !from->gateway.family ? RT_SCOPE_LINK : RT_SCOPE_UNIVERSE,
		.rtm_type = from->ifindex ? RTN_UNICAST : RTN_BLACKHOLE,
	};
	if (!adding)
		route->rtm_scope = RT_SCOPE_NOWHERE;
	request_put_addr(request, RTA_DST, &from->prefix.addr);
	mnl_attr_put_u32(&request->header, RTA_TABLE, from->table);
	mnl_attr_put_u32(&request->header, RTA_PRIORITY, from->metric);
	/* IPv6 deletes a route of any type, but has its blackholes on the loopback. */
	if (from->ifindex || (ipv6 && !adding))
		mnl_attr_put_u32(&request->header, RTA_OIF, MAX(from->ifindex, LOOPBACK_INDEX));
	if (from->source.family)
		request_put_addr(request, RTA_PREFSRC, &from->source);
	if (from->gateway.family)
		request_put_addr(request, RTA_GATEWAY, &from->gateway);
	/* IPv6 always appends, and then goes by preference, which a blackhole cannot have. */
	if (ipv6 && adding && from->ifindex && !from->behind)
		mnl_attr_put_u8(&request->header, RTA_PREF, ICMPV6_ROUTER_PREF_HIGH);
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

int fib_finish(struct fib_batch *batch)
{
	size_t count = batch->error ? 0 : batch->count;
	int results[NETLINK_BATCH];
	int error = count ? netlink_batch(batch->netlink, batch->requests, count, results) : 0;

	for (size_t i = 0; i < count && !batch->error; i++) {
		const struct fib_route *route = &batch->routes[i];
		uint16_t type = batch->requests[i].header.nlmsg_type;
		int result = error ? error : results[i];

		/* Once more on its own, so that the reason given is this route's. */
		if (!result_harmless(result, type, &route->prefix))
			result = netlink_call(batch->netlink, &batch->requests[i], NULL, NULL);
		if (result_harmless(result, type, &route->prefix))
			continue;
		log_limited(LOG_ERR, "cannot %s the %s of %s: %s",
			    type == RTM_NEWROUTE ? "add" : "remove",
			    route->ifindex ? "route" : "guard", prefix_text(&route->prefix).text,
			    batch->netlink->reason);
		batch->error = result;
	}
	batch->count = 0;
	return batch->error;
}

static void batch_append(struct fib_batch *batch, uint16_t type, const struct fib_route *route)
{
	batch->routes[batch->count] = *route;
	route_request(&batch->requests[batch->count++], type, route);
	if (batch->count == NETLINK_BATCH)
		fib_finish(batch);
}

void fib_add(struct fib_batch *batch, const struct fib_route *route)
{
	batch_append(batch, RTM_NEWROUTE, route);
}

void fib_delete(struct fib_batch *batch, const struct fib_route *route)
{
	batch_append(batch, RTM_DELROUTE, route);
}

int fib_add_via(struct netlink *netlink, const char *name, const struct fib_route *route)
{
	struct request request;
	struct rtmsg *header = route_request(&request, RTM_NEWROUTE, route);
	int result = netlink_call(netlink, &request, NULL, NULL);

	if (result == -ENETUNREACH || result == -EHOSTUNREACH) {
		/* No network of the port holds the gateway: a /32, or DHCP has not answered yet. */
		header->rtm_flags = RTNH_F_ONLINK;
		result = netlink_call(netlink, &request, NULL, NULL);
	}
	if (!result || result == -EEXIST || result == -ENETDOWN)
		return 0;
	log_limited(LOG_ERR, "%s: cannot add the route to %s via %s: %s; check the port's %s", name,
		    prefix_text(&route->prefix).text, addr_text(&route->gateway).text,
		    netlink->reason, route->prefix.len ? "Route" : "Gateway");
	return result;
}

/*
 * Equal in every field to the route that the kernel makes, so it is not added twice, and the kernel
 * deletes it along with the address.
 */
void fib_add_connected(struct netlink *netlink, unsigned int ifindex, const struct prefix *address)
{
	struct fib_route network = {
		.prefix = *address, .table = RT_TABLE_MAIN, .ifindex = ifindex, .behind = true
	};
	struct request request;

	prefix_mask(&network.prefix);
	if (address->addr.family == AF_INET)
		network.source = address->addr;
	network.metric = metric_connected(address->addr.family);
	route_request(&request, RTM_NEWROUTE, &network)->rtm_protocol = RTPROT_KERNEL;
	netlink_call(netlink, &request, NULL, NULL);
}

int fib_dump(struct netlink *netlink, uint8_t protocol, uint32_t table, netlink_reader *reader,
	     void *context)
{
	struct request request;
	struct rtmsg *filter = request_start(&request, RTM_GETROUTE, NLM_F_DUMP, sizeof(*filter));
	int error;

	filter->rtm_protocol = protocol;
	if (table)
		mnl_attr_put_u32(&request.header, RTA_TABLE, table);
	error = netlink_call(netlink, &request, reader, context);
	if (error)
		log_limited(LOG_ERR, "cannot list the routes: %s", netlink->reason);
	return error;
}

struct flush {
	unsigned int ifindex;
	struct route_key *keys;
	size_t count, capacity;
	bool failed; /* memory was short */
};

static void flush_note(const struct nlmsghdr *message, void *context)
{
	struct flush *flush = context;
	struct route_message route;

	if (!route_parse(message, NULL, &route) || !route.key.owner ||
	    (flush->ifindex && route.key.owner != flush->ifindex))
		return;
	if (ARRAY_RESERVE(flush->keys, flush->count, flush->capacity))
		flush->keys[flush->count++] = route.key;
	else
		flush->failed = true;
}

/* A dump can miss routes while others change the table, so go on until one finds nothing. */
int fib_flush(struct netlink *netlink, unsigned int ifindex)
{
	for (int round = 0; round < FLUSH_ROUNDS; round++) {
		struct fib_batch batch = { .netlink = netlink };
		struct flush flush = { .ifindex = ifindex };

		batch.error = fib_dump(netlink, FIB_PROTOCOL, 0, flush_note, &flush);
		for (size_t i = 0; i < flush.count; i++) {
			struct fib_route route = route_key_fib(&flush.keys[i]);

			fib_delete(&batch, &route);
		}
		free(flush.keys);
		if (fib_finish(&batch) || (!flush.count && !flush.failed))
			return batch.error;
	}
	log_error("routes keep coming back; stop whatever adds those of protocol %d", FIB_PROTOCOL);
	return -EBUSY;
}
