/* SPDX-License-Identifier: BSD-3-Clause */
/* Keeps the memory that holds keys out of swap and core dumps. Any thread. */
#include "moonlane/util/secret.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "moonlane/util/log.h"

#define CACHE_LINE 64
/* Several times the depth at which a handshake, a reload or a cipher handles a key. */
#define STACK_DEPTH ((size_t)64 << 10)

static bool guarding, warned;

void secrets_guard(void)
{
	/* Unlike RLIMIT_CORE, this also holds where core_pattern names a program. */
	if (prctl(PR_SET_DUMPABLE, 0) != 0)
		log_warning("cannot forbid core dumps, which would hold keys: %s; allow prctl(2)",
			    strerror(errno));
	guarding = true;
	secret_stack_lock();
}

void secret_lock(const void *memory, size_t size)
{
	if (!guarding || !memory || mlock2(memory, size, MLOCK_ONFAULT) == 0 ||
	    __atomic_exchange_n(&warned, true, __ATOMIC_RELAXED))
		return;
	log_warning("cannot lock all keys in memory, so they may reach swap: %s; grant "
		    "CAP_IPC_LOCK, or raise the limit with `ulimit -l`",
		    strerror(errno));
}

void *secret_alloc(size_t size)
{
	void *memory = aligned_alloc(CACHE_LINE, roundup(size, CACHE_LINE));

	if (!memory)
		return NULL;
	secret_lock(memory, size);
	return memset(memory, 0, size);
}

/* These two work on a frame of their own, which lies where those of the other callees do. */
#define ON_REAL_STACK __attribute__((noinline, no_sanitize_address))

ON_REAL_STACK void secret_stack_lock(void)
{
	char frame[3 * STACK_DEPTH];

	explicit_bzero(frame, sizeof(frame)); /* the main thread's stack grows only when touched */
	/* A stack whose far end is locked cannot grow once the limit is reached. */
	secret_lock(frame + STACK_DEPTH, sizeof(frame) - STACK_DEPTH);
}

ON_REAL_STACK void secret_stack_wipe(void)
{
	char frame[STACK_DEPTH];

	explicit_bzero(frame, sizeof(frame));
}
