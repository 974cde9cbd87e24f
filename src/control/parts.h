/* SPDX-License-Identifier: BSD-3-Clause */
/* All of the control thread. Each part is given pointers to the others that it needs. */
#pragma once

#include "control/api/capture.h"
#include "control/api/commands.h"
#include "control/api/exporter.h"
#include "control/api/wg_socket.h"
#include "control/saved/state_file.h"
#include "moonlane/control/control.h"

struct control {
	struct state *state;
	struct config *config;
	struct loop *loop;    /* always served */
	struct loop *changes; /* rests while the background thread works */
	struct kernel *kernel;
	struct firewall firewall;
	struct retirement retirement;

	struct devices devices;
	struct loads loads;
	struct health health;

	struct registry registry;
	struct state_file state_file;
	struct tunnels tunnels;
	struct phases phases;
	struct reload reload;

	struct report report;
	struct commands commands;
	struct wg_sockets wg_sockets;
	struct capture *capture;
	struct exporter *exporter;

	struct host *host;
	struct watch wakeup, signals, log, changes_watch;
	bool changes_ready;
	bool waited;		/* for the background thread, so more may have come in unseen */
	unsigned int tick_slot; /* the next peer of this tick; 0 between ticks */
	uint64_t hooks_due; /* when the start's hooks run at the latest; 0 once they have begun */
	bool ready, stopping;
	int error; /* why */
};

/* turn.c: sets up the two loops. Returns 0 or a negative errno. */
int loops_open(struct control *control);
void loops_close(struct control *control);
