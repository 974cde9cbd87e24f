/* SPDX-License-Identifier: BSD-3-Clause */
/* DPDK's environment. Main thread. */
#pragma once

#include "moonlane/device.h"

/*
 * Starts the EAL with at least `bytes` of memory on `node` (-1 for any): on hugepages if a device
 * is PCI, and without them otherwise. The caller's CPU affinity stays as it was, and DPDK's own
 * threads inherit it, so leave the data cores first. Data threads join with rte_thread_register.
 * Failures are logged and returned as a negative errno.
 */
int eal_start(const struct device_spec *devices, size_t count, size_t bytes, int node);
void eal_stop(void);
