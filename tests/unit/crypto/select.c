/* SPDX-License-Identifier: BSD-3-Clause */
/* The choice of an engine: by name, and that the self-test and the timing tell good from bad. */
#include "crypto/engines.h"
#include "unit.h"

static void seal_with_wrong_tag(const struct aead_job *jobs, unsigned int count)
{
	aead_libsodium.seal(jobs, count);
	jobs[count - 1].data[jobs[count - 1].len + AEAD_TAG_LEN - 1] ^= 1;
}

static void seal_with_one_key(const struct aead_job *jobs, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++) {
		struct aead_job job = jobs[i];

		job.key = jobs[0].key;
		aead_libsodium.seal(&job, 1);
	}
}

static void seal_with_short_counter(const struct aead_job *jobs, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++) {
		struct aead_job job = jobs[i];

		job.counter = (uint32_t)job.counter;
		aead_libsodium.seal(&job, 1);
	}
}

static void seal_slowly(const struct aead_job *jobs, unsigned int count)
{
	for (int i = 0; i < 10; i++)
		aead_libsodium.seal(jobs, count);
}

static uint64_t open_anything(const struct aead_job *jobs, unsigned int count)
{
	aead_libsodium.open(jobs, count);
	return UINT64_MAX >> (64 - count);
}

static uint64_t open_with_wrong_text(const struct aead_job *jobs, unsigned int count)
{
	uint64_t authentic = aead_libsodium.open(jobs, count);

	jobs[count - 1].data[0] ^= 1;
	return authentic;
}

static void self_test_refuses_faulty_engines(UNUSED void **state)
{
	const struct aead_engine faulty[] = {
		{ .seal = seal_with_wrong_tag, .open = aead_libsodium.open },
		{ .seal = seal_with_one_key, .open = aead_libsodium.open },
		{ .seal = seal_with_short_counter, .open = aead_libsodium.open },
		{ .seal = aead_libsodium.seal, .open = open_anything },
		{ .seal = aead_libsodium.seal, .open = open_with_wrong_text },
	};

	assert_true(aead_libsodium.usable());
	for (size_t i = 0; i < ARRAY_SIZE(faulty); i++)
		assert_false(aead_self_test(&faulty[i]));
}

/* Noise could turn this only by slowing every one of the quick engine's bursts tenfold. */
static void race_finds_the_quicker(UNUSED void **state)
{
	const struct aead_engine slow = { .seal = seal_slowly };

	assert_true(aead_is_faster(&aead_libsodium, &slow));
	assert_false(aead_is_faster(&slow, &aead_libsodium));
}

static void names_select_their_engines(UNUSED void **state)
{
	const struct aead_engine *chosen = aead_select("auto");

	assert_true(chosen && chosen->usable());
	assert_string_equal(aead_engines[0]->name, "libsodium");
	for (const struct aead_engine *const *engine = aead_engines; *engine; engine++)
		assert_ptr_equal(aead_select((*engine)->name),
				 (*engine)->usable() ? *engine : NULL);
	assert_null(aead_select("rot13"));
	assert_null(aead_select(""));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(self_test_refuses_faulty_engines),
		cmocka_unit_test(race_finds_the_quicker),
		cmocka_unit_test(names_select_their_engines),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
