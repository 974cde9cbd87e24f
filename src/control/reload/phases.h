/* SPDX-License-Identifier: BSD-3-Clause */
/* Takes the tunnels up and down in step with their hooks. Control thread. */
#pragma once

#include "control/hooks/job.h"
#include "control/monitor/health.h"
#include "tunnels.h"

struct phases {
	struct tunnels *tunnels;
	struct health *health;
	struct loop *loop;
	FILE *copy; /* also gets the errors and warnings, unless NULL */

	LIST_HEAD(, job) jobs;
	bool pausing; /* jobs are kept waiting after PreDown */
	bool faulted; /* set by any error, and cleared by the caller */
};

/*
 * A change to `next` takes these steps: phases_pause; once phases_paused, tunnels_apply; and then
 * phases_resume, or phases_abort if that has failed. The start has only the last two.
 */
void phases_pause(struct phases *phases, const struct config *next);
bool phases_paused(const struct phases *phases);
void phases_resume(struct phases *phases);
void phases_abort(struct phases *phases);
/* Runs failed up hooks again if an uplink has come. Call it only between changes. */
void phases_retry(struct phases *phases);
/* Takes down all tunnels that have hooks or SaveConfig. */
void phases_stop(struct phases *phases);

/* Call on each turn of the loop. */
void phases_advance(struct phases *phases, uint64_t now);

static inline bool phases_busy(const struct phases *phases)
{
	return !LIST_EMPTY(&phases->jobs);
}
/* Whether the lost interface is that of a tunnel whose hooks are running. It gets a new one. */
bool phases_take_loss(struct phases *phases, const char *name);
