/* SPDX-License-Identifier: BSD-3-Clause */
/* Looks up names, each on a thread of its own, so that one that hangs delays no other. */
#pragma once

#include "moonlane/net/addr.h"
#include "moonlane/util/loop.h"

struct dns;

/* Called on the control thread. Either `count` is positive, or `failure` says why not. */
typedef void dns_answer(void *context, uint32_t id, const char *name, const struct addr *addresses,
			unsigned int count, const char *failure);

/* Returns NULL, with errno set, on failure. */
struct dns *dns_open(struct loop *loop, dns_answer *answer, void *context);
/* The results of lookups that still run are discarded. */
void dns_close(struct dns *dns);
/* False if too many are running: try again later. */
bool dns_ask(struct dns *dns, uint32_t id, const char *name);
