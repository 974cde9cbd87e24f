/* SPDX-License-Identifier: BSD-3-Clause */
/* What the parts of the control thread share. Control thread. */
#pragma once

#include "control/kernel/kernel.h"
#include "control/monitor/health.h"
#include "control/peer/evidence.h"
#include "control/peer/state_file.h"
#include "moonlane/control/control.h"
#include "moonlane/net/icmp.h"
#include "moonlane/state/retire.h"
#include "moonlane/util/log.h"

/* Where a packet to some endpoint leaves. */
struct way {
	struct addr source, next_hop;
	unsigned int port, mtu;
};

struct control_tunnel {
	struct wg_device device;
	struct control *control;
	const struct config_tunnel *config;
	struct control_peer **peers; /* in the order of config->peers */
	void *peers_by_key;	     /* a tsearch tree */
	struct filter *filter;	     /* or NULL */
	struct server *wg_socket;    /* or NULL */
	unsigned int id;
	unsigned int listen_port; /* the one that it got, if the configuration leaves it open */
	int socket;		  /* reserves that port; nothing is read from it */
	bool listening;		  /* false while the host lacks its ListenAddress */
	struct stranger strangers[STRANGERS_MAX];
};

struct control_peer {
	struct peer shared;
	struct control_tunnel *tunnel;
	struct control *control; /* outlives the tunnel, as a retired peer may too */
	const struct config_peer *config;

	struct peer_source endpoint; /* `local` has family 0 until the peer has used one */
	uint64_t endpoint_since;     /* only what was received later can move it */
	struct way way;		     /* valid while there is a path */
	uint64_t neighbour_used;
	unsigned int learned_mtu; /* of the outer path; 0 if none */
	uint64_t learned_until;

	struct lookup {
		uint64_t due; /* 0 if none is */
		uint64_t started;
		unsigned int failures, answers;
		const char *failure; /* the last, in words */
		bool running;
		bool insisted; /* the name is new, so its answer displaces an endpoint that works */
	} lookup;

	struct {
		uint64_t timestamp, received;
		struct peer_source endpoint;
		bool listed;
	} written; /* to the state file */

	struct peer_log {
		const struct log_limit *place; /* of its last line */
		uint64_t window_end;
		unsigned int lines;
	} log;

	struct evidence evidence;
	uint64_t handshakes;
	bool started;	  /* it has had a path, so its timers run */
	bool call_wanted; /* start a handshake as soon as there is a path */
	bool up;	  /* as last logged */
};

struct control {
	struct state *state;
	struct config *config;
	struct loop *loop;
	struct kernel *kernel;
	struct host *host;
	struct dns *dns;
	struct server *commands;
	struct capture *capture;
	struct retirement retirement;
	struct exporter *exporter;
	struct health health;
	struct state_file state_file;
	struct watch wakeup, signals;
	bool stopping;
	int error; /* why */

	struct control_tunnel *tunnels[TUNNELS_MAX];
	/* Who owns each slot of state->sessions, published or not. */
	struct wg_session **claims;
	uint16_t *free_slots; /* of state->peers, below slot_limit */
	unsigned int free_slot_count, slot_limit;
	uint16_t peer_serial;
	/* The newest timestamp sent to any peer that has been removed, and may come back. */
	uint64_t departed_timestamp;
	bool reload_failed;
	/* One for each /0 or /1 whose peer's endpoint is a name. */
	struct named_peer {
		const struct control_peer *peer;
		unsigned int family;
	} named[6];
	unsigned int named_count;

	bool paths_stale;
	bool paths_short; /* of memory; they are stale at the next tick */
	uint64_t under_load_until;
	uint64_t next_unproven; /* when a cookie reply may next wait for a neighbour */
	uint64_t next_tick;
	unsigned int tick_slot; /* the next peer of this tick; 0 between ticks */

