/* SPDX-License-Identifier: BSD-3-Clause */
/* What the filter reads from awkward packets. Each lies in a block of its own size, for ASan. */
#include "moonlane/filter/tuple.h"

#include <sodium.h>
#include <stdlib.h>

#include "unit.h"

/* Hex. Lengths and checksums do not matter here. Ports are 1 and 2. */
#define V4(first, fragment, protocol) first "00 0100 0000" fragment "40" protocol "0000"
#define A4 "0a000001"
#define B4 "0a000002"
#define IPV4(fragment, protocol) V4("45", fragment, protocol) A4 B4
#define OPTIONS(bytes) V4("46", "0000", "11") A4 B4 bytes UDP
#define A6 "fd000000000000000000000000000001"
#define B6 "fd000000000000000000000000000002"
#define V6(next) "60000000 0100" next "40"
#define IPV6(next) V6(next) A6 B6
#define UDP "0001 0002 0008 0000"
#define TCP(flags) "0001 0002 00000000 00000000 50" flags "0000 0000 0000"
#define EIGHT "0000000000000000"

#define UNREADABLE (-1)

struct sample {
	const char *hex;
	int kind;
	uint8_t protocol;
	bool ports;
};

/* Also reads each shorter form of it, which must stay within its bytes. */
static void sample_check(const struct sample *sample,
			 struct tuple (*read)(const uint8_t *ip, unsigned int len))
{
	uint8_t bytes[256];
	struct tuple tuple = { 0 };
	uint32_t service = 0, client = 0;
	size_t len;

	assert_int_equal(sodium_hex2bin(bytes, sizeof(bytes), sample->hex, strlen(sample->hex), " ",
					&len, NULL),
			 0);
	for (unsigned int cut = ip_header_len(ip_family(bytes), bytes); cut <= len; cut++) {
		uint8_t *ip = malloc(cut);

		assert_non_null(ip);
		tuple = read(memcpy(ip, bytes, cut), cut);
		if (tuple.addresses) {
			service = tuple_service(tuple);
			client = tuple_client(tuple);
		}
		free(ip);
	}
	if ((tuple.addresses == NULL) != (sample->kind == UNREADABLE))
		fail_msg("%s is %sreadable", sample->hex, tuple.addresses ? "" : "un");
	if (sample->kind == UNREADABLE)
		return;
	assert_int_equal(service,
			 field_service(sample->kind, sample->protocol, sample->ports ? 2 : 0));
	assert_int_equal(client, field_client(sample->kind, sample->ports ? 1 : 0));
}

static struct tuple tuple_read_quick(const uint8_t *ip, unsigned int len)
{
	struct tuple tuple;

	return tuple_read_plain(&tuple, ip_family(ip), ip, len) ? tuple : tuple_read(ip, len);
}

