/* SPDX-License-Identifier: BSD-3-Clause */
/* The host thread, as the control thread sees it. */
#pragma once

#include "moonlane/flow/reach.h"
#include "moonlane/state/state.h"

struct host;

/* Starts the thread on the TAPs of state->ports. Returns 0 or a negative errno, as do all here. */
int host_open(struct state *state, struct host **out);
void host_close(struct host *host);

/* In nanoseconds. */
uint64_t host_cpu_time(const struct host *host);

/* Gives both the thread and the data path these PORTS_MAX ports, and ends the flows of changed
 * ones. */
int host_ports_switch(struct host *host, const struct port *ports);

int host_tunnel_add(struct host *host, unsigned int id, int tun);
/* Returns once the thread has let go of the descriptor. */
void host_tunnel_remove(struct host *host, unsigned int id);

/* Takes a UDP port in both families, or any if it is 0. Returns the socket or a negative errno. */
int host_socket_open(unsigned int *port);
/* Gives the tunnel that socket, or none for -1. Returns once the thread has let go of the old one.
 */
void host_socket_set(struct host *host, unsigned int id, int fd, unsigned int port);

/* Has the kernel send a UDP datagram of the tunnel's. Returns why it has refused, or DROP_NONE. */
enum drop host_send_sealed(const struct host *host, unsigned int tunnel, const struct way *way,
			   const uint8_t *ip, unsigned int len);
/* Gives the kernel an IP packet as if it had come to a port. Returns whether it has taken it. */
bool host_inject(const struct host *host, const struct ingress *ingress, const uint8_t *ip,
		 unsigned int len);

/* Takes it over, and frees the last. While there is none, as at first, no flow is learned. */
void host_reach_set(struct host *host, struct reach *reach);
/* Soon ends the flows whose next hop on that port had that MAC, as mac_load gives it. */
void host_neighbour_lost(struct host *host, unsigned int port, uint64_t mac);
/*
 * Ends the flows that leave in clear for what has become a tunnel's since the `old` routes. Has
 * those from or to the `changed` addresses, unless that is NULL, check themselves again.
 */
void host_routes_changed(struct host *host, const struct routes *old,
			 const struct prefix_table *changed);

#define FLOWS_LISTED_AT_ONCE 512
/*
 * Copies up to that many flows, perhaps none, and returns how many. *cursor is 0 at first, and
 * SIZE_MAX after the last. The thread goes on between calls.
 */
size_t host_flows_list(struct host *host, size_t *cursor, struct flow_listing *out);
