/* SPDX-License-Identifier: BSD-3-Clause */
/* Makes and sets up a TAP or TUN interface. Control thread. */
#include <fcntl.h>
#include <linux/if_ether.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "control/kernel/netlink/tuntap.h"
#include "internal.h"
#include "moonlane/util/background.h"

#define QUEUE_LENGTH 4096 /* packets that wait while the host thread is off its CPU */

int link_create(struct kernel *kernel, struct link *link, const char *name)
{
	bool adopted;
	int fd = tuntap_open(&kernel->netlink, name, link->is_port, kernel->instance, &adopted);
	int error = 0;

	if (fd < 0)
		return fd;
	snprintf(link->name, sizeof(link->name), "%s", name);
	link->fd = fd;
	link->untouched = !adopted;
	kernel->mirror.dump_due |= adopted;
	kernel->mirror.addresses_due = true;
	link->ifindex = netlink_ifindex(&kernel->netlink, name);
	if (!link->ifindex) {
		error = -ENODEV;
		log_error("%s: the interface was deleted as soon as it was made", name);
	}
	/*
	 * An earlier run's routes may be outdated or in the wrong order, so they are deleted and
	 * written anew. The guards block the traffic meanwhile.
	 */
	if (!error && adopted)
		error = fib_flush(&kernel->netlink, link->ifindex);
	if (!error && adopted)
		error = addresses_adopt(kernel, link);
	/*
	 * Otherwise, deleting an address also deletes its successor on the same network, and all
	 * routes.
	 */
	if (!error)
		link_sysctl(link, "ipv4/conf", "promote_secondaries", 1);
	else
		link_destroy(link);
	return error;
}

/* The call waits for the lock over the host's network, so it is made only once. */
void link_persist(const struct kernel *kernel, struct link *link)
{
	if (kernel->persistent && !link->persistent)
		link->persistent = tuntap_persist(link->fd, true) == 0;
}

void link_setup_clear(struct link_setup *setup)
{
	prefix_set_clear(&setup->addresses);
	prefix_set_clear(&setup->claims);
	prefix_set_clear(&setup->table_claims);
	*setup = (struct link_setup){ 0 };
}

static void prefixes_subtract(struct prefix_set *set, const struct prefix_set *deleted)
{
	size_t kept = 0;

	if (!deleted->count)
		return;
	for (size_t i = 0; i < set->count; i++)
		if (!prefix_set_has(deleted, &set->items[i]))
			set->items[kept++] = set->items[i];
	set->count = kept;
}

bool prefix_is_in_network(const struct link_setup *setup, const struct prefix *prefix,
			  struct prefix *network)
{
	*network = (struct prefix){ 0 };
	for (size_t i = 0; i < setup->addresses.count; i++) {
		struct prefix each = setup->addresses.items[i];

		prefix_mask(&each);
		if (each.len >= network->len && prefix_holds(&each, prefix))
			*network = each;
	}
	return network->addr.family && network->len < prefix->len && !setup->routing.table_main;
}

/* A route that wg-quick would not make must not hide a hook's, or its change to the network's. */
static void hiding_claims_subtract(struct link_setup *setup, const struct link *link)
{
	struct prefix_set *claims = &setup->claims;
	struct prefix network;
	size_t kept = 0;

	if (!link->added.count && !link->deleted.claims.count)
		return;
	for (size_t i = 0; i < claims->count; i++)
		if (!prefix_is_in_network(setup, &claims->items[i], &network) ||
		    !(prefix_set_has(&link->added, &claims->items[i]) ||
		      prefix_set_has(&link->deleted.claims, &network)))
			claims->items[kept++] = claims->items[i];
	claims->count = kept;
}

void link_setup_subtract(struct link_setup *setup, const struct link *link)
{
	prefixes_subtract(&setup->addresses, &link->deleted.addresses);
	prefixes_subtract(&setup->claims, &link->deleted.claims);
	prefixes_subtract(&setup->table_claims, &link->deleted.table_claims);
	hiding_claims_subtract(setup, link);
}

/* The kernel then searches all its routes for the interface's, and waits for a grace period. */
static int descriptor_close(void *fd)
{
	return close(*(int *)fd);
}

void link_destroy(struct link *link)
{
	int fd = link->name[0] ? link->fd : -1;

	link_setup_clear(&link->setup);
	link_setup_clear(&link->former);
	link_setup_clear(&link->deleted);
	prefix_set_clear(&link->added);
	free(link->routes.items);
	free(link->former_routes.items);
	for (size_t i = 0; i < ARRAY_SIZE(link->usable); i++)
		prefix_set_clear(&link->usable[i]);
	*link = (struct link){ .id = link->id, .is_port = link->is_port };
	if (fd >= 0)
		background_run(descriptor_close, &fd);
}

struct link *link_find(struct kernel *kernel, unsigned int ifindex)
{
	for (size_t i = 0; ifindex && i < LINKS_MAX; i++)
		if (kernel->links[i].ifindex == ifindex)
			return &kernel->links[i];
	return NULL;
}

struct setting {
	char path[128], text[16];
};

/* Not by dprintf, which allocates. Many settings take the lock over the host's network. */
static int setting_write(void *argument)
{
	const struct setting *setting = argument;
	int fd = open(setting->path, O_WRONLY | O_CLOEXEC), error;

	if (fd < 0)
		return errno == ENOENT ? 0 : -errno; /* a kernel without IPv6 */
	error = write(fd, setting->text, strlen(setting->text)) < 0 ? -errno : 0;
	close(fd);
	return error;
}

void link_sysctl(struct link *link, const char *group, const char *name, int value)
{
	struct setting setting;
	int error;

	snprintf(setting.text, sizeof(setting.text), "%d\n", value);
	snprintf(setting.path, sizeof(setting.path), "/proc/sys/net/%s/%s/%s", group, link->name,
		 name);
	error = background_call(setting_write, &setting);
	if (error && !link->sysctl_failed)
		log_warning("cannot set %s to %d: %s; let the daemon write below /proc/sys/net",
			    setting.path, value, strerror(-error));
	link->sysctl_failed |= error;
}

void link_yield(struct link *link, bool yields)
{
	link_sysctl(link, "ipv4/conf", "ignore_routes_with_linkdown", yields);
	link_sysctl(link, "ipv6/conf", "ignore_routes_with_linkdown", yields);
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
	netlink_call(&kernel->link_queries, &request, NULL, NULL);
}

int link_start(struct kernel *kernel, struct link *link, const uint8_t *mac)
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
	link->up = !error;
	return error;
}

/*
 * A port takes frames for its device's MAC alone, so its TAP must answer ARP with that one. But
 * udev gives a new virtual interface a MAC of its own making, at times after we have set ours.
 */
void link_keep_mac(const struct link *link)
{
	struct ifreq request = { 0 };

	if (!link->is_port || tuntap_ioctl(link->fd, SIOCGIFHWADDR, (uintptr_t)&request) != 0 ||
	    memcmp(request.ifr_hwaddr.sa_data, link->mac, sizeof(link->mac)) == 0)
		return;
	memcpy(request.ifr_hwaddr.sa_data, link->mac, sizeof(link->mac));
	if (tuntap_ioctl(link->fd, SIOCSIFHWADDR, (uintptr_t)&request) != 0)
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

const struct link *link_lent(struct kernel *kernel)
{
	for (unsigned int id = 0; id < TUNNELS_MAX; id++)
		if (tunnel_link(kernel, id)->setup.routing.hold == HOLD_LENT)
			return tunnel_link(kernel, id);
	return NULL;
}
