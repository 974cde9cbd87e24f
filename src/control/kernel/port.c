/* SPDX-License-Identifier: BSD-3-Clause */
/* A port's TAP, with its addresses and default routes. Control thread. */
#include <linux/if_tun.h>
#include <sys/ioctl.h>

#include "internal.h"

int port_restore(struct kernel *kernel, const struct link *link)
{
	const struct fib_target target = { link->name, link->ifindex, METRIC_GATEWAY + link->id };
	int error = link_add_addresses(kernel, link, &link->addresses);

	for (size_t i = 0; !error && i < ARRAY_SIZE(link->gateways); i++)
		if (link->gateways[i].family)
			error = fib_add_default(&kernel->netlink, &target, &link->gateways[i]);
	return error;
}

static int port_configure(struct kernel *kernel, struct link *link, const struct config_port *port,
			  const uint8_t *mac)
{
	bool ipv6 = port->gateways[1].family != 0;
	int error;

	link->mtu = link->kernel_mtu = port->mtu;
	memcpy(link->gateways, port->gateways, sizeof(link->gateways));
	for (size_t i = 0; i < port->addresses.count; i++) {
		prefix_set_add(&link->addresses, &port->addresses.items[i]);
		ipv6 |= port->addresses.items[i].addr.family == AF_INET6;
	}
	if (link->addresses.failed)
		return memory_short("a port's addresses");

	/* The kernel solicits no neighbour while its link-local address is still being checked. */
	link_sysctl(link, "ipv6", "accept_dad", 0);
	if (ipv6)
		link_sysctl(link, "ipv6", "disable_ipv6", 0);

	error = link_set_mtu(kernel, link, port->mtu);
	if (!error)
		error = link_start(kernel, link, mac);
	return error ? error : port_restore(kernel, link);
}

int kernel_port_add(struct kernel *kernel, unsigned int id, const struct config_port *port,
		    const uint8_t mac[6])
{
	struct link *link = &kernel->links[id];
	int error = link_create(link, port->name);

	if (error)
		return error;
	error = port_configure(kernel, link, port, mac);
	if (!error)
		return link->fd;
	link_destroy(link);
	return error;
}

void kernel_port_carrier(struct kernel *kernel, unsigned int id, bool up)
{
	const struct link *link = &kernel->links[id];
	int carrier = up;

	if (link->ifindex && ioctl(link->fd, TUNSETCARRIER, &carrier) < 0)
		log_limited(LOG_WARNING, "%s: cannot set the carrier: %s", link->name,
			    strerror(errno));
}
