/* SPDX-License-Identifier: BSD-3-Clause */
/* Notes SIGINT and SIGTERM, so that the generator can end its trial and report. Main thread. */
#include "generator.h"

volatile sig_atomic_t gen_interrupted;

static void interrupt(int number UNUSED)
{
	gen_interrupted = true;
}

void interrupts_catch(void)
{
	signal(SIGINT, interrupt);
	signal(SIGTERM, interrupt);
}