static void packets_are_read_or_refused(void **state UNUSED)
{
	static const struct sample samples[] = {
		{ IPV4("4000", "06") TCP("02"), KIND_OTHER, 6, true },
		{ IPV4("0000", "06") TCP("06"), KIND_OTHER, 6, true },
		{ IPV4("0000", "06") TCP("14"), KIND_REPLY, 6, true },
		{ IPV4("0000", "06") UDP EIGHT, .kind = UNREADABLE },
		{ IPV4("0000", "11") "0001 0002", .kind = UNREADABLE },
		{ IPV4("2000", "11") UDP, .kind = UNREADABLE },
		{ IPV4("2000", "11") UDP EIGHT, KIND_OTHER, 17, true },
		{ IPV4("0001", "11") UDP, .kind = UNREADABLE },
		{ IPV4("0002", "11") UDP, KIND_LATER_FRAGMENT, 17, false },
		{ IPV4("0000", "2f"), KIND_OTHER, 47, false },
		{ IPV4("0000", "01") "0b00 0000 00000000", KIND_REPLY, 1, false },
		{ IPV4("0000", "01") "0501 0000 00000000", KIND_OTHER, 1, false },
		{ IPV4("0000", "3a") "8100 0000 00000000", KIND_OTHER, 58, false },
		{ OPTIONS("01 070304"), KIND_OTHER, 17, true },
		{ OPTIONS("00 830304"), KIND_OTHER, 17, true },
		{ OPTIONS("01 830304"), .kind = UNREADABLE },
		{ OPTIONS("890304 00"), .kind = UNREADABLE },
		{ OPTIONS("0700 0101"), .kind = UNREADABLE },
		{ OPTIONS("010101 07"), .kind = UNREADABLE },
		{ IPV6("00") "2b00 000000000000 3300 0400 00000000 1101 0000" EIGHT UDP, KIND_OTHER,
		  17, true },
		{ IPV6("2b") "1100 0401 00000000" UDP, .kind = UNREADABLE },
		{ IPV6("3c") "1102 000000000000" UDP, .kind = UNREADABLE },
		{ IPV6("fe") "1100 000000000000" UDP, .kind = UNREADABLE },
		{ IPV6("2c") "11ff 0000 00000001" UDP, KIND_OTHER, 17, true },
		{ IPV6("2c") "1100 0001 00000001" UDP, .kind = UNREADABLE },
		{ IPV6("2c") "1100 0009 00000001" UDP, .kind = UNREADABLE },
		{ IPV6("2c") "1100 0011 00000001" UDP, KIND_LATER_FRAGMENT, 17, false },
		{ IPV6("2c") "2c00 0000 00000001 1100 0000 00000002" UDP, .kind = UNREADABLE },
		{ IPV6("3a") "8100 0000 00000000", KIND_REPLY, 58, false },
		{ IPV6("3a") "8900 0000 00000000", KIND_OTHER, 58, false },
		{ IPV6("3b"), KIND_OTHER, 59, false },
	};

	for (size_t i = 0; i < ARRAY_SIZE(samples); i++) {
		sample_check(&samples[i], tuple_read);
		sample_check(&samples[i], tuple_read_quick);
	}
}

static void only_a_too_big_for_its_sender_yields_its_quote(void **state UNUSED)
{
#define ERROR4(fragment, kind) IPV4(fragment, "01") kind "0000 00000500"
#define ERROR6(kind) IPV6("3a") kind "0000 00000500"
	static const struct sample samples[] = {
		{ ERROR4("0000", "0304") V4("45", "4000", "06") B4 A4 UDP, KIND_REPLY, 6, true },
		{ ERROR4("0000", "0304") V4("45", "4000", "06") A4 B4 UDP, .kind = UNREADABLE },
		{ ERROR4("0000", "0303") V4("45", "4000", "06") B4 A4 UDP, .kind = UNREADABLE },
		{ ERROR4("2000", "0304") V4("45", "4000", "06") B4 A4 UDP, .kind = UNREADABLE },
		{ ERROR4("0000", "0304") V4("4f", "4000", "06") B4 A4 UDP, .kind = UNREADABLE },
		{ ERROR4("0000", "0304") V4("41", "4000", "06") B4 A4 UDP, .kind = UNREADABLE },
		{ ERROR4("0000", "0304") V6("11") B6 A6 UDP, .kind = UNREADABLE },
		{ ERROR6("0200") V6("11") B6 A6 UDP, KIND_OTHER, 17, true },
		{ ERROR6("0200") V6("2c") B6 A6 "1100 0500 00000001", KIND_LATER_FRAGMENT, 17,
		  false },
		{ ERROR6("0100") V6("11") B6 A6 UDP, .kind = UNREADABLE },
	};

	for (size_t i = 0; i < ARRAY_SIZE(samples); i++)
		sample_check(&samples[i], tuple_read_too_big);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(packets_are_read_or_refused),
		cmocka_unit_test(only_a_too_big_for_its_sender_yields_its_quote),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
