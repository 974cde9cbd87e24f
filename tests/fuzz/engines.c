/* SPDX-License-Identifier: BSD-3-Clause */
/* Fuzzes each cipher engine against libsodium, on bursts of any lengths, places and forgeries. */
#include <endian.h>
#include <sodium.h>

#include "fuzz.h"
#include "moonlane/crypto/aead.h"

/* ASan sees nothing that assembly does, so each packet also lies between bytes that must stay. */
#define FENCE 64
#define FENCE_BYTE 0xa5

struct sample {
	struct aead_job job;
	uint8_t key[AEAD_KEY_LEN];
	uint8_t *memory, *clear, *sealed;
	unsigned int forgery; /* the bit to flip, plus 1 */
};

static void sample_read(struct sample *sample, struct input *input)
{
	unsigned int shape = input_byte(input), lead = FENCE + shape % 64;
	unsigned int len = input_number(input, 2) % (shape >= 0xf0 ? AEAD_LEN_MAX + 1 : 1600);
	uint64_t counter = input_number(input, 8), nonce[2] = { 0, htole64(counter) };
	struct input text;

	sample->forgery = input_number(input, 2) % ((len + AEAD_TAG_LEN) * 8 + 1);
	memset(sample->key, (int)input_byte(input), AEAD_KEY_LEN);
	sample->key[shape % AEAD_KEY_LEN] ^= 1;
	text = input_string(input);
	sample->clear = input_copy(text, len);
	sample->sealed = malloc(len + AEAD_TAG_LEN);
	sample->memory = malloc(lead + len + AEAD_TAILROOM + FENCE);
	REQUIRE(sample->sealed && sample->memory);
	memset(sample->memory, FENCE_BYTE, lead + len + AEAD_TAILROOM + FENCE);
	crypto_aead_chacha20poly1305_ietf_encrypt(sample->sealed, NULL, sample->clear, len, NULL, 0,
						  NULL, (uint8_t *)nonce + 4, sample->key);
	sample->job = (struct aead_job){ sample->memory + lead, sample->key, counter, len };
}

static void fences_check(const struct aead_job *job)
{
	uint8_t fence[FENCE];

	memset(fence, FENCE_BYTE, FENCE);
	REQUIRE(memcmp(job->data - FENCE, fence, FENCE) == 0);
	REQUIRE(memcmp(job->data + job->len + AEAD_TAILROOM, fence, FENCE) == 0);
}

static void engine_try(const struct aead_engine *engine, const struct sample *samples,
		       unsigned int count)
{
	struct aead_job jobs[AEAD_BURST_MAX];
	uint64_t expected = 0;

	for (unsigned int i = 0; i < count; i++) {
		jobs[i] = samples[i].job;
		memcpy(jobs[i].data, samples[i].clear, jobs[i].len);
	}
	engine->seal(jobs, count);
	for (unsigned int i = 0; i < count; i++) {
		unsigned int bit = samples[i].forgery - 1;

		REQUIRE(memcmp(jobs[i].data, samples[i].sealed, jobs[i].len + AEAD_TAG_LEN) == 0);
		if (samples[i].forgery)
			jobs[i].data[bit / 8] ^= 1 << bit % 8;
		else
			expected |= UINT64_C(1) << i;
	}
	REQUIRE(engine->open(jobs, count) == expected);
	for (unsigned int i = 0; i < count; i++) {
		REQUIRE(samples[i].forgery ||
			memcmp(jobs[i].data, samples[i].clear, jobs[i].len) == 0);
		fences_check(&jobs[i]);
	}
}

int LLVMFuzzerInitialize(int *argc UNUSED, char ***argv UNUSED)
{
	REQUIRE(sodium_init() >= 0);
	for (const struct aead_engine *const *engine = aead_engines; *engine; engine++)
		if (!(*engine)->usable())
			fprintf(stderr, "skipped: this CPU cannot run %s\n", (*engine)->name);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	struct sample samples[AEAD_BURST_MAX];
	unsigned int count = 0;

	do
		sample_read(&samples[count++], &input);
	while (input.size && count < AEAD_BURST_MAX);
	for (const struct aead_engine *const *engine = aead_engines; *engine; engine++)
		if ((*engine)->usable())
			engine_try(*engine, samples, count);
	for (unsigned int i = 0; i < count; i++) {
		free(samples[i].memory);
		free(samples[i].clear);
		free(samples[i].sealed);
	}
	return 0;
}
