/* SPDX-License-Identifier: BSD-3-Clause */
/* What a vdev string says, and what its driver does not tell the ethdev API. Main thread. */
#pragma once

#include <net/ethernet.h>
#include <net/if.h>

#include "moonlane/config/config.h"

/* The part before the first comma. */
void vdev_name(const char *vdev, char *name, size_t size);
bool vdev_is(const char *vdev, const char *driver);
/* The existing kernel interface that the vdev attaches to, if any. */
bool vdev_interface(const char *vdev, char name[IFNAMSIZ]);

/* Whether the vdev's arguments set its longest frame, whatever MTU the ethdev API is given. */
bool vdev_sizes_own_frames(const char *vdev);
/* Logs why the vdev's buffers do not suit the MTU or the pool's `room`, if they do not. */
int vdev_check_frames(const struct device_spec *spec, const char *name, unsigned int room);
/* A local MAC that follows from the machine and the string. */
void vdev_derive_mac(const char *vdev, uint8_t mac[ETHER_ADDR_LEN]);
/* Replaces a random MAC by that one. False if it stays. */
bool vdev_settle_mac(const char *vdev, uint8_t mac[ETHER_ADDR_LEN]);
