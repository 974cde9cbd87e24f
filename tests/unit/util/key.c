/* SPDX-License-Identifier: BSD-3-Clause */
/* Keys in base64. */
#include "moonlane/util/key.h"

#include <ctype.h>
#include <string.h>

#include "unit.h"

#define COUNTING "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=" /* the bytes 0 to 31 */

static void keys_go_both_ways(UNUSED void **state)
{
	uint8_t key[KEY_LEN];

	assert_true(key_parse(COUNTING, key));
	for (size_t i = 0; i < KEY_LEN; i++)
		assert_int_equal(key[i], i);
	assert_string_equal(key_text(key).text, COUNTING);
}

static bool byte_fits(size_t place, int byte)
{
	if (place == KEY_TEXT_LEN - 1)
		return byte == '=';
	if (place == KEY_TEXT_LEN - 2) /* its last two bits are spare, and must be zero */
		return byte && strchr("AEIMQUYcgkosw048", byte);
	return isalnum(byte) || byte == '+' || byte == '/';
}

static void every_byte_is_tried_in_every_place(UNUSED void **state)
{
	for (size_t place = 0; place < KEY_TEXT_LEN; place++) {
		for (int byte = 0; byte <= UINT8_MAX; byte++) {
			char text[] = COUNTING;
			uint8_t key[KEY_LEN];

			text[place] = (char)byte;
			assert_int_equal(key_parse(text, key), byte_fits(place, byte));
		}
	}
}

static void other_lengths_leave_a_zero_key(UNUSED void **state)
{
	static const char *const cases[] = { "", (COUNTING "\n"), (" " COUNTING),
					     "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHg==" };
	static const uint8_t zero[KEY_LEN];

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		uint8_t key[KEY_LEN] = { 1 };

		assert_false(key_parse(cases[i], key));
		assert_memory_equal(key, zero, KEY_LEN);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(keys_go_both_ways),
		cmocka_unit_test(every_byte_is_tried_in_every_place),
		cmocka_unit_test(other_lengths_leave_a_zero_key),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
