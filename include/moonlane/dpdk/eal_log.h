/* SPDX-License-Identifier: BSD-3-Clause */
/* Keeps DPDK's own log out of ours, until its last lines can explain a failure. Main thread. */
#pragma once

int eal_log_hold(void);
/* Drops the lines so far, before a step that may fail. */
void eal_log_forget(void);
void eal_log_show(void);
