/* SPDX-License-Identifier: BSD-3-Clause */
/* The settings of a kernel interface that serves as a port. Main and control threads. */
#include "interface.h"

#include <errno.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if_arp.h>
#include <string.h>
#include <sys/ioctl.h>

#include "moonlane/log.h"

static int interface_ask(const struct interface *interface, unsigned long command,
			 struct ifreq *request)
{
	memcpy(request->ifr_name, interface->name, IFNAMSIZ);
	return ioctl(interface->fd, command, request) < 0 ? -errno : 0;
}

static int interface_ethtool(const struct interface *interface, void *command)
{
	return interface_ask(interface, SIOCETHTOOL, &(struct ifreq){ .ifr_data = command });
}

/* Returns whether that changed it, or an error. */
static int interface_set_up(const struct interface *interface, bool up)
{
	struct ifreq request = { 0 };
	int error = interface_ask(interface, SIOCGIFFLAGS, &request);

	if (error || !!(request.ifr_flags & IFF_UP) == up)
		return error;
	request.ifr_flags ^= IFF_UP;
	error = interface_ask(interface, SIOCSIFFLAGS, &request);
	return error ? error : 1;
}

/* Likewise. An interface that knows no such flags has no LRO. */
static int interface_set_lro(const struct interface *interface, bool on)
{
	struct ethtool_value flags = { .cmd = ETHTOOL_GFLAGS };

	if (interface_ethtool(interface, &flags) < 0 || !!(flags.data & ETH_FLAG_LRO) == on)
		return 0;
	flags = (struct ethtool_value){ .cmd = ETHTOOL_SFLAGS, .data = flags.data ^ ETH_FLAG_LRO };
	int error = interface_ethtool(interface, &flags);
	return error ? error : 1;
}

int interface_index(const struct interface *interface)
{
	struct ifreq request = { 0 };

	return interface_ask(interface, SIOCGIFINDEX, &request) < 0 ? 0 : request.ifr_ifindex;
}

static int interface_identify(struct interface *interface)
{
	struct ifreq request = { 0 };

	interface->index = interface_index(interface);
	if (!interface->index || interface_ask(interface, SIOCGIFHWADDR, &request) < 0) {
		log_error("device %s: there is no such interface; `ip link` shows those there are",
			  interface->name);
		return -ENODEV;
	}
	if (request.ifr_hwaddr.sa_family != ARPHRD_ETHER) {
		log_error("device %s: it is not an Ethernet interface; name one that is",
			  interface->name);
		return -EPROTONOSUPPORT;
	}
	memcpy(interface->mac, request.ifr_hwaddr.sa_data, ETHER_ADDR_LEN);
	return 0;
}

static int interface_raise_mtu(struct interface *interface)
{
	struct ifreq request = { 0 };
	int error = interface_ask(interface, SIOCGIFMTU, &request);
	int old = request.ifr_mtu;

	if (!error && old < (int)interface->mtu) {
		request.ifr_mtu = (int)interface->mtu;
		error = interface_ask(interface, SIOCSIFMTU, &request);
		interface->old_mtu = error ? 0 : old;
	}
	if (error)
		log_error("device %s: its MTU of %d cannot be raised to %u (%s); lower the port's "
			  "MTU",
			  interface->name, old, interface->mtu, strerror(-error));
	return error;
}

int interface_claim(struct interface *interface)
{
	interface->old_mtu = 0;
	interface->was_down = interface->had_lro = false;

	int error = interface_identify(interface);
	if (!error)
		error = interface_raise_mtu(interface);
	if (error)
		return error;

	/* GRO can be undone exactly, and so stays on. LRO loses the frames' boundaries. */
	int changed = interface_set_lro(interface, false);
	if (changed < 0)
		log_warning(
			"device %s: LRO cannot be turned off (%s), and TCP through it may stall",
			interface->name, strerror(-changed));
	interface->had_lro = changed > 0;

	changed = interface_set_up(interface, true);
	if (changed < 0) {
		log_error("device %s: cannot bring it up (%s); try `ip link set %s up`",
			  interface->name, strerror(-changed), interface->name);
		return changed;
	}
	interface->was_down = changed;
	return 0;
}

void interface_release(struct interface *interface)
{
	if (interface_index(interface) != interface->index)
		return;
	if (interface->was_down)
		interface_set_up(interface, false);
	if (interface->had_lro)
		interface_set_lro(interface, true);
	if (interface->old_mtu)
		interface_ask(interface, SIOCSIFMTU,
			      &(struct ifreq){ .ifr_mtu = interface->old_mtu });
}

void interface_link(const struct interface *interface, struct device_status *status)
{
	struct ethtool_value link = { .cmd = ETHTOOL_GLINK };
	struct ethtool_cmd settings = { .cmd = ETHTOOL_GSET };
	struct ifreq request = { 0 };

	/* IFF_RUNNING follows the carrier up to a second late, so it is the second choice. */
	if (interface_ethtool(interface, &link) == 0)
		status->link_up = link.data;
	else if (interface_ask(interface, SIOCGIFFLAGS, &request) == 0)
		status->link_up = request.ifr_flags & IFF_RUNNING;

	if (status->link_up && interface_ethtool(interface, &settings) == 0) {
		uint32_t mbps = (uint32_t)settings.speed_hi << 16 | settings.speed;

		status->mbps = mbps == (uint32_t)SPEED_UNKNOWN ? 0 : mbps;
	}
}
