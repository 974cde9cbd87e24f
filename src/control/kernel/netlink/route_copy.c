/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Keeps copies of a few routes in a table of their own. Main or control thread.
 *
 * A copy's metric is its rank, from 1. IPv6 would join routes of one metric into a multipath route,
 * which it does not do to those from router advertisements.
 */
#include "route_copy.h"

#include <errno.h>
#include <linux/icmpv6.h>
#include <stdlib.h>

#include "moonlane/config/config.h"
#include "moonlane/util/log.h"

#define COPIES_MAX 64

struct copy {
	struct route_key key;
	unsigned int preference, place; /* the lower the better */
	struct request *request;	/* from malloc; NULL once the kernel has refused it */
};

struct copies {
	bool (*wanted)(void *context, const struct route_message *route);
	void *context;
	struct copy items[COPIES_MAX];
	size_t count;
	bool failed; /* memory was short */
	struct route_key surplus[2 * COPIES_MAX];
	size_t surplus_count;
};

/* The kernel has checked the original's gateway, and need not find a way to it again. */
static uint8_t hop_flags(const struct nlattr **table)
{
	return table[RTA_GATEWAY] || table[RTA_VIA] ? RTNH_F_ONLINK : 0;
}

/* A hop on a link that is down would have the kernel refuse the whole route. */
static void multipath_put(struct nlmsghdr *request, const struct nlattr *multipath)
{
	struct nlattr *nest = mnl_attr_nest_start(request, RTA_MULTIPATH);
	const struct rtnexthop *next = mnl_attr_get_payload(multipath);

	for (int left = mnl_attr_get_payload_len(multipath);
	     left >= (int)sizeof(*next) && RTNH_OK(next, left);
	     left -= RTNH_ALIGN(next->rtnh_len), next = RTNH_NEXT(next)) {
		const struct nlattr *table[RTA_VIA + 1];
		struct rtnexthop *hop;

		if (next->rtnh_flags & RTNH_F_DEAD)
			continue;
		attributes_index(next + 1, next->rtnh_len - sizeof(*next), table,
				 ARRAY_SIZE(table));
		hop = mnl_nlmsg_put_extra_header(request, next->rtnh_len);
		memcpy(hop, next, next->rtnh_len);
		hop->rtnh_flags = hop_flags(table);
	}
	mnl_attr_nest_end(request, nest);
}

/* All but its metric. A blackhole of ours would pass for a guard, so its copy is `unreachable`. */
static void request_fill(struct request *request, const struct rtmsg *original,
			 const struct nlattr **table)
{
	static const uint16_t kept[] = { RTA_DST,     RTA_OIF,	   RTA_GATEWAY, RTA_VIA,
					 RTA_PREFSRC, RTA_METRICS, RTA_ENCAP,	RTA_ENCAP_TYPE };
	struct rtmsg *header =
		request_start(request, RTM_NEWROUTE, NLM_F_CREATE | NLM_F_REPLACE, sizeof(*header));

	*header = *original;
	header->rtm_protocol = FIB_PROTOCOL;
	header->rtm_flags = hop_flags(table);
	if (header->rtm_type == RTN_BLACKHOLE)
		header->rtm_type = RTN_UNREACHABLE;
	mnl_attr_put_u32(&request->header, RTA_TABLE, TABLE_COPIES);
	for (size_t i = 0; i < ARRAY_SIZE(kept); i++)
		if (table[kept[i]])
			mnl_attr_put(&request->header, kept[i],
				     mnl_attr_get_payload_len(table[kept[i]]),
				     mnl_attr_get_payload(table[kept[i]]));
	if (table[RTA_MULTIPATH])
		multipath_put(&request->header, table[RTA_MULTIPATH]);
	else if (table[RTA_NH_ID] && !table[RTA_OIF]) /* nexthop_compat_mode is off */
		mnl_attr_put_u32(&request->header, RTA_NH_ID, attribute_u32(table[RTA_NH_ID], 0));
}

