/* SPDX-License-Identifier: BSD-3-Clause */
/* What an engine goes through before it is chosen: a self-test and a timing. The starting thread.
 */
#include <sodium.h>

#include "engines.h"
#include "moonlane/util/clock.h"

#define TRIAL_JOBS 32
#define TRIAL_LEN_MAX 1536
#define TIMING_ROUNDS 3
#define TIMING_BURSTS 10

struct trial {
	struct aead_job jobs[TRIAL_JOBS];
	uint8_t keys[3][AEAD_KEY_LEN];
	uint8_t packets[TRIAL_JOBS][TRIAL_LEN_MAX + AEAD_TAILROOM];
};

/* A burst has the lengths first, first + step, ..., and goes through its keys in turn. */
struct shape {
	unsigned int count, first, step, keys;
};

/* Engines take different paths by the burst's size, its lengths and its keys. */
static const struct shape shapes[] = {
	{ 1, 0, 0, 1 },	  { 1, 77, 0, 1 },    { 1, 1420, 0, 1 }, { 3, 100, 600, 3 },
	{ 32, 48, 0, 1 }, { 32, 1420, 0, 1 }, { 31, 0, 7, 3 },	 { 32, 1, 49, 2 },
};

static void trial_fill(struct trial *trial, const struct shape *shape)
{
	/* A fixed seed, so that an engine that fails does so at every start. */
	uint8_t seed[randombytes_SEEDBYTES] = { 0 };

	randombytes_buf_deterministic(trial, offsetof(struct trial, packets), seed);
	for (unsigned int i = 0; i < shape->count; i++) {
		trial->jobs[i].data = trial->packets[i];
		trial->jobs[i].key = trial->keys[i % shape->keys];
		trial->jobs[i].len = shape->first + i * shape->step;
		seed[0]++;
		randombytes_buf_deterministic(trial->packets[i], trial->jobs[i].len + AEAD_TAILROOM,
					      seed);
	}
}

static bool trials_agree(const struct trial *a, const struct trial *b, uint64_t which, size_t extra)
{
	for (unsigned int i = 0; i < TRIAL_JOBS; i++)
		if ((which >> i & 1) &&
		    memcmp(a->packets[i], b->packets[i], a->jobs[i].len + extra) != 0)
			return false;
	return true;
}

static bool shape_passes(const struct aead_engine *engine, const struct shape *shape, bool forge)
{
	struct trial ours, reference;
	uint64_t good = (UINT64_C(1) << shape->count) - 1;

	trial_fill(&ours, shape);
	trial_fill(&reference, shape);
	engine->seal(ours.jobs, shape->count);
	aead_libsodium.seal(reference.jobs, shape->count);
	if (!trials_agree(&ours, &reference, good, AEAD_TAG_LEN))
		return false;

	for (unsigned int i = 0; forge && i < shape->count; i += 3) {
		ours.packets[i][ours.jobs[i].len + i % AEAD_TAG_LEN] ^= 1;
		good &= ~(UINT64_C(1) << i);
	}
	trial_fill(&reference, shape);
	return engine->open(ours.jobs, shape->count) == good &&
	       trials_agree(&ours, &reference, good, 0);
}

bool aead_self_test(const struct aead_engine *engine)
{
	for (size_t i = 0; i < ARRAY_SIZE(shapes); i++)
		if (!shape_passes(engine, &shapes[i], false) ||
		    !shape_passes(engine, &shapes[i], true))
			return false;
	return true;
}

/* The best of several bursts: preemption and a vector unit's warm-up only ever add time. */
static uint64_t bursts_time(const struct aead_engine *engine, struct trial *trial, uint64_t best)
{
	for (unsigned int i = 0; i < TIMING_BURSTS; i++) {
		uint64_t start = clock_boot(), time;

		engine->seal(trial->jobs, TRIAL_JOBS);
		time = clock_boot() - start;
		best = MIN(best, time);
	}
	return best;
}

bool aead_is_faster(const struct aead_engine *engine, const struct aead_engine *other)
{
	static const uint32_t lengths[] = { 48, 48, 496, 1420 };
	uint64_t ours = UINT64_MAX, theirs = UINT64_MAX;
	struct trial trial;

	trial_fill(&trial,
		   &(struct shape){ .count = TRIAL_JOBS, .first = TRIAL_LEN_MAX, .keys = 1 });
	for (unsigned int i = 0; i < TRIAL_JOBS; i++)
		trial.jobs[i].len = lengths[i % ARRAY_SIZE(lengths)];
	for (unsigned int round = 0; round < TIMING_ROUNDS; round++) {
		ours = bursts_time(engine, &trial, ours);
		theirs = bursts_time(other, &trial, theirs);
	}
	return ours < theirs;
}
