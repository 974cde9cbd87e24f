/* SPDX-License-Identifier: BSD-3-Clause */
/* Decides when the next repair runs. Control thread. */
#include "internal.h"
#include "moonlane/util/clock.h"

/* `ip route flush` goes on until it finds nothing, so let it finish. */
#define DELAY (20 * MILLISECOND)
/* A program that keeps deleting gets a few repairs at once, and then two a second. */
#define COST (500 * MILLISECOND)
#define CREDIT (4 * COST)

static void repair_arm(struct repair *repair, bool provoked)
{
	repair->provoked |= provoked;
	if (!repair->due)
		repair->due = MAX(clock_boot() + DELAY + CREDIT, repair->spent_until) - CREDIT;
}

void repair_schedule(struct kernel *kernel, bool provoked)
{
	kernel->repair.of_all = true;
	repair_arm(&kernel->repair, provoked);
}

void repair_schedule_prefix(struct kernel *kernel, const struct prefix *prefix, bool provoked)
{
	scope_add(&kernel->unwritten, prefix);
	repair_arm(&kernel->repair, provoked);
}

void repair_schedule_exceptions(struct kernel *kernel, bool provoked)
{
	if (exceptions_are_written(kernel))
		repair_arm(&kernel->repair, provoked);
}

void repair_charge(struct repair *repair, uint64_t now)
{
	repair->spent_until = MAX(repair->spent_until, now) + COST;
}
