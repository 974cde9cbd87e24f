/* SPDX-License-Identifier: BSD-3-Clause */
/* The generator's histogram of delays. */
#include "bench/gen/latency.h"

#include <math.h>
#include <string.h>

#include "unit.h"

static struct latency latency;

static int latency_clear(void **state UNUSED)
{
	memset(&latency, 0, sizeof(latency));
	return 0;
}

static void every_delay_is_kept_to_a_hundredth(void **state)
{
	for (uint64_t delay = UINT32_MAX; delay; delay = delay * 9 / 10) {
		latency_clear(state);
		latency_add(&latency, (uint32_t)delay);
		assert_true(fabs(latency_percentile(&latency, 0.5) / (double)delay - 1) < 0.01);
	}
}

static void percentiles_find_the_tail(void **state UNUSED)
{
	for (unsigned int i = 0; i < 1000; i++)
		latency_add(&latency, i < 500 ? 10 : i < 990 ? 20 : i < 999 ? 30 : 40);
	assert_int_equal(latency_percentile(&latency, 0.5), 10);
	assert_int_equal(latency_percentile(&latency, 0.99), 20);
	assert_int_equal(latency_percentile(&latency, 0.999), 30);
	assert_int_equal(latency_percentile(&latency, 1), 40);
}

static void jitter_is_the_mean_step_either_way(void **state UNUSED)
{
	latency_add(&latency, 1000);
	assert_int_equal(latency_jitter(&latency), 0);
	latency_add(&latency, 1030);
	latency_add(&latency, 1020);
	assert_int_equal(latency_jitter(&latency), 20);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_delay_is_kept_to_a_hundredth),
		cmocka_unit_test_setup(percentiles_find_the_tail, latency_clear),
		cmocka_unit_test_setup(jitter_is_the_mean_step_either_way, latency_clear),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
