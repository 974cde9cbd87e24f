/* SPDX-License-Identifier: BSD-3-Clause */
/* Addresses, prefixes and endpoints. */
#include "moonlane/net/addr.h"
#include "unit.h"

static struct prefix prefix_of(const char *text)
{
	struct prefix prefix;

	assert_true(prefix_parse(text, &prefix));
	return prefix;
}

static void prefixes_are_written_in_one_form(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "10.1.2.3", "10.1.2.3/32" },
		{ "10.1.2.3/8", "10.1.2.3/8" },
		{ "0.0.0.0/0", "0.0.0.0/0" },
		{ "FD00:0:0::01", "fd00::1/128" },
		{ "ffff:ffff:ffff:ffff:ffff:ffff:255.255.255.255/128",
		  "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff/128" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct prefix prefix = prefix_of(cases[i][0]);

		assert_string_equal(prefix_text(&prefix).text, cases[i][1]);
	}
}

static void bad_prefixes_are_refused(UNUSED void **state)
{
	static const char *const cases[] = {
		"",
		"/8",
		"10.1/16",
		"10.0.0.256",
		"010.0.0.1",
		"10.0.0.0/",
		"10.0.0.0/33",
		"10.0.0.0/-1",
		"10.0.0.0/+8",
		"10.0.0.0/8/8",
		"10.0.0.0/4294967304",
		"::/129",
		"1::2::3",
		"0000:0000:0000:0000:0000:0000:0000:0000:0000:0000/1",
	};
	struct prefix prefix;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_false(prefix_parse(cases[i], &prefix));
}

static void masks_agree_bit_for_bit(UNUSED void **state)
{
	const struct prefix ones[] = { prefix_of("255.255.255.255"),
				       prefix_of("ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff") };

	for (size_t i = 0; i < ARRAY_SIZE(ones); i++) {
		for (unsigned int len = 0; len <= ones[i].len; len++) {
			struct prefix prefix = { ones[i].addr, len };

			assert_int_equal(prefix_mask(&prefix), len < ones[i].len);
			assert_false(prefix_mask(&prefix));
			assert_false(prefix_contains(&prefix, &ones[1 - i].addr));
			for (unsigned int bit = 0; bit < ones[i].len; bit++) {
				struct addr other = ones[i].addr;
				uint8_t mask = 0x80 >> bit % 8;

				other.bytes[bit / 8] ^= mask;
				assert_int_equal(!!(prefix.addr.bytes[bit / 8] & mask), bit < len);
				assert_int_equal(prefix_contains(&prefix, &other), bit >= len);
			}
		}
	}
}

static void prefixes_sort_before_those_inside(UNUSED void **state)
{
	static const char *const sorted[] = { "0.0.0.0/0",  "9.255.0.0/16", "10.0.0.0/8",
					      "10.0.0.0/9", "10.0.0.1",	    "128.0.0.0/1",
					      "::/0",	    "::1",	    "::100",
					      "fd00::/8" };

	for (size_t i = 0; i < ARRAY_SIZE(sorted); i++) {
		for (size_t j = 0; j < ARRAY_SIZE(sorted); j++) {
			struct prefix a = prefix_of(sorted[i]), b = prefix_of(sorted[j]);

			assert_int_equal(prefix_compare(&a, &b) < 0, i < j);
			assert_int_equal(prefix_compare(&a, &b) > 0, i > j);
		}
	}
}

static void endpoints_are_written_as_wg_does(UNUSED void **state)
{
	struct endpoint ipv4 = { prefix_of("192.0.2.1").addr, 65535 };
	struct endpoint ipv6 = { prefix_of("2001:db8::1").addr, 1 }, none = { 0 };

	assert_string_equal(endpoint_text(&ipv4).text, "192.0.2.1:65535");
	assert_string_equal(endpoint_text(&ipv6).text, "[2001:db8::1]:1");
	assert_string_equal(endpoint_text(&none).text, "none");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(prefixes_are_written_in_one_form),
		cmocka_unit_test(bad_prefixes_are_refused),
		cmocka_unit_test(masks_agree_bit_for_bit),
		cmocka_unit_test(prefixes_sort_before_those_inside),
		cmocka_unit_test(endpoints_are_written_as_wg_does),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
