/* SPDX-License-Identifier: BSD-3-Clause */
/* Says which /0 and /1 prefixes make a tunnel for everything. One thread. */
#include "wide.h"

const struct prefix wide_prefixes[WIDE_PREFIXES] = {
	{ { .family = AF_INET }, 0 },
	{ { .family = AF_INET }, 1 },
	{ { .bytes = { 0x80 }, .family = AF_INET }, 1 },
	{ { .family = AF_INET6 }, 0 },
	{ { .family = AF_INET6 }, 1 },
	{ { .bytes = { 0x80 }, .family = AF_INET6 }, 1 },
};

static bool wide_exists(const struct guard_set *guards, unsigned int family, unsigned int len)
{
	for (const struct prefix *wide = wide_prefixes; wide < wide_prefixes + WIDE_PREFIXES;
	     wide++)
		if (wide->addr.family == family && wide->len == len &&
		    guard_is_wide(guard_find(guards, wide)))
			return true;
	return false;
}

bool full_tunnel_has_halves(const struct guard_set *guards, unsigned int family)
{
	return wide_exists(guards, family, 1);
}

bool full_tunnel_wanted(const struct guard_set *guards, unsigned int family)
{
	return wide_exists(guards, family, 0) || wide_exists(guards, family, 1);
}

bool full_tunnel_exists(const struct guard_set *guards)
{
	return full_tunnel_wanted(guards, AF_INET) || full_tunnel_wanted(guards, AF_INET6);
}

bool full_tunnel_default_apart(const struct guard_set *guards, unsigned int family)
{
	return guard_is_apart(guard_find(guards, &(struct prefix){ .addr.family = family }));
}

bool full_tunnel_default_in_main(const struct guard_set *guards, unsigned int family)
{
	return wide_exists(guards, family, 0) && !full_tunnel_default_apart(guards, family);
}

bool full_tunnel_in_main(const struct guard_set *guards, unsigned int family)
{
	return full_tunnel_default_in_main(guards, family) || wide_exists(guards, family, 1);
}

const struct prefix *full_tunnel_open_half(const struct guard_set *guards, unsigned int family)
{
	for (const struct prefix *half = wide_prefixes; half < wide_prefixes + WIDE_PREFIXES;
	     half++)
		if (half->addr.family == family && half->len && !wide_exists(guards, family, 0) &&
		    !guard_is_wide(guard_find(guards, half)))
			return half;
	return NULL;
}
