/* SPDX-License-Identifier: BSD-3-Clause */
/* The control thread's part of a running tunnel. */
#pragma once

#include "evidence.h"
#include "registry.h"

/* Only a tunnel with hooks or SaveConfig ever leaves PHASE_UP. */
enum tunnel_phase {
	PHASE_UP,
	PHASE_HELD,	/* PreUp or PostDown runs: it carries nothing, and has only its guards */
	PHASE_STARTING, /* PostUp runs: it carries only the host's own packets */
	PHASE_STOPPING, /* PreDown runs: likewise */
	PHASE_FAILED,	/* it carries nothing until its hooks run again */
};

struct control_tunnel {
	struct wg_device device;
	struct registry *registry;
	const struct config_tunnel *config;
	struct control_peer **peers; /* in the order of config->peers */
	size_t peer_room;	     /* of both arrays, if it is more than their count */
	void *peers_by_key;	     /* a tsearch tree */
	struct filter *filter;	     /* or NULL */
	unsigned int id;
	unsigned int listen_port; /* the one that it got, if the configuration leaves it open */
	int socket;		  /* on that port, for what does not go by a port of ours */
	bool listening; /* false while the host lacks its ListenAddress, or it is silent */
	enum tunnel_phase phase;
	bool lost;		   /* a hook has deleted its interface */
	bool retries;		   /* its up hooks have failed, and may do better with an uplink */
	unsigned int retry_count;  /* since the last reload */
	struct timespec file_time; /* when they began */
	unsigned int uplinks;	   /* the fewest kernel_uplinks since they began */
	struct hook_edit *edits;   /* what its up hooks have set with wg(8) */
	/* The last caller whose handshake the host's rules have not yet passed, and when. */
	struct endpoint offered_caller;
	uint64_t offered;
	struct unknown_caller unknown_callers[UNKNOWN_CALLERS_MAX];
};

/* Whether it must neither send nor answer a handshake. */
static inline bool tunnel_is_silent(const struct control_tunnel *tunnel)
{
	return tunnel->phase == PHASE_HELD || tunnel->phase == PHASE_FAILED ||
	       !config_has_key(tunnel->config);
}

/* Why its hooks keep it from forwarding, to follow "as"; or NULL. */
static inline const char *tunnel_hindrance(const struct control_tunnel *tunnel)
{
	if (tunnel->phase != PHASE_UP)
		return tunnel->phase == PHASE_FAILED ? "its hooks have failed"
						     : "its hooks are running";
	return config_has_key(tunnel->config) ? NULL : "no hook has set its private key";
}
