/* SPDX-License-Identifier: BSD-3-Clause */
/* Starts a thread that is bound to one CPU. Any thread. */
#include "moonlane/util/thread.h"

#include <sched.h>

int thread_start_on(int cpu, pthread_t *thread, void *(*run)(void *), void *argument)
{
	pthread_attr_t attributes;
	cpu_set_t cpus;
	int error = pthread_attr_init(&attributes);

	if (error)
		return -error;
	CPU_ZERO(&cpus);
	CPU_SET(cpu, &cpus);
	error = pthread_attr_setaffinity_np(&attributes, sizeof(cpus), &cpus);
	if (!error)
		error = pthread_create(thread, &attributes, run, argument);
	pthread_attr_destroy(&attributes);
	return -error;
}
