/* SPDX-License-Identifier: BSD-3-Clause */
/* Memory for mempools. Main thread. */
#pragma once

#include <rte_mbuf.h>

#include "moonlane/util/base.h"

struct pool_place {
	int node;    /* or -1 */
	bool in_eal; /* some device needs the EAL's own memory */
};

/* The EAL memory that a pool of such objects takes. */
size_t pool_eal_bytes(struct pool_place place, unsigned int count, size_t size);
/* The socket from which to ask the EAL for anything else. */
int pool_socket(struct pool_place place);
/* A filled pool for one thread. Returns NULL, with rte_errno set, on failure. */
struct rte_mempool *pool_new(struct pool_place place, const char *name, unsigned int count,
			     size_t size, unsigned int cache);
/* Likewise, for any thread, of mbufs with that much room, headroom included. */
struct rte_mempool *pool_new_mbufs(struct pool_place place, const char *name, unsigned int count,
				   unsigned int room, unsigned int cache);
