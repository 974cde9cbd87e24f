/* SPDX-License-Identifier: BSD-3-Clause */
/* Words that a user typed: reading numbers, guessing what was meant, quoting safely. Any thread. */
#pragma once

#include "moonlane/util/base.h"

/* Decimal digits and nothing else. On failure the number is left alone. */
bool word_number(const char *word, unsigned int min, unsigned int max, unsigned int *number);

/* Start with { .typed = word }, and offer each known word. */
struct word_guess {
	const char *typed;
	const char *nearest; /* NULL while none is near enough to be a slip of the hand */
	size_t distance;
};

void word_offer(struct word_guess *guess, const char *known);

bool word_could_hold_key(const char *word);

struct word_quote {
	char text[256];
};

/* The word in quotes for a message, cut short if long, or a stand-in if it could hold a key. */
struct word_quote word_quote(const char *word);
