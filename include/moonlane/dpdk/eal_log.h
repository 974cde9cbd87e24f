/* SPDX-License-Identifier: BSD-3-Clause */
/* Keeps DPDK's own log out of ours, until its last lines can explain a failure. Main thread. */
#pragma once

int chatter_capture(void);
/* Drops the lines so far, before a step that may fail. */
void chatter_forget(void);
void chatter_show(void);
