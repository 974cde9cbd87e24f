/* SPDX-License-Identifier: BSD-3-Clause */
/* Starts a thread that is bound to one CPU. Any thread. */
#pragma once

#include <pthread.h>

/* It is on that CPU from its first instruction. Returns 0 or a negative errno. */
int thread_start_on(int cpu, pthread_t *thread, void *(*run)(void *), void *argument);
