/* SPDX-License-Identifier: BSD-3-Clause */
/* Waiting packets, against a model that records which queue each packet is in. */
#include "datapath/hold.h"

#include "net/sample.h"

#define KEYS 12
#define PACKETS 20000

/* A hold never looks into a buffer, so the address of a packet's note stands for it. */
static struct model {
	struct hold hold;
	struct packet {
		unsigned int key;
		bool held;
	} packets[PACKETS];
	unsigned int counts[KEYS], first[KEYS], queues, total;
} model;

/* These differ in the id or the address, and half of them share a bucket. */
static struct hold_key key_of(unsigned int key)
{
	return (struct hold_key){ key % 2 ? key * 4096 : 0,
				  { .bytes = { 10, 0, 0, key % 2 ? 0 : key }, .family = AF_INET } };
}

static unsigned int oldest(unsigned int key)
{
	while (!model.packets[model.first[key]].held || model.packets[model.first[key]].key != key)
		model.first[key]++;
	return model.first[key];
}

static void leaves(struct packet *packet)
{
	assert_true(packet->held);
	assert_int_equal(packet - model.packets, oldest(packet->key));
	packet->held = false;
	model.total--;
	model.queues -= !--model.counts[packet->key];
}

static void add(unsigned int number, unsigned int key, unsigned int queues, unsigned int room)
{
	struct packet *packet = &model.packets[number], *evicted;
	unsigned int count = model.counts[key];
	struct hold_key hold_key = key_of(key);
	bool full = model.total == room;

	*packet = (struct packet){ .key = key };
	evicted = (void *)hold_add(&model.hold, &hold_key, (void *)packet, number);
	if (!count && (model.queues == queues || (full && model.total == model.queues))) {
		assert_ptr_equal(evicted, packet);
		return;
	}
	assert_int_equal(evicted != NULL, full || count == HOLD_QUEUE_MAX);
	if (evicted) {
		/* Another queue loses a packet only if it is longer, and never its last. */
		assert_true(evicted->key == key || model.counts[evicted->key] > MAX(count, 1));
		leaves(evicted);
	}
	packet->held = true;
	model.total++;
	model.queues += !model.counts[key]++;
}

static void take(unsigned int key, unsigned int most)
{
	struct hold_key hold_key = key_of(key);
	struct hold_queue *queue = hold_find(&model.hold, &hold_key);

	for (; queue && most; most--) {
		assert_int_equal(queue->count, model.counts[key]);
		assert_int_equal(hold_oldest(queue), oldest(key));
		leaves((void *)hold_take(&model.hold, &queue));
	}
	assert_int_equal(queue != NULL, model.counts[key] > 0);
}

static void run(unsigned int queues, unsigned int room, unsigned int take_one_in)
{
	memset(&model, 0, sizeof(model));
	assert_int_equal(hold_open(&model.hold, queues, room), 0);
	for (unsigned int number = 0; number < PACKETS; number++) {
		const struct hold_queue *queue;
		unsigned int listed = 0;

		add(number, below(1 + below(KEYS)), queues, room);
		if (!below(take_one_in))
			take(below(KEYS), below(2) ? 1 : PACKETS);
		LIST_FOREACH (queue, &model.hold.queues, all)
			listed++;
		assert_int_equal(listed, model.queues);
		assert_int_equal(model.hold.count, model.total);
	}
	for (unsigned int key = 0; key < KEYS; key++)
		take(key, PACKETS);
	assert_true(!model.hold.count && LIST_EMPTY(&model.hold.queues));
	hold_close(&model.hold);
}

static void queues_reach_their_own_limit(UNUSED void **state)
{
	run(KEYS, KEYS * HOLD_QUEUE_MAX, 100);
}

static void queues_compete_for_room(UNUSED void **state)
{
	run(KEYS, 200, 10);
	run(KEYS, KEYS / 2, 3);
}

static void queues_run_out(UNUSED void **state)
{
	run(KEYS / 2, 100, 3);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(queues_reach_their_own_limit),
		cmocka_unit_test(queues_compete_for_room),
		cmocka_unit_test(queues_run_out),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
