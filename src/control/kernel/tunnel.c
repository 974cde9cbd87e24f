/* SPDX-License-Identifier: BSD-3-Clause */
/* A tunnel's TUN, with its addresses. Control or background thread. */
#include <sodium.h>

#include "control/kernel/netlink/tuntap.h"
#include "internal.h"

/* The link-local address also tells whether the TUN has IPv6. */
int tunnel_restore(struct kernel *kernel, struct link *link)
{
	link_yield(link, false);
	link->has_ipv6 = address_change(kernel, link, RTM_NEWADDR, &link->link_local) == 0;
	return addresses_write(kernel, link, link->changed ? &link->former.addresses : NULL);
}

int kernel_tunnel_add(struct kernel *kernel, unsigned int id, const char *name)
{
	struct link *link = tunnel_link(kernel, id);
	int error = link_create(kernel, link, name);

	if (error)
		return error;
	if (!link->link_local.len) {
		link->link_local =
			(struct prefix){ { .bytes = { 0xfe, 0x80 }, .family = AF_INET6 }, 64 };
		randombytes_buf(link->link_local.addr.bytes + 8, 8);
	}
	link_sysctl(link, "ipv6/conf", "accept_ra", 0); /* no peer configures this host */
	link_sysctl(link, "ipv6/conf", "addr_gen_mode", IN6_ADDR_GEN_MODE_NONE);
	link_sysctl(link, "ipv6/conf", "disable_ipv6", 0);

	error = link_start(kernel, link, NULL);
	if (!error)
		return link->fd;
	link_destroy(link);
	return error;
}

static int setup_make(struct link_setup *setup, const struct prefix_list *addresses,
		      const struct prefix_list *routed)
{
	struct prefix_set *claims = setup->routing.table ? &setup->table_claims : &setup->claims;

	for (size_t i = 0; i < addresses->count; i++)
		prefix_set_add(&setup->addresses, &addresses->items[i]);
	for (size_t i = 0; i < routed->count; i++)
		prefix_set_add(claims, &routed->items[i]);
	networks_collect(addresses->items, addresses->count, &setup->claims);
	prefix_set_sort(&setup->claims);
	prefix_set_sort(&setup->table_claims);
	if (!setup->addresses.failed && !setup->claims.failed && !setup->table_claims.failed)
		return 0;
	link_setup_clear(setup);
	return memory_short("a tunnel's routes");
}

/* Whether it has a /0 for which wg-quick adds rules. */
static bool setup_has_default(const struct link_setup *setup)
{
	return !setup->routing.plain && !setup->routing.table_main &&
	       (prefix_set_has(&setup->claims, &(struct prefix){ .addr.family = AF_INET }) ||
		prefix_set_has(&setup->claims, &(struct prefix){ .addr.family = AF_INET6 }));
}

int tunnel_write(struct kernel *kernel, struct link *link)
{
	bool resized = link->setup.mtu && link->setup.mtu != link->former.mtu;
	int error = resized ? link_set_mtu(kernel, link, link->setup.mtu) : 0;

	return error ? error : tunnel_restore(kernel, link);
}

/* Notes the prefixes that only one of the two has. Returns whether there are any. */
static bool claims_compare(struct scope *scope, const struct prefix_set *old,
			   const struct prefix_set *new)
{
	bool differ = false;

	for (size_t i = 0, k = 0; i < old->count || k < new->count;) {
		const struct prefix *odd;

		if (i < old->count &&
		    k < new->count &&memcmp(&old->items[i], &new->items[k], sizeof(*odd)) == 0) {
			i++;
			k++;
			continue;
		}
		odd = k == new->count || (i < old->count &&
					  prefix_compare(&old->items[i], &new->items[k]) < 0)
			      ? &old->items[i++]
			      : &new->items[k++];
		differ = true;
		if (scope && prefix_is_wide(odd))
			scope_widen(scope);
		else if (scope)
			scope_add(scope, odd);
	}
	return differ;
}

/* Whether they differ in their claims at most. */
static bool setups_alike(const struct link_setup *a, const struct link_setup *b)
{
	return a->mtu == b->mtu && a->routing.table == b->routing.table &&
	       a->routing.plain == b->routing.plain &&
	       a->routing.table_main == b->routing.table_main &&
	       a->routing.full_table == b->routing.full_table &&
	       a->routing.fwmark == b->routing.fwmark && a->routing.hold == b->routing.hold &&
	       !claims_compare(NULL, &a->addresses, &b->addresses);
}

