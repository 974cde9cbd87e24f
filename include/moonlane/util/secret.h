/* SPDX-License-Identifier: BSD-3-Clause */
/* Keeps the memory that holds keys out of swap and core dumps. Any thread. */
#pragma once

#include "moonlane/util/base.h"

/*
 * Forbids core dumps, locks the caller's stack, and turns on secret_lock, which does nothing in a
 * command that soon ends. Call it before any key is read, and before other threads start.
 */
void secrets_guard(void);

/*
 * Call it before a key is put there. The pages stay locked for as long as they are mapped, since
 * other keys may share them; none becomes resident by it. A failure costs one warning.
 */
void secret_lock(const void *memory, size_t size);
/* Locked, zeroed and aligned to a cache line; or NULL. Wipe it, then pass it to free. */
void *secret_alloc(size_t size);

/* Both cover the part of the stack that the caller's callees use. */
void secret_stack_lock(void);
void secret_stack_wipe(void);
