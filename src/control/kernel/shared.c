/* SPDX-License-Identifier: BSD-3-Clause */
/* Hands work to the background thread, and answers questions meanwhile. Control thread. */
#include "moonlane/util/array.h"
#include "moonlane/util/background.h"
#include "walk.h"

static void marks_copy(struct kernel *kernel)
{
	uint32_t *marks = kernel->shared.marks;

	for (unsigned int id = 0; id < TUNNELS_MAX; id++)
		marks[id] = tunnel_link(kernel, id)->setup.routing.fwmark;
	for (size_t i = 0; i < WIDE_PREFIXES; i++) {
		const struct guard *guard = guard_find(&kernel->guards, &wide_prefixes[i]);

		if (guard_is_default(guard) && !marks[guard->tunnel])
			marks[guard->tunnel] =
				kernel->full_tunnel.tables[guard->prefix.addr.family == AF_INET6];
	}
}

static bool removed_add(struct route_keys *removed, const struct guard_set *guards, uint32_t table)
{
	for (size_t i = 0; i < guards->count; i++) {
		if (guards->items[i].settled != GUARD_REMOVED || guards->items[i].behind_route)
			continue;
		if (!ARRAY_RESERVE(removed->items, removed->count, removed->capacity))
			return false;
		removed->items[removed->count++] =
			(struct route_key){ .prefix = guards->items[i].prefix, .table = table };
	}
	return true;
}

void shared_list_removed(struct kernel *kernel)
{
	const struct table_set *others = &kernel->other_tables;
	struct route_keys *removed = &kernel->shared.removed;
	bool whole;

	if (kernel->removed_listed)
		return;
	removed->count = 0;
	whole = removed_add(removed, &kernel->guards, RT_TABLE_MAIN);
	for (size_t i = 0; i < others->count; i++)
		whole &= removed_add(removed, &others->items[i].guards, others->items[i].table);
	kernel->removed_listed = whole;
}

static void counts_copy(struct kernel *kernel)
{
	const struct mirror *mirror = &kernel->mirror;
	struct kernel_shared *shared = &kernel->shared;

	shared->changes = mirror->changes;
	shared->unfollowed = mirror->unfollowed;
}

static unsigned int uplinks_count(struct kernel *kernel, unsigned int family)
{
	const struct prefix whole = { .addr.family = family };
	unsigned int count = 0;

	for (const struct rib_route *route = rib_routes(&kernel->mirror.rib, &whole); route;
	     route = route->next)
		count += route->path.type == RTN_UNICAST && !rib_route_dead(route) &&
			 !route_enters_tunnel(kernel, route);
	return count;
}

void shared_refresh(struct kernel *kernel)
{
	kernel->shared.uplinks = uplinks_count(kernel, AF_INET) + uplinks_count(kernel, AF_INET6);
	counts_copy(kernel);
	marks_copy(kernel);
	for (unsigned int id = 0; id < TUNNELS_MAX; id++) {
		const struct link *link = tunnel_link(kernel, id);

		kernel->shared.mtus[id] = link->kernel_mtu ? link->kernel_mtu : link->setup.mtu;
	}
	shared_list_removed(kernel);
}

int kernel_work(struct kernel *kernel, int (*work)(void *argument), void *argument)
{
	int result = background_run(work, argument);

	counts_copy(kernel);
	return result;
}

uint32_t kernel_fwmark(const struct kernel *kernel, unsigned int id)
{
	return kernel->shared.marks[id];
}

unsigned int kernel_tunnel_mtu(const struct kernel *kernel, unsigned int id)
{
	return MIN(MAX(kernel->shared.mtus[id], MTU_MIN), MTU_MAX - TUNNEL_OVERHEAD);
}

uint32_t kernel_routing_changes(const struct kernel *kernel)
{
	return kernel->shared.changes;
}

unsigned int kernel_unfollowed(const struct kernel *kernel)
{
	return kernel->shared.unfollowed;
}

unsigned int kernel_uplinks(const struct kernel *kernel)
{
	return kernel->shared.uplinks;
}

bool kernel_is_damaged(const struct kernel *kernel)
{
	return kernel->shared.damaged;
}

const char *kernel_link(const struct kernel *kernel, unsigned int number, unsigned int *ifindex)
{
	*ifindex = kernel->links[number].ifindex;
	return *ifindex ? kernel->links[number].name : NULL;
}

void kernel_list_removed(const struct kernel *kernel,
			 void (*visit)(void *context, const char *guard), void *context)
{
	const struct route_keys *removed = &kernel->shared.removed;

	for (size_t i = 0; i < removed->count; i++) {
		visit(context, guard_text(&removed->items[i].prefix, removed->items[i].table).text);
		background_yield();
	}
}
