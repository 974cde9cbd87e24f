/* SPDX-License-Identifier: BSD-3-Clause */
/* What all fuzz targets share: their entry points, a check, and a reader for their input. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "moonlane/util/base.h"

/* Each target defines both. libFuzzer calls them, or else replay.c. */
int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition)                                                                      \
	do {                                                                                    \
		if (UNLIKELY(!(condition))) {                                                   \
			fprintf(stderr, "%s:%d: broken: %s\n", __FILE__, __LINE__, #condition); \
			abort();                                                                \
		}                                                                               \
	} while (0)

/* Any bytes are a valid input: past their end, numbers are 0 and strings are cut short. */
struct input {
	const uint8_t *data;
	size_t size;
};

static inline struct input input_take(struct input *input, size_t size)
{
	struct input taken = { input->data, MIN(size, input->size) };

	input->data += taken.size;
	input->size -= taken.size;
	return taken;
}

/* Little-endian. */
static inline uint64_t input_number(struct input *input, size_t size)
{
	struct input bytes = input_take(input, size);
	uint64_t number = 0;

	while (bytes.size)
		number = number << 8 | bytes.data[--bytes.size];
	return number;
}

static inline unsigned int input_byte(struct input *input)
{
	return (unsigned int)input_number(input, 1);
}

/* Up to 255 bytes, behind their length. */
static inline struct input input_string(struct input *input)
{
	return input_take(input, input_byte(input));
}

/* A copy for free(), cut or filled with zeros to just that size, so that ASan sees an overrun. */
static inline uint8_t *input_copy(struct input input, size_t size)
{
	uint8_t *copy = calloc(MAX(size, 1), 1);

	REQUIRE(copy);
	memcpy(copy, input.data, MIN(size, input.size));
	return copy;
}

/* For the linker's --wrap=NAME: calls from other files reach wrap_NAME, which has real_NAME. */
#define WRAP(name)                                             \
	__typeof__(name) real_##name __asm__("__real_" #name); \
	__typeof__(name) wrap_##name __asm__("__wrap_" #name)
