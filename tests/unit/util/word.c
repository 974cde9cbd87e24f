/* SPDX-License-Identifier: BSD-3-Clause */
/* Numbers, guesses and quotes. */
#include "moonlane/util/word.h"

#include <string.h>

#include "unit.h"

static void numbers_are_digits_in_range(UNUSED void **state)
{
	static const char *const bad[] = { "",
					   "0",
					   "101",
					   "-1",
					   "+1",
					   " 1",
					   "1 ",
					   "0x10",
					   "1.0",
					   "4294967297",
					   "18446744073709551617" };
	unsigned int number = 7;

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_false(word_number(bad[i], 1, 100, &number));
	assert_int_equal(number, 7);
	assert_true(word_number("0100", 1, 100, &number));
	assert_int_equal(number, 100);
}

static void the_nearest_word_is_guessed(UNUSED void **state)
{
	static const char *const known[] = { "run", "genkey", "genpsk", "PersistentKeepalive" };
	static const char *const cases[][2] = {
		{ "rnu", "run" },
		{ "RUN", "run" },
		{ "genps", "genpsk" },
		{ "gnekey", "genkey" },
		{ "keepalive", "PersistentKeepalive" },
		{ "stop", "none" },
		{ "", "none" },
		{ "a word that is too long for the table of costs", "none" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct word_guess guess = { .typed = cases[i][0] };

		for (size_t j = 0; j < ARRAY_SIZE(known); j++)
			word_offer(&guess, known[j]);
		assert_string_equal(guess.nearest ? guess.nearest : "none", cases[i][1]);
	}
}

static void quotes_are_safe_to_print(UNUSED void **state)
{
	char long_word[300] = "";

	assert_string_equal(word_quote("/etc/wireguard/privatekey").text,
			    "'/etc/wireguard/privatekey'");
	assert_string_equal(word_quote("a\x1b[2J").text, "'a?[2J'");
	assert_null(strstr(word_quote("x dwdtCnMYpX08FsFy").text, "dwdt"));
	assert_null(strstr(word_quote("key=77076d0a7318a57d").text, "7707"));
	memset(long_word, 'x', sizeof(long_word) - 1);
	assert_string_equal(word_quote(long_word).text + 200, "x...'");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(numbers_are_digits_in_range),
		cmocka_unit_test(the_nearest_word_is_guessed),
		cmocka_unit_test(quotes_are_safe_to_print),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
