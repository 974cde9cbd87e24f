/* SPDX-License-Identifier: BSD-3-Clause */
/* The settings of a kernel interface that serves as a port. Main and control threads. */
#pragma once

#include <net/if.h>

#include "driver.h"

struct interface {
	char name[IFNAMSIZ];
	int fd; /* any socket, for ioctls; the caller's */
	unsigned int mtu;
	int index;
	uint8_t mac[ETHER_ADDR_LEN];
	/* What interface_release puts back. */
	int old_mtu; /* 0 if unchanged */
	bool was_down, had_lro;
};

/* Looks the name up, raises the MTU if it is lower, turns LRO off and brings the interface up. */
int interface_claim(struct interface *interface);
void interface_release(struct interface *interface);
/* The index that the name has now, or 0 if it is gone. */
int interface_index(const struct interface *interface);
void interface_link(const struct interface *interface, struct device_status *status);
