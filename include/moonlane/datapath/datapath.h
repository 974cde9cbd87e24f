/* SPDX-License-Identifier: BSD-3-Clause */
/* The data path as a whole: its memory, its ports and its threads. Main thread. */
#pragma once

#include "moonlane/state/state.h"

struct datapath;

/* The bytes of EAL memory that it will take. Works before the EAL starts. */
size_t datapath_memory(const struct config *config);
/*
 * Starts the EAL, opens the devices, and fills in the engine, pools and ports of `state`.
 * Failures are logged, with their remedy, and returned as a negative errno.
 */
int datapath_open(struct state *state, const struct config *config, struct datapath **out);
/* Starts the threads. The routes must have been published. */
int datapath_start(struct datapath *datapath);
void datapath_stop(struct datapath *datapath);
void datapath_close(struct datapath *datapath);
