/* SPDX-License-Identifier: BSD-3-Clause */
/* The configured addresses of our interfaces. Control or background thread. */
#include "internal.h"

/* Linux 5.18 and later keep it with the address, so that the next run knows which are ours. */
#define ADDRESS_PROTOCOL 11 /* IFA_PROTO, which older headers lack */

int address_change(struct kernel *kernel, const struct link *link, uint16_t type,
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
	mnl_attr_put_u8(&request.header, ADDRESS_PROTOCOL, FIB_PROTOCOL);
	error = netlink_call(&kernel->netlink, &request, NULL, NULL);
	/* No event tells of a new IPv6 address until the kernel has finished it. */
	kernel->mirror.addresses_due |= !error;
	return error == (adding ? -EEXIST : -EADDRNOTAVAIL) ? 0 : error;
}

static void adopted_note(const struct nlmsghdr *message, void *context)
{
	const struct nlattr *table[ADDRESS_PROTOCOL + 1];
	const struct ifaddrmsg *header =
		message_parse(message, sizeof(*header), table, ARRAY_SIZE(table));
	struct link *link = context;
	struct prefix address;

	if (!header || header->ifa_index != link->ifindex)
		return;
	address = (struct prefix){ attribute_addr(table[IFA_ADDRESS], header->ifa_family),
				   header->ifa_prefixlen };
	if (!link->is_port && address.addr.family == AF_INET6 &&
	    header->ifa_scope == RT_SCOPE_LINK && !link->link_local.len)
		link->link_local = address;
	else if (attribute_u8(table[ADDRESS_PROTOCOL], 0) == FIB_PROTOCOL)
		prefix_set_add(&link->setup.addresses, &address);
}

int addresses_adopt(struct kernel *kernel, struct link *link)
{
	int error = -EINTR;

	for (int try = 0; error == -EINTR && try < DUMP_TRIES; try++) {
		link->setup.addresses.count = link->link_local.len = 0;
		error = netlink_dump(&kernel->netlink, RTM_GETADDR, sizeof(struct ifaddrmsg),
				     AF_UNSPEC, adopted_note, link);
	}
	if (error)
		log_error("%s: cannot list its addresses: %s", link->name, kernel->netlink.reason);
	return !error && link->setup.addresses.failed ? memory_short("addresses") : error;
}

static struct addr first_on(const struct prefix_set *addresses, const struct prefix *network)
{
	for (size_t i = 0; i < addresses->count; i++)
		if (address_is_on(&addresses->items[i], network))
			return addresses->items[i].addr;
	return (struct addr){ 0 };
}

struct addr address_on(const struct link *link, const struct prefix *network)
{
	return first_on(&link->setup.addresses, network);
}

bool prefix_is_network(const struct link *link, const struct prefix *prefix)
{
	return prefix->len < family_bits(prefix->addr.family) && address_on(link, prefix).family;
}

/*
 * Whether the IPv4 address must be added anew, for another to be the primary one of its network.
 * That is not done where it would cost others' routes their source, or promote others' addresses.
 */
static bool address_gives_way(const struct kernel *kernel, const struct link *link,
			      const struct prefix_set *former, const struct prefix *address)
{
	struct addr was = first_on(former, address), first = address_on(link, address);

	if (!link->is_port || first.family != AF_INET || addr_equal(&first, &was) ||
	    addr_equal(&first, &address->addr))
		return false;
	for (size_t rank = RANK_PRIMARY; rank <= RANK_SECONDARY; rank++)
		for (size_t i = 0; i < link->usable[rank].count; i++)
			if (prefix_contains(address, &link->usable[rank].items[i].addr) &&
			    !prefixes_have(former->items, former->count,
					   &link->usable[rank].items[i]))
				return false;
	return !link_uses_has_source(&kernel->mirror.uses, &address->addr);
}

static int addresses_add(struct kernel *kernel, const struct link *link)
{
	for (size_t i = 0; i < link->setup.addresses.count && !link_is_held(link); i++) {
		const struct prefix *address = &link->setup.addresses.items[i];
		int error = address_change(kernel, link, RTM_NEWADDR, address);

		if (!error)
			continue;
		log_limited(LOG_ERR, "%s: cannot add the address %s: %s%s", link->name,
			    prefix_text(address).text, kernel->netlink.reason,
			    address->addr.family == AF_INET6
				    ? "; it needs IPv6 in the kernel, and an MTU of 1280 or more"
				    : "");
		return error;
	}
	return 0;
}

/* IPv6 deletes the first route for the network along with it, which would be our own. */
static void address_delete(struct kernel *kernel, const struct link *link,
			   const struct prefix *address)
{
	struct fib_batch batch = { .netlink = &kernel->netlink };
	struct fib_route own = { .prefix = *address,
				 .table = RT_TABLE_MAIN,
				 .ifindex = link->ifindex };

	prefix_mask(&own.prefix);
	if (address->addr.family == AF_INET6 && !link->is_port)
		fib_delete(&batch, &own);
	fib_finish(&batch);
	address_change(kernel, link, RTM_DELADDR, address);
}

/* New addresses are added first: deleting the last IPv4 address would delete all routes too. */
int addresses_write(struct kernel *kernel, const struct link *link, const struct prefix_set *former)
{
	int error = addresses_add(kernel, link);

	for (size_t i = 0; former && i < former->count; i++)
		if (!prefixes_have(link->setup.addresses.items, link->setup.addresses.count,
				   &former->items[i]) ||
		    address_gives_way(kernel, link, former, &former->items[i]))
			address_delete(kernel, link, &former->items[i]);
	/*
	 * If only an IPv6 address's length has changed, the add failed with EEXIST and the address
	 * has just been deleted. Add it again.
	 */
	if (former && !error)
		error = addresses_add(kernel, link);
	for (size_t i = 0; i < link->setup.addresses.count && !error && !link_is_held(link); i++) {
		const struct prefix *address = &link->setup.addresses.items[i];
		struct addr first = address_on(link, address);
		struct prefix network = *address;

		prefix_mask(&network);
		if (!prefix_set_has(&link->deleted.claims, &network) && address->len &&
		    address->len < family_bits(address->addr.family) &&
		    addr_equal(&first, &address->addr))
			fib_add_connected(&kernel->netlink, link->ifindex, address);
	}
	return error;
}
