/* SPDX-License-Identifier: BSD-3-Clause */
/* Makes DPDK's memif driver safe against a peer that comes and goes. */
#pragma once

#include "ethdev.h"

/* Main thread: ethdev_setup and ethdev_teardown, for a memif port. */
int memif_attach(struct ethdev *ethdev, const struct device_spec *spec, struct rte_mempool *pool);
void memif_detach(struct ethdev *ethdev);
/*
 * Main thread, before the EAL unmaps its memory: stops the interrupt thread for good. The driver
 * never takes its listeners from that thread, which would go on to read their unmapped handles.
 */
void memif_freeze(void);

/* rx and tx, each with a flag of its own. The driver may be called only if memif_enter says so. */
bool memif_enter(bool *inside);
void memif_leave(bool *inside);
