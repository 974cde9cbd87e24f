/* SPDX-License-Identifier: BSD-3-Clause */
/* What the cipher's tests share: running for each engine, and holding a burst against libsodium. */
#pragma once

#include "moonlane/crypto/aead.h"
#include "unit.h"

/* Runs the tests once for each engine, which they find in *state. Returns the exit status. */
int engines_test(const struct CMUnitTest *tests, size_t count);

/* The engine under test. Skips the test if this CPU cannot run it. */
const struct aead_engine *engine_of(void **state);

/* The same numbers in every run. */
uint64_t random_next(void);
void random_fill(void *bytes, size_t len);

/* A job with a random text and no byte to spare on either side, for ASan to watch. */
struct aead_job job_make(const uint8_t *key, uint64_t counter, uint32_t len);
void jobs_free(const struct aead_job *jobs, unsigned int count);

/* Seals the burst, expects libsodium's bytes, changes a bit in each `forged` packet, and opens. */
void burst_check(const struct aead_engine *engine, const struct aead_job *jobs, unsigned int count,
		 uint64_t forged);

/* ChaCha20's key stream for the job, from that block on, XORed into `bytes`. */
void stream_xor(const struct aead_job *job, uint32_t block, uint8_t *bytes, size_t len);
