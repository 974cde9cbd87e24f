/* SPDX-License-Identifier: BSD-3-Clause */
/* Building ICMP errors, deciding on them, and reading a "too big". */
#include "moonlane/net/icmp.h"

#include "sample.h"

#define START (1000 * SECOND)

static struct sample error_new(struct sample packet, enum icmp_error error)
{
	unsigned int family = ip_family(packet.ip);
	uint8_t *room = exact_noise(ICMP_ERROR_MAX);
	struct sample answer;
	struct addr source;

	addr_parse(family == AF_INET ? "10.1.0.1" : "fd01::1", &source);
	answer.len = icmp_build(room, error, 1333, &source, packet.ip, packet.len);
	answer.ip = exact_copy(room, answer.len);
	free(room);
	return answer;
}

static void errors_quote_as_much_as_they_may(UNUSED void **state)
{
	const unsigned int kinds[][2] = { [ICMP_ERROR_NO_ROUTE] = { 0x0300, 0x0100 },
					  [ICMP_ERROR_NO_HOST] = { 0x0301, 0x0103 },
					  [ICMP_ERROR_PROHIBITED] = { 0x030d, 0x0101 },
					  [ICMP_ERROR_TTL] = { 0x0b00, 0x0300 },
					  [ICMP_ERROR_TOO_BIG] = { 0x0304, 0x0200 } };

	for (unsigned int round = 0; round < 3000; round++) {
		unsigned int family = family_any(), v6 = family == AF_INET6, at = v6 ? 40 : 20;
		struct sample packet = sample_new(family, IPPROTO_UDP, round / 2);
		enum icmp_error error = below(ARRAY_SIZE(kinds));
		struct sample answer = error_new(packet, error);

		assert_int_equal(answer.len, MIN(at + 8 + packet.len, v6 ? 1280U : 576U));
		assert_int_equal(ip_length(family, answer.ip, answer.len), answer.len);
		assert_memory_equal(ip_destination(family, answer.ip), ip_source(family, packet.ip),
				    v6 ? 16 : 4);
		assert_int_equal(get16(answer.ip + at), kinds[error][v6]);
		assert_int_equal(ntohl(load32(answer.ip + at + 4)),
				 error == ICMP_ERROR_TOO_BIG ? 1333 : 0);
		assert_memory_equal(answer.ip + at + 8, packet.ip, answer.len - at - 8);
		assert_int_equal(v6 ? naive_transport_sum(answer, IPPROTO_ICMPV6, at)
				    : naive_sum(0, answer.ip + at, answer.len - at),
				 0xffff);
		assert_true(v6 || naive_header_sum(answer.ip) == 0xffff);
		free(packet.ip);
		free(answer.ip);
	}
}

/* Whether a packet is answered after one of its bytes has been set. */
static bool answered(unsigned int family, uint8_t protocol, unsigned int at, uint8_t value)
{
	struct sample packet = sample_new(family, protocol, 8);
	bool admitted;

	packet.ip[at] = value;
	admitted =
		icmp_admit(&(struct icmp_limit){ 0 }, ICMP_ERROR_TTL, packet.ip, packet.len, START);
	free(packet.ip);
	return admitted;
}

static void errors_groups_and_later_fragments_get_no_answer(UNUSED void **state)
{
	const uint8_t v4_errors[] = { 3, 4, 5, 11, 12 };

	for (size_t i = 0; i < sizeof(v4_errors); i++)
		assert_false(answered(AF_INET, IPPROTO_ICMP, 20, v4_errors[i]));
	assert_true(answered(AF_INET, IPPROTO_ICMP, 20, 8));
	for (unsigned int type = 0; type < 256; type++)
		assert_int_equal(answered(AF_INET6, IPPROTO_ICMPV6, 40, (uint8_t)type),
				 type >= 128 && type != 137);
	assert_true(answered(AF_INET, IPPROTO_UDP, 6, 0x20));
	assert_false(answered(AF_INET, IPPROTO_UDP, 7, 1));
	assert_false(answered(AF_INET, IPPROTO_UDP, 12, 0));
	assert_false(answered(AF_INET, IPPROTO_UDP, 12, 127));
	assert_false(answered(AF_INET, IPPROTO_UDP, 12, 224));
	assert_false(answered(AF_INET, IPPROTO_UDP, 16, 239));
	assert_false(answered(AF_INET6, IPPROTO_UDP, 8, 0xff));
	assert_false(answered(AF_INET6, IPPROTO_UDP, 24, 0xff));
}

static void each_kind_has_a_burst_and_a_rate_of_its_own(UNUSED void **state)
{
	struct sample packet = sample_new(AF_INET, IPPROTO_UDP, 8);
	struct icmp_limit limit = { 0 };

	for (enum icmp_error error = 0; error <= ICMP_ERROR_TOO_BIG; error++) {
		unsigned int admitted = 0;

		for (uint64_t now = START; now <= START + SECOND; now += 10 * MICROSECOND)
			admitted += icmp_admit(&limit, error, packet.ip, packet.len, now);
		assert_int_equal(admitted, 50 + 1000);
	}
	free(packet.ip);
}

static bool too_big_read(struct sample packet, unsigned int quoted, struct icmp_report *report)
{
	struct sample error = error_new((struct sample){ packet.ip, quoted }, ICMP_ERROR_TOO_BIG);
	bool read = icmp_read_too_big(error.ip, error.len, report);

	error.ip[error.len - 1] ^= 1;
	assert_false(icmp_read_too_big(error.ip, error.len, &(struct icmp_report){ 0 }));
	free(error.ip);
	return read;
}

static void a_too_big_must_be_intact_and_quote_enough(UNUSED void **state)
{
	for (unsigned int v6 = 0; v6 < 2; v6++) {
		struct sample packet = sample_new(v6 ? AF_INET6 : AF_INET, IPPROTO_UDP, 100), other;
		unsigned int at = v6 ? 40 : 20;
		struct icmp_report report = { 0 };

		put16(packet.ip + at, 1111);
		put16(packet.ip + at + 2, 2222);
		for (unsigned int quoted = 1; quoted <= packet.len; quoted++)
			assert_int_equal(too_big_read(packet, quoted, &report), quoted >= at + 16);
		assert_int_equal(report.mtu, 1333);
		assert_string_equal(endpoint_text(&report.source).text,
				    v6 ? "[fd01::2]:1111" : "10.1.0.2:1111");
		assert_string_equal(endpoint_text(&report.destination).text,
				    v6 ? "[fd02::2]:2222" : "10.2.0.2:2222");
		assert_memory_equal(report.payload, packet.ip + at + 8, 8);

		other = error_new(packet, ICMP_ERROR_NO_HOST);
		assert_false(icmp_read_too_big(other.ip, other.len, &report));
		packet.ip[v6 ? 6 : 9] = IPPROTO_TCP;
		assert_false(too_big_read(packet, packet.len, &report));
		free(other.ip);
		free(packet.ip);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(errors_quote_as_much_as_they_may),
		cmocka_unit_test(errors_groups_and_later_fragments_get_no_answer),
		cmocka_unit_test(each_kind_has_a_burst_and_a_rate_of_its_own),
		cmocka_unit_test(a_too_big_must_be_intact_and_quote_enough),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
