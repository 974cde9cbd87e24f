/* SPDX-License-Identifier: BSD-3-Clause */
/* Picks among an interface's addresses. Any thread. */
#include "moonlane/state/state.h"

struct addr address_choose(const struct prefix_list *addresses, const struct addr *toward)
{
	struct addr first = { 0 };

	for (size_t i = 0; i < addresses->count; i++) {
		const struct prefix *own = &addresses->items[i];

		if (own->addr.family != toward->family ||
		    !ip_address_routable(own->addr.family, own->addr.bytes))
			continue;
		if (prefix_contains(own, toward))
			return own->addr;
		if (!first.family)
			first = own->addr;
	}
	return first;
}

bool address_listed(const struct prefix_list *addresses, const struct addr *address)
{
	for (size_t i = 0; i < addresses->count; i++)
		if (addr_equal(&addresses->items[i].addr, address))
			return true;
	return false;
}
