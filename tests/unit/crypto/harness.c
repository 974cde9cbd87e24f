/* SPDX-License-Identifier: BSD-3-Clause */
/* What the cipher's tests share: running for each engine, and holding a burst against libsodium. */
#include "harness.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#define NONCE_LEN 12

int engines_test(const struct CMUnitTest *tests, size_t count)
{
	struct CMUnitTest *copies = calloc(count, sizeof(*copies));
	int failed = sodium_init() < 0 || !copies;

	for (const struct aead_engine *const *engine = aead_engines; copies && *engine; engine++) {
		for (size_t i = 0; i < count; i++) {
			copies[i] = tests[i];
			copies[i].initial_state = (void *)*engine;
		}
		print_message("engine %s\n", (*engine)->name);
		failed |= _cmocka_run_group_tests((*engine)->name, copies, count, NULL, NULL) != 0;
	}
	free(copies);
	return failed;
}

const struct aead_engine *engine_of(void **state)
{
	const struct aead_engine *engine = *state;

	if (!engine->usable()) {
		print_message("this CPU cannot run %s\n", engine->name);
		skip();
	}
	return engine;
}

uint64_t random_next(void)
{
	static uint64_t state = 1;

	state ^= state << 13;
	state ^= state >> 7;
	state ^= state << 17;
	return state;
}

void random_fill(void *bytes, size_t len)
{
	const uint64_t seed[randombytes_SEEDBYTES / 8] = { random_next() };

	randombytes_buf_deterministic(bytes, len, (const uint8_t *)seed);
}

struct aead_job job_make(const uint8_t *key, uint64_t counter, uint32_t len)
{
	struct aead_job job = { malloc(len + AEAD_TAILROOM), key, counter, len };

	assert_non_null(job.data);
	random_fill(job.data, len + AEAD_TAILROOM);
	return job;
}

void jobs_free(const struct aead_job *jobs, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++)
		free(jobs[i].data);
}

/* Written apart from the engines' own, so that they cannot share a mistake with the test. */
static void nonce_make(uint8_t nonce[NONCE_LEN], uint64_t counter)
{
	for (int i = 0; i < NONCE_LEN; i++)
		nonce[i] = i < 4 ? 0 : counter >> 8 * (i - 4);
}

void stream_xor(const struct aead_job *job, uint32_t block, uint8_t *bytes, size_t len)
{
	uint8_t nonce[NONCE_LEN];

	nonce_make(nonce, job->counter);
	crypto_stream_chacha20_ietf_xor_ic(bytes, bytes, len, nonce, block, job->key);
}

void burst_check(const struct aead_engine *engine, const struct aead_job *jobs, unsigned int count,
		 uint64_t forged)
{
	static uint8_t texts[AEAD_BURST_MAX][AEAD_LEN_MAX], sealed[AEAD_LEN_MAX + AEAD_TAG_LEN];
	const uint64_t good = ~forged & UINT64_MAX >> (64 - count);

	for (unsigned int i = 0; i < count; i++)
		memcpy(texts[i], jobs[i].data, jobs[i].len);
	engine->seal(jobs, count);
	for (unsigned int i = 0; i < count; i++) {
		const struct aead_job *job = &jobs[i];
		uint8_t nonce[NONCE_LEN];

		nonce_make(nonce, job->counter);
		crypto_aead_chacha20poly1305_ietf_encrypt(sealed, NULL, texts[i], job->len, NULL, 0,
							  NULL, nonce, job->key);
		if (memcmp(job->data, sealed, job->len + AEAD_TAG_LEN) != 0)
			fail_msg("job %u of %u, %u bytes, is sealed wrongly", i, count, job->len);
		/* Whatever sealing left behind the tag did not come over the wire. */
		memset(job->data + job->len + AEAD_TAG_LEN, 0xa5, AEAD_TAILROOM - AEAD_TAG_LEN);
		if (forged >> i & 1)
			job->data[random_next() % ((size_t)job->len + AEAD_TAG_LEN)] ^=
				1 << random_next() % 8;
	}

	assert_int_equal(engine->open(jobs, count), good);
	for (unsigned int i = 0; i < count; i++)
		if ((good >> i & 1) && memcmp(jobs[i].data, texts[i], jobs[i].len) != 0)
			fail_msg("job %u of %u, %u bytes, is opened wrongly", i, count,
				 jobs[i].len);
}