static const struct prefix_set *setup_routed(const struct link_setup *setup)
{
	return setup->routing.table ? &setup->table_claims : &setup->claims;
}

static void setup_replace(struct kernel *kernel, struct link *link, const struct link_setup *wanted)
{
	link->former = link->setup;
	link->setup = *wanted;
	link->changed = true;
	if (!setups_alike(&link->former, wanted))
		scope_widen(&kernel->unwritten);
	claims_compare(&kernel->unwritten, &link->former.claims, &wanted->claims);
}

static void ipv6_check(const struct link *link)
{
	const struct prefix_set *claims = setup_routed(&link->setup);

	if (!link->has_ipv6 && claims->count &&
	    claims->items[claims->count - 1].addr.family == AF_INET6)
		log_warning("%s: its IPv6 AllowedIPs get no routes; they need IPv6 in the kernel, "
			    "and an MTU of 1280 or more",
			    link->name);
}

int kernel_tunnel_set(struct kernel *kernel, unsigned int id, unsigned int mtu,
		      const struct prefix_list *addresses, const struct prefix_list *routed,
		      struct kernel_routing routing)
{
	struct link *link = tunnel_link(kernel, id);
	struct link_setup wanted = { .mtu = mtu, .routing = routing };
	bool had_ipv6 = link->has_ipv6;
	int error = setup_make(&wanted, addresses, routed);

	if (error)
		return error;
	if (routing.hold == HOLD_NONE) {
		link_setup_subtract(&wanted, link);
	} else if (routing.hold == HOLD_LENT) {
		link_setup_clear(&link->deleted);
		prefix_set_clear(&link->added);
	}
	link->untouched &= routing.hold == HOLD_BARE;
	setup_replace(kernel, link, &wanted);
	kernel->other_tables_due |=
		claims_compare(NULL, &link->former.table_claims, &wanted.table_claims);
	/* As under wg-quick, the rules are placed among all that exist by now, PreUp's too. */
	kernel->full_tunnel.moves |=
		setup_has_default(&link->setup) &&
		(!setup_has_default(&link->former) ||
		 (routing.hold == HOLD_LENT && link->former.routing.hold == HOLD_BARE));
	error = tunnel_write(kernel, link);
	if (link->has_ipv6 != had_ipv6)
		scope_widen(&kernel->unwritten);
	if (!error)
		ipv6_check(link);
	return error;
}

int kernel_tunnel_route(struct kernel *kernel, unsigned int id, const struct prefix_list *added,
			const struct prefix_list *removed)
{
	struct link *link = tunnel_link(kernel, id);
	const struct link_setup *old = &link->setup;
	const struct prefix_set none = { 0 };
	struct link_setup wanted = { .mtu = old->mtu, .routing = old->routing };
	struct prefix_set more = { 0 }, less = { 0 };
	bool other = old->routing.table;

	for (size_t i = 0; i < added->count; i++)
		prefix_set_add(&more, &added->items[i]);
	for (size_t i = 0; i < removed->count; i++)
		if (other || prefix_is_wide(&removed->items[i]) ||
		    !prefix_is_network(link, &removed->items[i]))
			prefix_set_add(&less, &removed->items[i]);
	prefix_set_sort(&more);
	prefix_set_sort(&less);
	prefix_set_edit(&wanted.addresses, &old->addresses, &none, &none);
	prefix_set_edit(&wanted.claims, &old->claims, other ? &none : &more, other ? &none : &less);
	prefix_set_edit(&wanted.table_claims, &old->table_claims, other ? &more : &none,
			other ? &less : &none);
	kernel->other_tables_due |= other && less.count;
	if (other)
		kernel->additions = (struct additions){ link, more };
	else
		prefix_set_clear(&more);
	prefix_set_clear(&less);
	if (wanted.addresses.failed || wanted.claims.failed || wanted.table_claims.failed) {
		link_setup_clear(&wanted);
		return memory_short("a tunnel's routes");
	}
	link_setup_subtract(&wanted, link);
	setup_replace(kernel, link, &wanted);
	ipv6_check(link);
	return 0;
}

void kernel_tunnel_retire(struct kernel *kernel, unsigned int id)
{
	tunnel_link(kernel, id)->retired = true;
	scope_widen(&kernel->unwritten);
}

void kernel_tunnel_remove(struct kernel *kernel, unsigned int id)
{
	struct link *link = tunnel_link(kernel, id);

	if (link->retired)
		tuntap_persist(link->fd, false);
	link_destroy(link);
	ports_undo_deletions(kernel, link);
	kernel->mirror.dump_due = true;
}
