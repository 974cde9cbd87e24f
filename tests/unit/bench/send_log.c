/* SPDX-License-Identifier: BSD-3-Clause */
/* The audit of what the variants have sent. */
#include "bench/variants/send_log.h"

#include <errno.h>

#include "moonlane/wg/session.h"
#include "unit.h"

#define BURST AEAD_BURST_MAX

static struct send_log one, two;
static struct audit audit;

static int send_logs_clear(UNUSED void **state)
{
	one.count = two.count = 0;
	return 0;
}

static void burst_add(struct send_log *send_log, uint64_t sent, uint32_t first, uint32_t step)
{
	struct send_log_entry *entry = &send_log->entries[send_log->count++];

	entry->sent = sent;
	entry->count = BURST;
	for (uint32_t i = 0; i < BURST; i++)
		entry->nonces[i] = first + i * step;
}

static int both_audit(unsigned int bursts_used)
{
	return send_logs_audit((const struct send_log *[]){ &one, &two }, 2, 0, bursts_used * BURST,
			       &audit);
}

static void queues_are_merged_by_time(UNUSED void **state)
{
	burst_add(&two, 100, 0, 1);
	burst_add(&one, 200, BURST, 1);
	burst_add(&two, 300, 2 * BURST, 1);
	burst_add(&one, 400, 3 * BURST, 1);
	assert_int_equal(both_audit(4), 0);
	assert_int_equal(audit.packets, 4 * BURST);
	assert_int_equal(audit.reordered + audit.depth + audit.refused, 0);
}

static void the_rate_leaves_out_the_first_quarter(UNUSED void **state)
{
	burst_add(&one, 10, 0, 1);
	burst_add(&one, 20, BURST, 1);
	burst_add(&one, 300, 2 * BURST, 1);
	burst_add(&one, 400, 3 * BURST, 1);
	assert_int_equal(both_audit(4), 0);
	assert_float_equal(audit.per_cycle, 2.0 * BURST / 300, 1e-6);
}

static void nonces_taken_by_turns_leave_out_of_order(UNUSED void **state)
{
	burst_add(&one, 1, 0, 2);
	burst_add(&two, 2, 1, 2);
	assert_int_equal(both_audit(2), 0);
	assert_int_equal(audit.reordered, BURST - 1);
	assert_int_equal(audit.depth, 2 * BURST - 3);
	assert_int_equal(audit.refused, 0);
}

static void a_stalled_burst_falls_out_of_the_replay_window(UNUSED void **state)
{
	const unsigned int later = WG_WINDOW_SIZE / BURST;

	for (unsigned int i = 1; i <= later; i++)
		burst_add(&one, i, i * BURST, 1);
	burst_add(&two, 1000, 0, 1);
	assert_int_equal(both_audit(later + 1), 0);
	assert_int_equal(audit.reordered, BURST);
	assert_int_equal(audit.depth, WG_WINDOW_SIZE + BURST - 1);
	assert_int_equal(audit.refused, BURST - 1);
}

static void each_nonce_must_leave_exactly_once(UNUSED void **state)
{
	burst_add(&one, 1, 0, 1);
	assert_int_equal(both_audit(2), -EIO); /* lost */
	burst_add(&two, 2, BURST, 1);
	assert_int_equal(both_audit(2), 0);
	assert_int_equal(both_audit(1), -EIO); /* never handed out */
	two.entries[0].nonces[5] = 7;
	assert_int_equal(both_audit(2), -EIO); /* used twice */
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(queues_are_merged_by_time, send_logs_clear),
		cmocka_unit_test_setup(the_rate_leaves_out_the_first_quarter, send_logs_clear),
		cmocka_unit_test_setup(nonces_taken_by_turns_leave_out_of_order, send_logs_clear),
		cmocka_unit_test_setup(a_stalled_burst_falls_out_of_the_replay_window,
				       send_logs_clear),
		cmocka_unit_test_setup(each_nonce_must_leave_exactly_once, send_logs_clear),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
