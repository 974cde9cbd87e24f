/* SPDX-License-Identifier: BSD-3-Clause */
/* The guards that keep clear text in when the daemon is gone. Main thread, or control thread. */
#include <arpa/inet.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/pkt_cls.h>
#include <linux/pkt_sched.h>

#include "fib.h"
#include "internal.h"
#include "moonlane/device.h"
#include "moonlane/log.h"

/* Early, but not 1, which others like to take: one priority holds one kind of filter only. */
#define DROP_PRIORITY 7
#define DROP_HANDLE FIB_PROTOCOL
#define INGRESS TC_H_MAKE(TC_H_CLSACT, TC_H_MIN_INGRESS)
#define EGRESS TC_H_MAKE(TC_H_CLSACT, TC_H_MIN_EGRESS)

#define REMOVAL_ROUNDS 8

static struct tcmsg *tc_request(struct request *request, uint16_t type, uint16_t flags,
				unsigned int ifindex, uint32_t parent)
{
	struct tcmsg *tc = request_start(request, type, flags, sizeof(*tc));

	tc->tcm_ifindex = (int)ifindex;
	tc->tcm_parent = parent;
	return tc;
}

static int clsact_change(struct netlink *netlink, uint16_t type, uint16_t flags,
			 unsigned int ifindex)
{
	struct request request;

	tc_request(&request, type, flags, ifindex, TC_H_CLSACT)->tcm_handle = TC_H_MAJ(TC_H_CLSACT);
	mnl_attr_put_strz(&request.header, TCA_KIND, "clsact");
	return netlink_call(netlink, &request, NULL, NULL);
}

static void drop_request(struct request *request, uint16_t type, uint16_t flags,
			 unsigned int ifindex)
{
	struct tcmsg *tc = tc_request(request, type, flags, ifindex, INGRESS);

	tc->tcm_handle = DROP_HANDLE;
	tc->tcm_info = TC_H_MAKE(DROP_PRIORITY << 16, htons(ETH_P_ALL));
	mnl_attr_put_strz(&request->header, TCA_KIND, "bpf");
}

/* Without NLM_F_EXCL, the kernel swaps a filter that an earlier run left in one step. */
static int drop_add(struct netlink *netlink, unsigned int ifindex)
{
	const struct sock_filter program[] = { BPF_STMT(BPF_RET | BPF_K, TC_ACT_SHOT) };
	struct request request;
	struct nlattr *options;

	drop_request(&request, RTM_NEWTFILTER, NLM_F_CREATE, ifindex);
	options = mnl_attr_nest_start(&request.header, TCA_OPTIONS);
	mnl_attr_put_u16(&request.header, TCA_BPF_OPS_LEN, ARRAY_SIZE(program));
	mnl_attr_put(&request.header, TCA_BPF_OPS, sizeof(program), program);
	mnl_attr_put_u32(&request.header, TCA_BPF_FLAGS, TCA_BPF_FLAG_ACT_DIRECT);
	mnl_attr_nest_end(&request.header, options);
	return netlink_call(netlink, &request, NULL, NULL);
}

void guards_interface(const struct config_port *port, char name[IFNAMSIZ])
{
	if (!device_interface(&(struct device_spec){ port->kind, port->device, port->mtu }, name))
		name[0] = '\0';
}

int guards_set_drop(struct netlink *netlink, const char *port, const char *interface,
		    unsigned int ifindex)
{
	int error = clsact_change(netlink, RTM_NEWQDISC, NLM_F_CREATE | NLM_F_EXCL, ifindex);

	if (!error || error == -EEXIST)
		error = drop_add(netlink, ifindex);
	if (error)
		log_error("%s: cannot set the ingress drop on %s: %s; it needs the modules "
			  "sch_ingress and cls_bpf, and filter priority %d free",
			  port, interface, netlink->reason, DROP_PRIORITY);
	return error;
}

static int drop_set(struct netlink *netlink, const struct config_port *port)
{
	char interface[IFNAMSIZ];
	unsigned int ifindex;

	guards_interface(port, interface);
	if (!interface[0])
		return 0;
	ifindex = if_nametoindex(interface);
	if (ifindex)
		return guards_set_drop(netlink, port->name, interface, ifindex);
	log_error("%s: there is no interface %s; `ip link` lists those that Device can name",
		  port->name, interface);
	return -ENODEV;
}

static void filter_note(UNUSED const struct nlmsghdr *message, void *context)
{
	*(bool *)context = true;
}

