/* SPDX-License-Identifier: BSD-3-Clause */
/* Decides when the next repair runs. Control thread. */
#include "internal.h"
#include "moonlane/util/clock.h"

/* `ip route flush` goes on until it finds nothing, so let it finish. */
#define DELAY (20 * MILLISECOND)
/* A program that keeps deleting gets a few repairs at once, and then two a second. */
#define COST (500 * MILLISECOND)
#define CREDIT (4 * COST)

void repair_schedule(struct kernel *kernel, bool provoked)
{
	struct repair *repair = &kernel->repair;

	repair->provoked |= provoked;
	if (!repair->due)
		repair->due = MAX(clock_boot() + DELAY + CREDIT, repair->spent_until) - CREDIT;
}

void repair_charge(struct repair *repair, uint64_t now)
{
	repair->spent_until = MAX(repair->spent_until, now) + COST;
}
