/* SPDX-License-Identifier: BSD-3-Clause */
/* Small helpers that every folder uses. Any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h> /* MIN, MAX */

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define UNUSED __attribute__((unused))
#define COLD __attribute__((cold, noinline))
#define INLINE static inline __attribute__((always_inline))
#define OWN_LINE __attribute__((aligned(64))) /* starts a cache line */

/* Time is a count of nanoseconds. */
#define MICROSECOND UINT64_C(1000)
#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)

/* Fields with one writer and readers on other threads. Each of these is a plain move on x86. */
#define READ_ONCE(field) __atomic_load_n(&(field), __ATOMIC_RELAXED)
#define WRITE_ONCE(field, value) __atomic_store_n(&(field), (value), __ATOMIC_RELAXED)
#define COUNT(field, amount) WRITE_ONCE(field, (field) + (amount))
#define ACQUIRE(field) __atomic_load_n(&(field), __ATOMIC_ACQUIRE)
#define PUBLISH(field, value) __atomic_store_n(&(field), (value), __ATOMIC_RELEASE)

/* Makes fresh memory resident now. Tables and rings would otherwise seem to grow for hours. */
static inline void pages_touch(void *start, size_t size)
{
	for (size_t at = 0; at < size; at += 4096)
		((volatile char *)start)[at] = 0;
}
