/* SPDX-License-Identifier: BSD-3-Clause */
/* The host thread, as the control thread sees it. */
#pragma once

#include "moonlane/state/state.h"

struct host;

/* Starts the thread on the TAPs of state->ports. Returns 0 or a negative errno, as do all here. */
int host_open(struct state *state, struct host **out);
void host_close(struct host *host);

/* In nanoseconds. */
uint64_t host_cpu_time(const struct host *host);

int host_tunnel_add(struct host *host, unsigned int id, int tun);
/* Returns once the thread has let go of the descriptor. */
void host_tunnel_remove(struct host *host, unsigned int id);