static bool filters_exist(struct netlink *netlink, unsigned int ifindex, uint32_t parent)
{
	struct request request;
	bool found = false;

	tc_request(&request, RTM_GETTFILTER, NLM_F_DUMP, ifindex, parent);
	return netlink_call(netlink, &request, filter_note, &found) != 0 || found;
}

static int drop_remove(struct netlink *netlink, const struct config_port *port)
{
	char interface[IFNAMSIZ];
	struct request request;
	unsigned int ifindex;
	int error;

	guards_interface(port, interface);
	ifindex = interface[0] ? if_nametoindex(interface) : 0;
	if (!ifindex)
		return 0;
	drop_request(&request, RTM_DELTFILTER, 0, ifindex);
	error = netlink_call(netlink, &request, NULL, NULL);
	if (error == -ENOENT || error == -EINVAL) /* no such filter, or no qdisc at all */
		return 0;
	if (error)
		log_error("%s: cannot remove the ingress drop from %s: %s", port->name, interface,
			  netlink->reason);
	else if (!filters_exist(netlink, ifindex, INGRESS) &&
		 !filters_exist(netlink, ifindex, EGRESS))
		clsact_change(netlink, RTM_DELQDISC, 0, ifindex);
	return error;
}

void guards_collect(const struct prefix_list *addresses, const struct prefix_list *routed,
		    struct prefix_set *guards)
{
	for (size_t i = 0; addresses && i < addresses->count; i++) {
		struct prefix network = addresses->items[i];

		prefix_mask(&network);
		if (fib_takes(&network) && network.len < family_bits(network.addr.family))
			prefix_set_add(guards, &network);
	}
	for (size_t i = 0; routed && i < routed->count; i++)
		if (fib_takes(&routed->items[i]))
			prefix_set_add(guards, &routed->items[i]);
}

static int blackholes_set(struct netlink *netlink, const struct config *config)
{
	struct prefix_set guards = { 0 };
	int error;

	for (size_t i = 0; i < config->tunnel_count; i++) {
		const struct config_tunnel *tunnel = &config->tunnels[i];

		guards_collect(&tunnel->addresses, NULL, &guards);
		for (size_t j = 0; tunnel->table && j < tunnel->peer_count; j++)
			guards_collect(NULL, &tunnel->peers[j].allowed_ips, &guards);
	}
	error = guards.failed ? memory_short("the guard routes")
			      : fib_add(netlink, &fib_guard, &guards);
	prefix_set_clear(&guards);
	return error;
}

static void blackhole_note(const struct nlmsghdr *message, void *context)
{
	struct route_message route;

	if (route_parse(message, NULL, &route) && path_is_guard(&route.key, &route.path))
		prefix_set_add(context, &route.key.prefix);
}

/* A dump can miss routes while others change the table, so go on until one finds nothing. */
static int blackholes_remove(struct netlink *netlink)
{
	for (int round = 0; round < REMOVAL_ROUNDS; round++) {
		struct prefix_set found = { 0 };
		int error = netlink_dump(netlink, RTM_GETROUTE, sizeof(struct rtmsg), AF_UNSPEC,
					 blackhole_note, &found);
		bool finished = !found.count && !found.failed;

		if (error)
			log_error("cannot list the routes: %s", netlink->reason);
		else
			error = fib_remove(netlink, &fib_guard, &found);
		prefix_set_clear(&found);
		if (error || finished)
			return error;
	}
	log_error("guard routes keep coming back; stop whatever adds routes of protocol %d",
		  FIB_PROTOCOL);
	return -EBUSY;
}

static int guards_open(struct netlink *netlink)
{
	int error = netlink_open(netlink);

	if (error)
		log_error("cannot open a netlink socket: %s", netlink->reason);
	return error;
}

int guards_set(const struct config *config)
{
	struct netlink netlink;
	int error = guards_open(&netlink);

	if (!error)
		error = blackholes_set(&netlink, config);
	for (size_t i = 0; !error && i < config->port_count; i++)
		error = drop_set(&netlink, &config->ports[i]);
	netlink_close(&netlink);
	return error;
}

int guards_remove(const struct config *config)
{
	struct netlink netlink;
	int error = guards_open(&netlink);

	if (!error)
		error = blackholes_remove(&netlink);
	for (size_t i = 0; !error && i < config->port_count; i++)
		error = drop_remove(&netlink, &config->ports[i]);
	netlink_close(&netlink);
	return error;
}
