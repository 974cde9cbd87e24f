/* SPDX-License-Identifier: BSD-3-Clause */
/* Reassembly, against a model that marks each block of eight bytes. */
#include "datapath/rx/reassembly.h"

#include "net/sample.h"

#define START (1000 * SECOND)
#define BUFFERS 40000

static struct reassembly reassembly;
static struct counters counters;
/* Each has a second reference, so that freeing it needs no pool, and shows in its count. */
static struct rte_mbuf buffers[BUFFERS];
static unsigned int made, delivered;

static int reassembly_setup(UNUSED void **state)
{
	memset(&reassembly, 0, sizeof(reassembly));
	memset(&counters, 0, sizeof(counters));
	reassembly.counters = &counters;
	made = delivered = 0;
	return 0;
}

/* Every buffer must have been delivered, or freed once and counted. */
static int reassembly_teardown(UNUSED void **state)
{
	unsigned int freed = 0;

	reassembly_expire(&reassembly, 2 * START);
	for (unsigned int i = 0; i < made; i++) {
		freed += 2U - rte_mbuf_refcnt_read(&buffers[i]);
		free(buffers[i].buf_addr);
	}
	assert_int_equal(reassembly.count, 0);
	assert_int_equal(counters.drops[DROP_REASSEMBLY], freed);
	assert_int_equal(freed + delivered, made);
	return 0;
}

static uint8_t content(unsigned int id, unsigned int offset)
{
	return (uint8_t)(id + offset % 251);
}

static void whole_check(const struct datagram *datagram, unsigned int family, unsigned int id)
{
	unsigned int at = family_header_len(family);
	uint8_t *ip = exact_noise(at + datagram->len);

	datagram_join(datagram, ip);
	assert_int_equal(ip_length(family, ip, at + datagram->len), at + datagram->len);
	assert_true(ip_checksum_holds(family, ip) && ip_next_header(family, ip) == IPPROTO_UDP);
	assert_memory_equal(ip_source(family, ip),
			    ip_source(family, buffer_data(datagram->pieces[0].buffer)),
			    family_bits(family) / 4);
	for (unsigned int i = 0; i < datagram->len; i++)
		assert_int_equal(ip[at + i], content(id, i));
	free(ip);
}

/* Returns the length of the datagram that this piece makes whole, or 0. */
static unsigned int add(unsigned int family, unsigned int port, unsigned int id,
			unsigned int offset, unsigned int len, bool more)
{
	unsigned int extra = family == AF_INET6 ? 8 : 0, at = family_header_len(family) + extra;
	struct fragment fragment = { id, at, offset, len, IPPROTO_UDP, more };
	struct sample piece = sample_new(family, IPPROTO_UDP, extra + len);
	struct rte_mbuf *buffer = &buffers[made++];
	struct datagram *datagram;

	assert_true(made < BUFFERS);
	for (unsigned int i = 0; i < len; i++)
		piece.ip[at + i] = content(id, offset + i);
	*buffer = (struct rte_mbuf){ .buf_addr = piece.ip, .nb_segs = 1 };
	rte_mbuf_refcnt_set(buffer, 2);
	datagram = reassembly_add(&reassembly, port, buffer, &fragment, START);
	assert_true(reassembly.count <= REASSEMBLY_BUFFERS);
	if (!datagram)
		return 0;
	whole_check(datagram, family, id);
	len = datagram->len;
	delivered += datagram->count;
	reassembly_forget(&reassembly, datagram);
	return len;
}

#define BLOCKS 6

struct model {
	unsigned int owner[BLOCKS]; /* names the piece that covers a block */
	unsigned int end;	    /* 0 until known */
};

static unsigned int model_add(struct model *model, unsigned int from, unsigned int to, bool more)
{
	unsigned int name = from * BLOCKS + to, covered = 0;
	bool conflict = model->end && to > model->end;

	if (model->owner[from] == name)
		return 0; /* a duplicate */
	for (unsigned int i = from; i < (more ? to : BLOCKS); i++)
		conflict |= model->owner[i] != 0;
	for (unsigned int i = from; i < to; i++)
		model->owner[i] = name;
	model->end = more ? model->end : to;
	while (covered < model->end && model->owner[covered])
		covered++;
	if (!conflict && (!model->end || covered < model->end))
		return 0;
	*model = (struct model){ 0 };
	return conflict ? 0 : covered * 8;
}

static void random_pieces_agree_with_the_model(UNUSED void **state)
{
	struct model models[4] = { 0 };

	for (unsigned int round = 0; round < 30000; round++) {
		unsigned int id = below(ARRAY_SIZE(models)), from = below(BLOCKS);
		unsigned int len = 1 + below(MIN(BLOCKS - from, 3));
		bool more = below(3);

		assert_int_equal(add(AF_INET6, 0, id, from * 8, len * 8, more),
				 model_add(&models[id], from, from + len, more));
	}
	assert_true(delivered > 500);
}

static void up_to_64_pieces_come_in_any_order(UNUSED void **state)
{
	for (unsigned int count = 1; count <= DATAGRAM_PIECES + 1; count++) {
		unsigned int family = family_any(), start = below(count), whole = 0;

		for (unsigned int i = 0; i < count; i++) {
			unsigned int index = (start + i * 67) % count;

			assert_int_equal(whole, 0);
			whole = add(family, 0, count, index * 16, index + 1 < count ? 16 : 3,
				    index + 1 < count);
		}
		assert_int_equal(whole, count <= DATAGRAM_PIECES ? count * 16 - 13 : 0);
	}
}

static void unsound_pieces_and_those_of_other_ports_do_not_join(UNUSED void **state)
{
	assert_int_equal(add(AF_INET, 0, 1, 0, 8, true), 0);
	assert_int_equal(add(AF_INET, 0, 1, 8, 0, false), 0);
	assert_int_equal(add(AF_INET, 0, 1, 8, 7, true), 0);
	assert_int_equal(add(AF_INET, 0, 1, 65512, 8, false), 0);
	assert_int_equal(counters.drops[DROP_REASSEMBLY], 3);
	assert_int_equal(add(AF_INET, 1, 1, 8, 8, false), 0);
	assert_int_equal(add(AF_INET6, 0, 1, 8, 8, false), 0);
	assert_int_equal(add(AF_INET, 0, 1, 8, 1, false), 9);
}

static void orphans_block_nothing_and_expire(UNUSED void **state)
{
	for (unsigned int id = 1; id < 3000; id++) {
		for (unsigned int i = 0; i < 5; i++)
			add(AF_INET6, 0, id, 8 * i, 8, true);
		add(AF_INET, 0, id, 0, 8, true);
		assert_int_equal(add(AF_INET, 0, id, 8, 8, false), 16);
	}
	reassembly_expire(&reassembly, START + SECOND);
	assert_true(reassembly.count > REASSEMBLY_BUFFERS / 2);
	reassembly_expire(&reassembly, START + 3 * SECOND);
	assert_int_equal(reassembly.count, 0);
}

#define REASSEMBLY_TEST(name) \
	cmocka_unit_test_setup_teardown(name, reassembly_setup, reassembly_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		REASSEMBLY_TEST(random_pieces_agree_with_the_model),
		REASSEMBLY_TEST(up_to_64_pieces_come_in_any_order),
		REASSEMBLY_TEST(unsound_pieces_and_those_of_other_ports_do_not_join),
		REASSEMBLY_TEST(orphans_block_nothing_and_expire),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
