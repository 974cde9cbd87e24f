/* SPDX-License-Identifier: BSD-3-Clause */
/* Threads that are bound to one CPU. */
#include "moonlane/util/thread.h"

#include <errno.h>
#include <sched.h>

#include "moonlane/util/base.h"
#include "unit.h"

static void *affinity_note(void *cpus)
{
	sched_getaffinity(0, sizeof(cpu_set_t), cpus);
	return NULL;
}

static void a_thread_has_its_cpu_and_no_other(UNUSED void **state)
{
	cpu_set_t allowed, seen;
	pthread_t thread;

	affinity_note(&allowed);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		if (!CPU_ISSET(cpu, &allowed))
			continue;
		assert_int_equal(thread_start_on(cpu, &thread, affinity_note, &seen), 0);
		assert_int_equal(pthread_join(thread, NULL), 0);
		assert_int_equal(CPU_COUNT(&seen), 1);
		assert_true(CPU_ISSET(cpu, &seen));
	}
}

static void a_cpu_that_does_not_exist_is_refused(UNUSED void **state)
{
	cpu_set_t seen;
	pthread_t thread;

	assert_int_equal(thread_start_on(CPU_SETSIZE - 1, &thread, affinity_note, &seen), -EINVAL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_thread_has_its_cpu_and_no_other),
		cmocka_unit_test(a_cpu_that_does_not_exist_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
