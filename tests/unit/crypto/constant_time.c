/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Under valgrind, with keys, texts and tags marked undefined: it then reports each branch and each
 * address that depends on one. It cannot run AVX-512, so this covers the avx2 engine.
 */
#include <stdio.h>

#include "harness.h"

#define EXIT_SKIP 77

#if __has_include(<valgrind/memcheck.h>) && defined(__x86_64__)
#include <valgrind/memcheck.h>

#include "crypto/engines.h"

static void secrets_hide(const struct aead_job *jobs, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++) {
		VALGRIND_MAKE_MEM_UNDEFINED(jobs[i].key, AEAD_KEY_LEN);
		VALGRIND_MAKE_MEM_UNDEFINED(jobs[i].data, jobs[i].len + AEAD_TAILROOM);
	}
}

static void burst_watch(unsigned int count, uint32_t first, uint32_t step)
{
	uint8_t keys[3][AEAD_KEY_LEN];
	struct aead_job jobs[AEAD_BURST_MAX];
	uint64_t authentic;

	random_fill(keys, sizeof(keys));
	for (unsigned int i = 0; i < count; i++)
		jobs[i] = job_make(keys[i % ARRAY_SIZE(keys)], i, first + i * step);
	secrets_hide(jobs, count);
	aead_avx2.seal(jobs, count);
	jobs[0].data[0] ^= 1;
	secrets_hide(jobs, count);
	authentic = aead_avx2.open(jobs, count);
	VALGRIND_MAKE_MEM_DEFINED(&authentic, sizeof(authentic));
	assert_int_equal(authentic, UINT64_MAX >> (64 - count) ^ 1);
	jobs_free(jobs, count);
}

static void nothing_depends_on_a_secret(UNUSED void **state)
{
	static const unsigned int counts[] = { 1, 3, 5, 8, 17, AEAD_BURST_MAX };
	static const uint32_t lens[] = { 0, 1, 48, 64, 65, 496, 1420 };

	for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
		for (size_t j = 0; j < ARRAY_SIZE(lens); j++) {
			burst_watch(counts[i], lens[j], 0);
			burst_watch(counts[i], lens[j], 23);
		}
	}
	assert_int_equal(VALGRIND_COUNT_ERRORS, 0);
}

static void a_leak_is_seen(UNUSED void **state)
{
	static const uint8_t key[AEAD_KEY_LEN];
	struct aead_job job = job_make(key, 0, 48);
	unsigned int before = VALGRIND_COUNT_ERRORS;

	print_message("valgrind is now meant to report a jump on a secret\n");
	VALGRIND_MAKE_MEM_UNDEFINED(job.data, job.len);
	aead_avx2.seal(&job, 1);
	if (job.data[job.len] == 0)
		print_message("the tag starts with a zero\n");
	assert_true(VALGRIND_COUNT_ERRORS > before);
	jobs_free(&job, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(nothing_depends_on_a_secret),
		cmocka_unit_test(a_leak_is_seen),
	};

	if (!RUNNING_ON_VALGRIND || !aead_avx2.usable()) {
		puts("skipped: this needs valgrind, a CPU with AVX2, and a build without "
		     "sanitizers");
		return EXIT_SKIP;
	}
	return cmocka_run_group_tests(tests, NULL, NULL);
}
#else
int main(void)
{
	puts("skipped: this needs x86-64 and valgrind's headers");
	return EXIT_SKIP;
}
#endif
