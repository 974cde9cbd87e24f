/* SPDX-License-Identifier: BSD-3-Clause */
/* Goes through the kernel's routes and our guards together, prefix by prefix. Background thread. */
#pragma once

#include "internal.h"

/* What would become of a packet by some prefix. */
enum reach {
	REACH_EXPOSED, /* it would take a default route or a wan port, now or once there is one */
	REACH_SAFE,
	REACH_TUNNEL, /* a tunnel claims it */
};

struct cover {
	const struct prefix *prefix;
	const struct guard *guard;
	const struct rib_route *route; /* or NULL */
	enum reach reach;
};

/* A prefix comes before those inside it. */
struct walk {
	const struct prefix *prefix;
	struct rib_route **routes, **end; /* all that have it, the best first */
	struct guard *guard;		  /* or NULL; its kind may be changed */
	/* The route that the kernel would use if the guard's own were not there; or NULL. */
	const struct rib_route *best;
	struct cover cover; /* the next shorter prefix that decides anything */

	struct kernel *kernel;
	const struct scope *scope;
	size_t next, depth; /* `next` counts the guards, or the scope's prefixes */
	struct cover outer[129];
};

/* It visits each prefix of a scope that is not whole, even one with neither route nor guard. */
static inline struct walk walk_start(struct kernel *kernel, const struct view *view)
{
	return (struct walk){ .kernel = kernel, .end = view->routes, .scope = view->scope };
}

bool walk_next(struct walk *walk);

/* Whether it is a blackhole or a route into a tunnel that we have made. */
bool route_is_own(struct kernel *kernel, const struct rib_route *route);
/* Whether it is neither that, nor about to go with its tunnel. */
bool route_is_others(struct kernel *kernel, const struct rib_route *route);
/* The first port that it leads through whose role, under `mask`, is `role`; or NULL. */
const struct link *route_port(struct kernel *kernel, const struct rib_route *route, enum role mask,
			      enum role role);
bool route_enters_tunnel(struct kernel *kernel, const struct rib_route *route);
bool route_is_exposed(struct kernel *kernel, const struct rib_route *route);
/* The tunnel that claims the guard's prefix, if it can take it now; or NULL. */
const struct link *guard_link(struct kernel *kernel, const struct guard *guard);

/* Whether the PostUp of the tunnel that claims it runs. */
bool guard_is_lent(struct kernel *kernel, const struct guard *guard);
/* The route's metric meanwhile, if no rival needs a better one. */
uint32_t guard_lent_metric(struct kernel *kernel, const struct guard *guard);
/* Whether its blackhole, unless it has a rival, is to let a hook's route work at once. */
bool guard_yields(struct kernel *kernel, const struct guard *guard);
