/* SPDX-License-Identifier: BSD-3-Clause */
/* The reference engine: libsodium, one packet at a time. Any thread. */
#include <sodium.h>

#include "engines.h"

static bool libsodium_usable(void)
{
	return sodium_init() >= 0;
}

static void libsodium_seal(const struct aead_job *jobs, unsigned int count)
{
	for (const struct aead_job *job = jobs; job < jobs + count; job++) {
		uint8_t nonce[AEAD_NONCE_LEN];

		aead_nonce(nonce, job->counter);
		crypto_aead_chacha20poly1305_ietf_encrypt_detached(job->data, job->data + job->len,
								   NULL, job->data, job->len, NULL,
								   0, NULL, nonce, job->key);
	}
}

static uint64_t libsodium_open(const struct aead_job *jobs, unsigned int count)
{
	uint64_t authentic = 0;

	for (unsigned int i = 0; i < count; i++) {
		const struct aead_job *job = &jobs[i];
		uint8_t nonce[AEAD_NONCE_LEN];

		aead_nonce(nonce, job->counter);
		if (crypto_aead_chacha20poly1305_ietf_decrypt_detached(
			    job->data, NULL, job->data, job->len, job->data + job->len, NULL, 0,
			    nonce, job->key) == 0)
			authentic |= UINT64_C(1) << i;
	}
	return authentic;
}

const struct aead_engine aead_libsodium = {
	.name = "libsodium",
	.usable = libsodium_usable,
	.seal = libsodium_seal,
	.open = libsodium_open,
};
