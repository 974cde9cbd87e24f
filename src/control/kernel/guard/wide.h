/* SPDX-License-Identifier: BSD-3-Clause */
/* Says which /0 and /1 prefixes make a tunnel for everything. One thread. */
#pragma once

#include "guard_set.h"

/* /0 and its two halves, in both families. */
#define WIDE_PREFIXES 6

extern const struct prefix wide_prefixes[WIDE_PREFIXES];

bool full_tunnel_exists(const struct guard_set *guards);
/* Whether a family has the rules, and whether those hide the main table's /1 routes too. */
bool full_tunnel_wanted(const struct guard_set *guards, unsigned int family);
bool full_tunnel_has_halves(const struct guard_set *guards, unsigned int family);
/* Whether the main table is to have one of its prefixes too. */
bool full_tunnel_in_main(const struct guard_set *guards, unsigned int family);
/* Whether it has a /0, and that is in the separate table alone, or in the main table too. */
bool full_tunnel_default_apart(const struct guard_set *guards, unsigned int family);
bool full_tunnel_default_in_main(const struct guard_set *guards, unsigned int family);
/* A half that it lacks, or NULL. */
const struct prefix *full_tunnel_open_half(const struct guard_set *guards, unsigned int family);
