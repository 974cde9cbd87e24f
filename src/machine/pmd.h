/* SPDX-License-Identifier: BSD-3-Clause */
/* Whether the drivers that DPDK loads at run time are installed. Main thread. Needs no EAL. */
#pragma once

#include "moonlane/machine/pci.h"

/* Each is false only if DPDK loads its drivers from a folder, and that has no such driver. */
bool pmd_for_pools(void);
bool pmd_for_pci(const struct pci_device *device);
bool pmd_for_vdev(const char *name);
