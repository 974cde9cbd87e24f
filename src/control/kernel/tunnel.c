/* SPDX-License-Identifier: BSD-3-Clause */
/* A tunnel's TUN, with its addresses, its routes and their guards. Control thread. */
#include <sodium.h>

#include "internal.h"

static struct link *tunnel_link(struct kernel *kernel, unsigned int id)
{
	return &kernel->links[PORTS_MAX + id];
}

/*
 * The link-local address also tells whether the TUN has IPv6. Without it the fast path has no
 * IPv6 route either, and the guards drop those packets.
 */
static int routes_change(struct kernel *kernel, const struct link *link, uint16_t type,
			 const struct prefix_set *routed)
{
	const struct fib_target target = { link->name, link->ifindex, METRIC_TUNNEL + link->id };
	bool adding = type == RTM_NEWROUTE, left_out = false;
	bool ipv6 = !adding || link_address(kernel, link, RTM_NEWADDR, &link->link_local) == 0;
	struct prefix_set routes = { 0 };
	int error;

	for (size_t i = 0; i < routed->count; i++) {
		if (!fib_takes(&routed->items[i]))
			continue;
		if (ipv6 || routed->items[i].addr.family == AF_INET)
			prefix_set_add(&routes, &routed->items[i]);
		else
			left_out = true;
	}
	if (left_out)
		log_warning("%s: its IPv6 AllowedIPs get no routes; they need IPv6 in the kernel, "
			    "and an MTU of 1280 or more",
			    link->name);
	if (routes.failed)
		error = memory_short("a tunnel's routes");
	else
		error = (adding ? fib_add : fib_remove)(&kernel->netlink, &target, &routes);
	prefix_set_clear(&routes);
	return error;
}

int tunnel_restore(struct kernel *kernel, const struct link *link)
{
	int error = link_add_addresses(kernel, link, &link->addresses);

	return error ? error : routes_change(kernel, link, RTM_NEWROUTE, &link->routed);
}

int kernel_tunnel_add(struct kernel *kernel, unsigned int id, const char *name)
{
	struct link *link = tunnel_link(kernel, id);
	int error = link_create(link, name);

	if (error)
		return error;
	link->link_local = (struct prefix){ { .bytes = { 0xfe, 0x80 }, .family = AF_INET6 }, 64 };
	randombytes_buf(link->link_local.addr.bytes + 8, 8);

	/* Else a new address goes with the old one of its network, and all routes with both. */
	link_sysctl(link, "ipv4/conf", "promote_secondaries", 1);
	link_sysctl(link, "ipv6/conf", "accept_ra", 0); /* no peer configures this host */
	link_sysctl(link, "ipv6/conf", "addr_gen_mode", IN6_ADDR_GEN_MODE_NONE);
	link_sysctl(link, "ipv6/conf", "disable_ipv6", 0);

	error = link_start(kernel, link, NULL);
	if (!error)
		error = tunnel_restore(kernel, link);
	if (!error)
		return link->fd;
	link_destroy(link);
	return error;
}

/* The values that kernel_tunnel_set moves between, or the difference of two such. */
struct setup {
	struct prefix_set addresses, routed, guards;
};

static bool setup_failed(const struct setup *setup)
{
	return setup->addresses.failed || setup->routed.failed || setup->guards.failed;
}

static void setup_clear(struct setup *setup)
{
	prefix_set_clear(&setup->addresses);
	prefix_set_clear(&setup->routed);
	prefix_set_clear(&setup->guards);
}

static struct setup setup_from(const struct prefix_list *addresses,
			       const struct prefix_list *routed)
{
	struct setup setup = { 0 };

	for (size_t i = 0; addresses && i < addresses->count; i++)
		prefix_set_add(&setup.addresses, &addresses->items[i]);
	for (size_t i = 0; routed && i < routed->count; i++)
		prefix_set_add(&setup.routed, &routed->items[i]);
	guards_collect(addresses, routed, &setup.guards);
	prefix_set_sort(&setup.routed);
	prefix_set_sort(&setup.guards);
	return setup;
}

static struct setup setup_subtract(const struct setup *setup, const struct setup *except)
{
	struct prefix_set none = { 0 }, sorted = { 0 };
	struct setup rest = { 0 };