static void original_note(const struct nlmsghdr *message, void *context)
{
	const struct nlattr *table[RTA_MAX + 1];
	struct copies *copies = context;
	struct route_message route;
	const struct rtmsg *header;
	struct request *request;
	uint8_t preference;

	if (!route_parse(message, NULL, &route) || copies->count == COPIES_MAX ||
	    !copies->wanted(copies->context, &route))
		return;
	request = malloc(sizeof(*request) + message->nlmsg_len);
	copies->failed |= !request;
	if (!request)
		return;
	header = message_parse(message, sizeof(*header), table, ARRAY_SIZE(table));
	request_fill(request, header, table);
	preference = attribute_u8(table[RTA_PREF], ICMPV6_ROUTER_PREF_MEDIUM);
	copies->items[copies->count] = (struct copy){
		.key = route.key,
		.preference = (preference != ICMPV6_ROUTER_PREF_HIGH) +
			      (preference == ICMPV6_ROUTER_PREF_LOW),
		.place = (unsigned int)copies->count,
		.request = request,
	};
	copies->count++;
}

static int copy_compare(const void *a, const void *b)
{
	const struct copy *left = a, *right = b;

	if (left->key.metric != right->key.metric)
		return left->key.metric < right->key.metric ? -1 : 1;
	if (left->preference != right->preference)
		return left->preference < right->preference ? -1 : 1;
	return left->place < right->place ? -1 : 1;
}

static void copy_add(struct netlink *netlink, struct copy *copy, uint32_t metric)
{
	unsigned int created = netlink->created;
	int error;

	mnl_attr_put_u32(&copy->request->header, RTA_PRIORITY, metric);
	error = netlink_call(netlink, copy->request, NULL, NULL);
	netlink->created = created; /* most replace their like */
	if (!error)
		return;
	if (error != -ENETDOWN && error != -ENODEV)
		log_limited(LOG_WARNING,
			    "the full tunnel's exceptions cannot use a route for %s: %s",
			    prefix_text(&copy->key.prefix).text, netlink->reason);
	free(copy->request);
	copy->request = NULL;
}

static void surplus_note(const struct nlmsghdr *message, void *context)
{
	struct copies *copies = context;
	struct route_message route;
	const struct copy *copy;

	if (!route_parse(message, NULL, &route) ||
	    copies->surplus_count == ARRAY_SIZE(copies->surplus))
		return;
	copy = route.key.metric - 1 < copies->count ? &copies->items[route.key.metric - 1] : NULL;
	if (!copy || !copy->request || prefix_compare(&copy->key.prefix, &route.key.prefix) != 0)
		copies->surplus[copies->surplus_count++] = route.key;
}

static int surplus_delete(struct netlink *netlink, const struct route_key *key)
{
	struct request request;
	struct rtmsg *header = request_start(&request, RTM_DELROUTE, 0, sizeof(*header));
	int error;

	*header = (struct rtmsg){ .rtm_family = (uint8_t)key->prefix.addr.family,
				  .rtm_dst_len = (uint8_t)key->prefix.len,
				  .rtm_protocol = FIB_PROTOCOL,
				  .rtm_scope = RT_SCOPE_NOWHERE };
	request_put_addr(&request, RTA_DST, &key->prefix.addr);
	mnl_attr_put_u32(&request.header, RTA_TABLE, TABLE_COPIES);
	mnl_attr_put_u32(&request.header, RTA_PRIORITY, key->metric);
	error = netlink_call(netlink, &request, NULL, NULL);
	if (!error || error == -ESRCH)
		return 0;
	log_limited(LOG_ERR, "cannot remove the route for %s from table %u: %s",
		    prefix_text(&key->prefix).text, TABLE_COPIES, netlink->reason);
	return error;
}

int route_copies_write(struct netlink *netlink,
		       bool (*wanted)(void *context, const struct route_message *route),
		       void *context)
{
	struct copies copies = { .wanted = wanted, .context = context };
	int error = wanted ? fib_dump(netlink, 0, RT_TABLE_MAIN, original_note, &copies) : 0;

	if (!error && copies.failed) {
		log_limited(LOG_ERR, "out of memory for the copies of the default routes");
		error = -ENOMEM;
	}
	qsort(copies.items, copies.count, sizeof(*copies.items), copy_compare);
	for (uint32_t i = 0; i < copies.count && !error; i++)
		copy_add(netlink, &copies.items[i], i + 1);
	if (!error)
		error = fib_dump(netlink, FIB_PROTOCOL, TABLE_COPIES, surplus_note, &copies);
	for (size_t i = 0; i < copies.surplus_count && !error; i++)
		error = surplus_delete(netlink, &copies.surplus[i]);
	for (size_t i = 0; i < copies.count; i++)
		free(copies.items[i].request);
	return error;
}
