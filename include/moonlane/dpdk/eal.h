/* SPDX-License-Identifier: BSD-3-Clause */
/* DPDK's environment. Main thread. */
#pragma once

#include "moonlane/config/config.h"

#define EAL_DRIVER_BYTES ((size_t)32 << 20) /* for descriptor rings and the drivers' own state */

/*
 * Starts the EAL: on hugepages if a device is PCI, and otherwise on ordinary pages, enough for
 * `bytes`. The caller's CPU affinity stays as it was, and DPDK's own threads inherit it, so leave
 * the data cores first. Data threads join with rte_thread_register. Failures are logged and
 * returned as a negative errno; machine_check finds most of them beforehand.
 */
int eal_start(const struct device_spec *devices, size_t count, size_t bytes);
void eal_stop(void);
