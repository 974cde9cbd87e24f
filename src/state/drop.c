/* SPDX-License-Identifier: BSD-3-Clause */
/* The names and help sentences of the drop reasons. Any thread. */
#include "moonlane/state/drop.h"

static const struct {
	const char *name, *help;
} reasons[DROP_COUNT] = {
#define DROP_TEXTS(constant, name, help) [DROP_##constant] = { name, help },
	DROP_REASONS(DROP_TEXTS)
};

const char *drop_name(enum drop reason)
{
	return reasons[reason].name;
}

const char *drop_help(enum drop reason)
{
	return reasons[reason].help;
}
