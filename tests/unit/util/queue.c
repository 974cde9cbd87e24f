/* SPDX-License-Identifier: BSD-3-Clause */
/* The queue of copied records, on one thread and between two. */
#include "moonlane/util/queue.h"

#include <poll.h>
#include <pthread.h>

#include "../net/sample.h"

#define SIZE 1024
#define RECORD_MAX 400
#define RECORDS 100000

static struct wakeup wakeup;
static struct queue queue;

static int queue_setup(UNUSED void **state)
{
	return wakeup_open(&wakeup) || queue_open(&queue, SIZE, &wakeup);
}

static int queue_teardown(UNUSED void **state)
{
	queue_close(&queue);
	wakeup_close(&wakeup);
	return 0;
}

/* A record's length and content follow from its number. */
static size_t record_len(unsigned int number)
{
	return 1 + number * 2654435761U % RECORD_MAX;
}

static bool record_put(unsigned int number)
{
	uint8_t *record = queue_reserve(&queue, number % 2 ? RECORD_MAX : record_len(number));

	if (!record)
		return false;
	memset(record, (uint8_t)number, record_len(number));
	queue_commit(&queue, record_len(number));
	return true;
}

static bool record_take(unsigned int number)
{
	const uint8_t *record = queue_peek(&queue);
	uint8_t expected[RECORD_MAX];

	if (!record)
		return false;
	assert_int_equal((uintptr_t)record % 8, 0);
	assert_true(!memcmp(record, memset(expected, (uint8_t)number, sizeof(expected)),
			    record_len(number)));
	queue_pop(&queue);
	return true;
}

static void it_keeps_order_and_refuses_only_when_it_holds_something(UNUSED void **state)
{
	unsigned int put = 0, taken = 0, refused = 0;

	while (taken < RECORDS) {
		if (below(2)) {
			bool waiting = taken < put;

			assert_int_equal(record_take(taken), waiting);
			taken += waiting;
		} else if (record_put(put)) {
			put++;
		} else {
			assert_true(put > taken);
			refused++;
		}
		assert_true(queue_backlog(&queue) <= SIZE);
	}
	assert_true(refused > 0);
}

static void a_reservation_may_be_abandoned(UNUSED void **state)
{
	for (unsigned int number = 0; number < 100; number++) {
		assert_non_null(queue_reserve(&queue, RECORD_MAX));
		assert_null(queue_peek(&queue));
		assert_true(record_put(number) && record_take(number));
	}
}

static void *produce(UNUSED void *argument)
{
	for (unsigned int number = 0; number < RECORDS; number++)
		while (!record_put(number))
			sched_yield();
	return NULL;
}

static void a_sleeping_consumer_misses_nothing(UNUSED void **state)
{
	pthread_t producer;

	queue_close(&queue);
	assert_int_equal(queue_open(&queue, (size_t)256 * SIZE, &wakeup), 0);
	assert_int_equal(pthread_create(&producer, NULL, produce, NULL), 0);
	for (unsigned int number = 0; number < RECORDS; number++) {
		while (!record_take(number)) {
			wakeup_arm(&wakeup);
			if (!queue_backlog(&queue)) {
				assert_int_equal(
					poll(&(struct pollfd){ wakeup.fd, POLLIN, 0 }, 1, 30000),
					1);
				wakeup_drain(&wakeup);
			}
			wakeup_disarm(&wakeup);
		}
	}
	pthread_join(producer, NULL);
}

#define QUEUE_TEST(name) cmocka_unit_test_setup_teardown(name, queue_setup, queue_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		QUEUE_TEST(it_keeps_order_and_refuses_only_when_it_holds_something),
		QUEUE_TEST(a_reservation_may_be_abandoned),
		QUEUE_TEST(a_sleeping_consumer_misses_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