	prefix_set_subtract(&except->addresses, &none, &sorted);
	prefix_set_sort(&sorted);
	prefix_set_subtract(&setup->addresses, &sorted, &rest.addresses);
	prefix_set_subtract(&setup->routed, &except->routed, &rest.routed);
	prefix_set_subtract(&setup->guards, &except->guards, &rest.guards);
	rest.addresses.failed |= sorted.failed;
	prefix_set_clear(&sorted);
	return rest;
}

static int setup_add(struct kernel *kernel, const struct link *link, const struct setup *added)
{
	int error = fib_add(&kernel->netlink, &fib_guard, &added->guards);

	if (!error)
		error = link_add_addresses(kernel, link, &added->addresses);
	return error ? error : routes_change(kernel, link, RTM_NEWROUTE, &added->routed);
}

/*
 * Guards go only at the next sync or turn of the loop. A prefix that a reload moves from one tunnel
 * to another is thus never without one, whichever tunnel is set first.
 */
static void guards_release(struct kernel *kernel, const struct prefix_set *guards)
{
	for (size_t i = 0; i < guards->count; i++)
		prefix_set_add(&kernel->released_guards, &guards->items[i]);
}

static int setup_remove(struct kernel *kernel, const struct link *link, const struct setup *removed)
{
	for (size_t i = 0; i < removed->addresses.count; i++)
		link_address(kernel, link, RTM_DELADDR, &removed->addresses.items[i]);
	guards_release(kernel, &removed->guards);
	return routes_change(kernel, link, RTM_DELROUTE, &removed->routed);
}

/* Takes over `wanted`, and leaves the former values in it; or undoes what it did, and fails. */
static int tunnel_move(struct kernel *kernel, struct link *link, struct setup *wanted, bool *lossy)
{
	struct setup current = { link->addresses, link->routed, link->guards };
	struct setup added = setup_subtract(wanted, &current);
	struct setup removed = setup_subtract(&current, wanted);
	int error;

	if (setup_failed(wanted) || setup_failed(&added) || setup_failed(&removed)) {
		error = memory_short("a tunnel's routes");
	} else if ((error = setup_add(kernel, link, &added)) != 0) {
		setup_remove(kernel, link, &added);
		*lossy = true;
	} else {
		link->addresses = wanted->addresses;
		link->routed = wanted->routed;
		link->guards = wanted->guards;
		*wanted = current;
		error = setup_remove(kernel, link, &removed);
		*lossy |= removed.addresses.count > 0;
	}
	setup_clear(&added);
	setup_clear(&removed);
	return error;
}

int kernel_tunnel_set(struct kernel *kernel, unsigned int id, unsigned int mtu,
		      const struct prefix_list *addresses, const struct prefix_list *routed)
{
	const unsigned int ipv6_mtu_min = 1280;
	struct link *link = tunnel_link(kernel, id);
	/* Whether the kernel has dropped more than we asked: with IPv6, or with an address. */
	bool lossy = link->mtu && link->mtu < ipv6_mtu_min && mtu >= ipv6_mtu_min;
	struct setup wanted;
	int error = mtu == link->mtu ? 0 : link_set_mtu(kernel, link, mtu);

	if (error)
		return error;
	wanted = setup_from(addresses, routed);
	error = tunnel_move(kernel, link, &wanted, &lossy);
	setup_clear(&wanted);
	if (!error)
		link->mtu = mtu;
	else if (link->mtu)
		link_set_mtu(kernel, link, link->mtu);
	if (lossy) {
		int restored = tunnel_restore(kernel, link);

		error = error ? error : restored;
	}
	kernel->mirror.build_due = true; /* the kernel has no event for /0 and /1 */
	return error;
}

void kernel_tunnel_remove(struct kernel *kernel, unsigned int id)
{
	struct link *link = tunnel_link(kernel, id);

	guards_release(kernel, &link->guards);
	link_destroy(link);
	kernel->mirror.dump_due = true;
}

void tunnels_settle_guards(struct kernel *kernel)
{
	struct prefix_set *released = &kernel->released_guards;

	for (unsigned int id = 0; released->count && id < TUNNELS_MAX; id++) {
		const struct prefix_set *held = &tunnel_link(kernel, id)->guards;
		size_t kept = 0;

		if (!held->count)
			continue;
		for (size_t i = 0; i < released->count; i++)
			if (!prefix_set_has(held, &released->items[i]))
				released->items[kept++] = released->items[i];
		released->count = kept;
	}
	fib_remove(&kernel->netlink, &fib_guard, released);
	prefix_set_clear(released);
}
