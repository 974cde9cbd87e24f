/* SPDX-License-Identifier: BSD-3-Clause */
/* The control thread's part of a running tunnel. */
#pragma once

#include "evidence.h"
#include "registry.h"

struct control_tunnel {
	struct wg_device device;
	struct registry *registry;
	const struct config_tunnel *config;
	struct control_peer **peers; /* in the order of config->peers */
	void *peers_by_key;	     /* a tsearch tree */
	struct filter *filter;	     /* or NULL */
	unsigned int id;
	unsigned int listen_port; /* the one that it got, if the configuration leaves it open */
	int socket;		  /* reserves that port; nothing is read from it */
	bool listening;		  /* false while the host lacks its ListenAddress */
	struct unknown_caller unknown_callers[UNKNOWN_CALLERS_MAX];
};
