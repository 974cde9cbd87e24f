/* SPDX-License-Identifier: BSD-3-Clause */
/* Makes and sets up a TAP or TUN interface. Control thread. */
#include <fcntl.h>
#include <linux/if_tun.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "internal.h"

#define QUEUE_LENGTH 4096 /* packets that wait while the host thread is off its CPU */

static const char *create_remedy(int error)
{
	switch (error) {
	case EBUSY:
		return "an interface of that name exists: remove it, or choose another name";
	case EPERM:
	case EACCES:
		return "run as root, or with CAP_NET_ADMIN and access to /dev/net/tun";
	case ENOENT:
	case ENODEV:
		return "load the tun module, and see that /dev/net/tun exists";
	default:
		return "check its name";
	}
}

int link_create(struct link *link, const char *name)
{
	struct ifreq request = {
		.ifr_flags =
			(short)((link->is_port ? IFF_TAP : IFF_TUN) | IFF_NO_PI | IFF_TUN_EXCL),
	};
	int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC), error;

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	if (fd >= 0 && ioctl(fd, TUNSETIFF, &request) == 0) {
		link->ifindex = if_nametoindex(request.ifr_name);
		if (link->ifindex) {
			memcpy(link->name, request.ifr_name, sizeof(link->name));
			link->fd = fd;
			return 0;
		}
	}
	error = errno;
	log_error("cannot create the interface %s: %s; %s", name, strerror(error),
		  create_remedy(error));
	if (fd >= 0)
		close(fd);
	return -error;
}

void link_destroy(struct link *link)
{
	if (link->name[0])
		close(link->fd);
	prefix_set_clear(&link->addresses);
	prefix_set_clear(&link->routed);
	prefix_set_clear(&link->guards);
	for (size_t i = 0; i < ARRAY_SIZE(link->usable); i++)
		prefix_set_clear(&link->usable[i]);
	*link = (struct link){ .id = link->id, .is_port = link->is_port };
}

struct link *link_find(struct kernel *kernel, unsigned int ifindex)
{
	for (size_t i = 0; ifindex && i < LINKS_MAX; i++)
		if (kernel->links[i].ifindex == ifindex)
			return &kernel->links[i];
	return NULL;
}

void link_sysctl(const struct link *link, const char *group, const char *setting, int value)
{
	char path[128];
	int fd;

	snprintf(path, sizeof(path), "/proc/sys/net/%s/%s/%s", group, link->name, setting);
	fd = open(path, O_WRONLY | O_CLOEXEC);
	if (fd < 0 && errno == ENOENT) /* a kernel without IPv6 */
		return;
	if (fd < 0 || dprintf(fd, "%d\n", value) < 0)
		log_warning("cannot set %s to %d: %s; let the daemon write below /proc/sys/net",
			    path, value, strerror(errno));
	if (fd >= 0)
		close(fd);
}

static struct ifinfomsg *link_request(struct request *request, const struct link *link)
{
	struct ifinfomsg *header = request_start(request, RTM_SETLINK, 0, sizeof(*header));

	header->ifi_index = (int)link->ifindex;
	return header;
}

void link_query(struct kernel *kernel, const struct link *link)
{
	struct request request;
	struct ifinfomsg *header = request_start(&request, RTM_GETLINK, 0, sizeof(*header));

	header->ifi_index = (int)link->ifindex;
	netlink_call(&kernel->netlink, &request, NULL, NULL);
}

int link_start(struct kernel *kernel, const struct link *link, const uint8_t *mac)
{
	struct request request;
	struct ifinfomsg *header = link_request(&request, link);
	int error;

	header->ifi_flags = header->ifi_change = IFF_UP;
	mnl_attr_put_u32(&request.header, IFLA_TXQLEN, QUEUE_LENGTH);
	if (mac)
		mnl_attr_put(&request.header, IFLA_ADDRESS, ETH_ALEN, mac);
	error = netlink_call(&kernel->netlink, &request, NULL, NULL);
	if (error)
		log_error("%s: cannot bring the interface up: %s", link->name,
			  kernel->netlink.reason);
	return error;
}

/*
 * A port takes frames for its device's MAC alone, so its TAP must answer ARP with that one. But
 * udev gives a new virtual interface a MAC of its own making, at times after we have set ours.
 */
void link_keep_mac(const struct link *link)
{
	struct ifreq request = { 0 };

	if (!link->is_port || ioctl(link->fd, SIOCGIFHWADDR, &request) != 0 ||
	    memcmp(request.ifr_hwaddr.sa_data, link->mac, sizeof(link->mac)) == 0)
		return;
	memcpy(request.ifr_hwaddr.sa_data, link->mac, sizeof(link->mac));
	if (ioctl(link->fd, SIOCSIFHWADDR, &request) != 0)
		log_limited(LOG_ERR, "%s: cannot restore its MAC: %s; restart moonlane", link->name,
			    strerror(errno));
}

int link_set_mtu(struct kernel *kernel, const struct link *link, unsigned int mtu)
{
	struct request request;
	int error;

	link_request(&request, link);
	mnl_attr_put_u32(&request.header, IFLA_MTU, mtu);
	error = netlink_call(&kernel->netlink, &request, NULL, NULL);
	if (error)
		log_error("%s: cannot set the MTU to %u: %s", link->name, mtu,
			  kernel->netlink.reason);
	return error;
}

int link_address(struct kernel *kernel, const struct link *link, uint16_t type,
		 const struct prefix *address)
{
	bool adding = type == RTM_NEWADDR;
	struct request request;
	struct ifaddrmsg *header = request_start(
		&request, type, adding ? NLM_F_CREATE | NLM_F_EXCL : 0, sizeof(*header));
	int error;

	*header = (struct ifaddrmsg){
		.ifa_family = (uint8_t)address->addr.family,
		.ifa_prefixlen = (uint8_t)address->len,
		.ifa_flags = address->addr.family == AF_INET6 ? IFA_F_NODAD : 0,
		.ifa_index = link->ifindex,
	};
	request_put_addr(&request, IFA_LOCAL, &address->addr);
	request_put_addr(&request, IFA_ADDRESS, &address->addr);
	error = netlink_call(&kernel->netlink, &request, NULL, NULL);
	return error == (adding ? -EEXIST : -EADDRNOTAVAIL) ? 0 : error;
}

int link_add_addresses(struct kernel *kernel, const struct link *link,
		       const struct prefix_set *addresses)
{
	for (size_t i = 0; i < addresses->count; i++) {
		const struct prefix *address = &addresses->items[i];
		int error = link_address(kernel, link, RTM_NEWADDR, address);

		if (!error)
			continue;
		log_error("%s: cannot add the address %s: %s%s", link->name,
			  prefix_text(address).text, kernel->netlink.reason,
			  address->addr.family == AF_INET6
				  ? "; it needs IPv6 in the kernel, and an MTU of 1280 or more"
				  : "");
		return error;
	}
	return 0;
}
