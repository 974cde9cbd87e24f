/* SPDX-License-Identifier: BSD-3-Clause */
/* What was changed on a kernel interface, as a file in RuntimeDir. Main and control threads. */
#pragma once

#include <net/if.h>

#include "moonlane/util/base.h"

struct interface_record {
	unsigned int index;    /* of the interface that had the name then */
	unsigned int mtu;      /* before it was raised, or 0 */
	unsigned int down;     /* 1 if it was brought up */
	unsigned int offloads; /* the set of those that were switched off */
};

/* Each takes the interface's name, and returns 0 or a negative errno: -EBADMSG for a bad file. */
int interface_record_read(const char *directory, const char *name, struct interface_record *record);
int interface_record_write(const char *directory, const char *name,
			   const struct interface_record *record);
int interface_record_erase(const char *directory, const char *name);

/* Whether a file's name is that of a record, and of which interface. */
bool interface_record_name(const char *file, char name[IFNAMSIZ]);
