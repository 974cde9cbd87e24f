/* SPDX-License-Identifier: BSD-3-Clause */
/* Arrays that grow. Any thread, but never the packet path. */
#pragma once

#include <stdlib.h>

#include "moonlane/util/base.h"

/* Makes room for one more item. False if memory is short, and then the array is as it was. */
#define ARRAY_RESERVE(items, count, capacity) \
	((count) < (capacity) || array_grow((void **)&(items), &(capacity), sizeof(*(items))))

static inline bool array_grow(void **items, size_t *capacity, size_t size)
{
	void *larger = reallocarray(*items, *capacity * 2 + 4, size);

	if (!larger)
		return false;
	*items = larger;
	*capacity = *capacity * 2 + 4;
	return true;
}
