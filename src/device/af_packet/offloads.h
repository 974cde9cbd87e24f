/* SPDX-License-Identifier: BSD-3-Clause */
/* The receive offloads of a kernel interface that a port cannot use. Main and control threads. */
#pragma once

#include "moonlane/util/base.h"

/* Each is a bit in a set. Records on disk hold such sets, so add new ones at the end. */
enum offload {
	OFFLOAD_LRO,
	OFFLOAD_GRO_LIST,
	OFFLOAD_UDP_GRO_FORWARDING,
	OFFLOADS
};

/* As `ethtool -K` takes it. */
const char *offload_name(enum offload offload);
/* The set of those that lose frames under the running kernel. */
unsigned int offloads_harmful(void);

/* `fd` is any socket. An interface that cannot tell has none. */
unsigned int offloads_active(int fd, const char *interface);
/* Switches all of the set on or off. Returns 0 or a negative errno. */
int offloads_switch(int fd, const char *interface, unsigned int set, bool on);
