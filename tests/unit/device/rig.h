/* SPDX-License-Identifier: BSD-3-Clause */
/* What the device tests share: a network namespace, an EAL, a pool and a look at the log. */
#pragma once

#include <unistd.h>

#include "moonlane/device/device.h"
#include "moonlane/util/clock.h"
#include "sample.h"
#include "unit.h"

#define RIG_SKIP 77 /* the exit status that meson reports as skipped */

#define WAIT_UNTIL(condition)                                                       \
	for (uint64_t end_ = clock_boot() + 20 * SECOND; !(condition); usleep(200)) \
	assert_true(clock_boot() < end_)

extern struct rte_mempool *rig_pool;

/* Enters a network namespace of its own, or says why it cannot. */
bool rig_isolate(void);
/* For a cmocka group. rig_stop fails if an mbuf has not come back. */
int rig_start(void **state);
int rig_stop(void **state);

/* Whether the program, given with its arguments in one string, exits with 0. */
bool rig_run(const char *command);
void rig_log_begin(void);
const char *rig_log_end(void);

struct device *rig_open(enum device_kind kind, const char *name, unsigned int mtu);
/* Checks that opening fails, and that the log holds `words`. Returns the log. */
const char *rig_refused(enum device_kind kind, const char *name, unsigned int mtu,
			const char *words);
struct rte_mbuf *rig_frame(const struct sample *sample);
/* Checks that the next frames to arrive are the pieces of `whole`, and nothing else. */
void rig_expect(struct device *device, const struct sample *whole, size_t segment);
/* Sends one frame and expects it. */
void rig_pass(struct device *from, struct device *to, struct sample sample);
bool rig_readable(int fd);