	struct device_report {
		bool link_up;
		uint32_t mbps;
		uint64_t rx_missed, rx_errors, tx_errors;
	} devices[PORTS_MAX];
	struct log_limit link_logs[PORTS_MAX];
	struct load_sample {
		uint64_t busy;
		double load;
	} loads[STAGES_MAX], host_load, control_load;
	uint64_t load_sampled; /* TSC */
};

static inline struct control_peer *control_peer_of(struct peer *peer)
{
	return peer ? CONTAINER_OF(peer, struct control_peer, shared) : NULL;
}

static inline struct control_peer *control_peer_of_wg(struct wg_peer *peer)
{
	return peer ? CONTAINER_OF(peer, struct control_peer, shared.wg) : NULL;
}

static inline void control_drop(struct control *control, enum drop reason)
{
	COUNT(control->state->control.drops[reason], 1);
}

/* set.c. A peer that keeps repeating itself is silenced before it can crowd out the others. */
bool peer_log_admit(struct control_peer *peer, struct log_limit *place);

#define log_peer(priority, peer, format, ...)                                                   \
	do {                                                                                    \
		static struct log_limit place_;                                                 \
		if (peer_log_admit(peer, &place_))                                              \
			log_line(priority, "%s: peer %s " format, (peer)->tunnel->config->name, \
				 (peer)->config->name, ##__VA_ARGS__);                          \
	} while (0)

/* owner.c: what the protocol core borrows. */
extern const struct wg_owner control_owner;
struct wg_now control_now(void);
/* Orders the tree of peers, whose keys are their public keys. */
int key_compare(const void *a, const void *b);
struct control_peer *tunnel_peer(const struct control_tunnel *tunnel,
				 const uint8_t key[WG_KEY_LEN]);

/* path.c */
bool way_find(const struct control_tunnel *tunnel, const struct peer_source *endpoint,
	      struct way *way);
/* Publishes a new path if the peer's has changed. */
void path_refresh(struct control_peer *peer);
void path_learn_mtu(struct control *control, const struct icmp_report *report, uint64_t now);

/* peer.c */
/* Counts the peer's endpoint among the familiar addresses, or with -1 no longer. */
void peer_count_familiar(const struct control_peer *peer, int change);
void peer_move(struct control_peer *peer, const struct peer_source *endpoint, uint64_t when);
/* Does what the protocol core has asked for, except sending the message. */
void peer_follow(struct control_peer *peer, const struct wg_output *output, uint64_t now);
/* Learns from the data path's stamps, and runs all timers. */
void peer_advance(struct control_peer *peer);
/* Drops the sessions, and calls again as soon as there is a path. */
void peer_restart(struct control_peer *peer);

/* handshake.c */
void handshake_send(struct control_tunnel *tunnel, const struct peer_source *endpoint,
		    const struct wg_output *output);
void handshake_receive(struct control *control, const struct message *message, bool crowded);

/* lookup.c: endpoints by name. */
void lookup_advance(struct control_peer *peer, uint64_t now);
void lookup_answered(void *context, uint32_t peer_id, const char *name,
		     const struct addr *addresses, unsigned int count, const char *failure);

/* bypass.c. Call the first when peers have changed, and the second when one may be up or down. */
void bypass_find_peers(struct control *control);
void bypass_follow(struct control *control);

/*
 * tunnels.c. Brings the running tunnels to these, which must then stay in place until the next
 * call; or fails, and changes nothing. With `release`, prefixes in no tunnel lose their guards.
 */
int tunnels_apply(struct control *control, const struct config_tunnel *tunnels, size_t count,
		  bool release);
/* Likewise for one running tunnel, and leaves the others alone. */
int tunnel_apply(struct control *control, const struct config_tunnel *config);
struct control_tunnel *tunnel_named(const struct control *control, const char *name);
/* Gives departed_timestamp to the peers that have none. */
void tunnels_inherit_timestamp(struct control *control);
/* After the routes, addresses or neighbours have changed. */
void tunnels_refresh(struct control *control);
/* Frees all tunnels, but leaves their guards in place. */
void tunnels_close(struct control *control);

/* report.c */
void report_sample(struct control *control);

/* commands.c */
int commands_open(struct control *control);
