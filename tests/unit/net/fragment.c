/* SPDX-License-Identifier: BSD-3-Clause */
/* Cutting packets into fragments, and reading those. */
#include "moonlane/net/fragment.h"

#include "sample.h"

static struct sample piece_next(struct fragmenter *fragmenter)
{
	uint8_t *room = exact_noise(fragmenter->mtu);
	struct sample piece = { .len = fragmenter_next(fragmenter, room) };

	assert_in_range(piece.len, 1, fragmenter->mtu);
	piece.ip = exact_copy(room, piece.len);
	free(room);
	return piece;
}

/* The packet's data begins at `base` in its datagram, of which `more` may follow. */
static void pieces_check(struct sample packet, unsigned int mtu, unsigned int base, bool more)
{
	struct fragmenter fragmenter = { packet.ip, packet.len, mtu, htonl(0x1234), 0 };
	unsigned int family = ip_family(packet.ip), v6 = family == AF_INET6, done = 0;
	unsigned int header_len = ip_header_len(family, packet.ip), at = header_len + 8 * v6;

	while (!fragmenter_done(&fragmenter)) {
		struct sample piece = piece_next(&fragmenter);
		unsigned int field = get16(piece.ip + (v6 ? 42 : 6));
		bool last = fragmenter_done(&fragmenter);
		struct fragment read;

		assert_int_equal(ip_length(family, piece.ip, piece.len), piece.len);
		assert_true(v6 || naive_header_sum(piece.ip) == 0xffff);
		assert_int_equal(field,
				 v6 ? done | !last : (base + done) / 8 | (more || !last) << 13);
		assert_true(last || (piece.len + 8 > mtu && (piece.len - at) % 8 == 0));
		assert_memory_equal(piece.ip + at, packet.ip + header_len + done, piece.len - at);

		assert_true(fragment_read(piece.ip, piece.len, &read));
		assert_true(read.id == 0x1234 && read.protocol == IPPROTO_UDP &&
			    read.header_len == at && read.len == piece.len - at &&
			    read.offset == base + done && read.more == (more || !last));
		done += piece.len - at;
		free(piece.ip);
	}
	assert_int_equal(header_len + done, packet.len);
}

static void the_pieces_make_up_the_packet(UNUSED void **state)
{
	for (unsigned int round = 0; round < 2000; round++) {
		unsigned int family = family_any(), mtu = 68 + below(1500), base = 0;
		struct sample packet = sample_new(family, IPPROTO_UDP, mtu + below(3000));
		bool more = false;

		if (family == AF_INET && below(2)) {
			base = 8 * below(1000);
			more = below(2);
			packet.ip[0] = (uint8_t)(0x45 + below(11)); /* with noise for options */
			put16(packet.ip + 6, base / 8 | more << 13);
		}
		pieces_check(packet, mtu, base, more);
		free(packet.ip);
	}
}

static void later_pieces_keep_only_the_options_that_ask_for_it(UNUSED void **state)
{
	const uint8_t first[12] = { 7, 7, 4, 9, 9, 9, 9, 0x94, 4, 0, 0, 0 };
	const uint8_t later[12] = { 1, 1, 1, 1, 1, 1, 1, 0x94, 4, 0, 0, 0 };
	struct sample packet = sample_new(AF_INET, IPPROTO_UDP, 200);
	struct fragmenter fragmenter = { packet.ip, packet.len, 100, 0, 0 };

	packet.ip[0] = 0x48;
	memcpy(packet.ip + 20, first, sizeof(first));
	for (const uint8_t *expected = first; !fragmenter_done(&fragmenter); expected = later) {
		struct sample piece = piece_next(&fragmenter);

		assert_memory_equal(piece.ip + 20, expected, sizeof(first));
		free(piece.ip);
	}
	free(packet.ip);
}

static void whole_and_cut_short_packets_are_no_fragments(UNUSED void **state)
{
	struct sample packets[] = { sample_new(AF_INET, IPPROTO_UDP, 8),
				    sample_new(AF_INET6, IPPROTO_UDP, 8),
				    sample_new(AF_INET6, IPPROTO_FRAGMENT, 7) };
	struct fragment read;

	put16(packets[0].ip + 6, IPV4_DONT_FRAGMENT);
	for (size_t i = 0; i < ARRAY_SIZE(packets); i++) {
		assert_false(fragment_read(packets[i].ip, packets[i].len, &read));
		free(packets[i].ip);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_pieces_make_up_the_packet),
		cmocka_unit_test(later_pieces_keep_only_the_options_that_ask_for_it),
		cmocka_unit_test(whole_and_cut_short_packets_are_no_fragments),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
