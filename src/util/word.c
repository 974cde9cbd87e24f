/* SPDX-License-Identifier: BSD-3-Clause */
/* Words that a user typed: reading numbers, guessing what was meant, quoting safely. Any thread. */
#include "moonlane/util/word.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GUESS_LEN_MAX 32
#define QUOTE_LEN_MAX 200
#define KEY_RUN_MIN 16 /* so that a key is still caught when it was cut in two */

#define DIGITS "0123456789"
#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define LOWER "abcdefghijklmnopqrstuvwxyz"

bool word_number(const char *word, unsigned int min, unsigned int max, unsigned int *number)
{
	unsigned long long value = strtoull(word, NULL, 10);

	if (!*word || word[strspn(word, DIGITS)] || value < min || value > max)
		return false;
	*number = (unsigned int)value;
	return true;
}

static bool letters_match(char a, char b)
{
	return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* The fewest insertions, deletions, changes and swaps of neighbours that turn a into b. */
static size_t edit_distance(const char *a, size_t a_len, const char *b, size_t b_len)
{
	size_t cost[GUESS_LEN_MAX + 1][GUESS_LEN_MAX + 1] = { 0 };

	for (size_t i = 0; i <= a_len; i++)
		cost[i][0] = i;
	for (size_t j = 0; j <= b_len; j++)
		cost[0][j] = j;
	for (size_t i = 1; i <= a_len; i++) {
		for (size_t j = 1; j <= b_len; j++) {
			size_t best = cost[i - 1][j - 1] + !letters_match(a[i - 1], b[j - 1]);

			best = MIN(best, MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
			if (i > 1 && j > 1 && letters_match(a[i - 1], b[j - 2]) &&
			    letters_match(a[i - 2], b[j - 1]))
				best = MIN(best, cost[i - 2][j - 2] + 1);
			cost[i][j] = best;
		}
	}
	return cost[a_len][b_len];
}

void word_offer(struct word_guess *guess, const char *known)
{
	size_t typed_len = strlen(guess->typed), known_len = strlen(known), distance;
	bool near;

	if (typed_len > GUESS_LEN_MAX || known_len > GUESS_LEN_MAX)
		return;
	distance = edit_distance(guess->typed, typed_len, known, known_len);
	near = distance <= MAX(1, known_len / 3) ||
	       (typed_len >= 3 && strcasestr(known, guess->typed));
	if (near && (!guess->nearest || distance < guess->distance)) {
		guess->nearest = known;
		guess->distance = distance;
	}
}

/* A long run of base64 in both cases, or of hex. A path in lower case is neither. */
bool word_could_hold_key(const char *word)
{
	while (*word) {
		size_t run = strspn(word, UPPER LOWER DIGITS "+/");
		size_t upper = 0, lower = 0, hex = 0;

		for (size_t i = 0; i < run; i++) {
			upper += isupper((unsigned char)word[i]) != 0;
			lower += islower((unsigned char)word[i]) != 0;
			hex = isxdigit((unsigned char)word[i]) ? hex + 1 : 0;
			if (hex >= KEY_RUN_MIN)
				return true;
		}
		if (run >= KEY_RUN_MIN && upper && lower)
			return true;
		word += MAX(run, 1);
	}
	return false;
}

struct word_quote word_quote(const char *word)
{
	struct word_quote out = { "(not shown, as it could be a key)" };

	if (word_could_hold_key(word))
		return out;
	snprintf(out.text, sizeof(out.text), "'%.*s%s'", QUOTE_LEN_MAX, word,
		 strlen(word) > QUOTE_LEN_MAX ? "..." : "");
	for (char *c = out.text; *c; c++)
		if (iscntrl((unsigned char)*c))
			*c = '?';
	return out;
}
