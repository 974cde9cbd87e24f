/* SPDX-License-Identifier: BSD-3-Clause */
/* The engines on intel-ipsec-mb: its best code for this CPU, and its AVX2 code. Any thread. */
#include <intel-ipsec-mb.h>
#include <pthread.h>
#include <sodium.h>

#include "engines.h"

enum code {
	CODE_BEST,
	CODE_AVX2,
	CODE_COUNT,
};

/*
 * The library's Poly1305 for IFMA can lose a carry when it joins its 44-bit limbs, and then gives a
 * wrong tag. It looks at a manager's features for each job, and takes its other code without these.
 */
#ifdef IMB_FEATURE_AVX_IFMA
#define FAULTY_FEATURES (IMB_FEATURE_AVX512_IFMA | IMB_FEATURE_AVX_IFMA)
#else
#define FAULTY_FEATURES IMB_FEATURE_AVX512_IFMA
#endif

/* A manager holds a queue of jobs, so each thread makes its own, at its first burst. */
static pthread_key_t manager_keys[CODE_COUNT];
static bool manager_keys_made;

static void manager_free(void *manager)
{
	free_mb_mgr(manager);
}

static void manager_keys_make(void)
{
	manager_keys_made = pthread_key_create(&manager_keys[CODE_BEST], manager_free) == 0 &&
			    pthread_key_create(&manager_keys[CODE_AVX2], manager_free) == 0;
}

static IMB_MGR *manager_get(enum code code)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	IMB_MGR *manager;

	if (pthread_once(&once, manager_keys_make) != 0 || !manager_keys_made)
		return NULL;
	manager = pthread_getspecific(manager_keys[code]);
	if (LIKELY(manager))
		return manager;

	manager = alloc_mb_mgr(0);
	if (!manager)
		return NULL;
	if (code == CODE_AVX2)
		init_mb_mgr_avx2(manager);
	else
		init_mb_mgr_auto(manager, NULL);
	manager->features &= ~FAULTY_FEATURES;
	if (manager->imb_errno != 0 || pthread_setspecific(manager_keys[code], manager) != 0) {
		free_mb_mgr(manager);
		return NULL;
	}
	return manager;
}

static void job_submit(IMB_MGR *manager, const struct aead_job *job, IMB_CIPHER_DIRECTION direction,
		       const uint8_t *nonce, uint8_t *tag)
{
	IMB_JOB *work = IMB_GET_NEXT_JOB(manager);

	work->cipher_direction = direction;
	work->chain_order = IMB_ORDER_HASH_CIPHER;
	work->cipher_mode = IMB_CIPHER_CHACHA20_POLY1305;
	work->hash_alg = IMB_AUTH_CHACHA20_POLY1305;
	work->enc_keys = work->dec_keys = job->key;
	work->key_len_in_bytes = AEAD_KEY_LEN;
	work->iv = nonce;
	work->iv_len_in_bytes = AEAD_NONCE_LEN;
	work->u.CHACHA20_POLY1305.aad = NULL;
	work->u.CHACHA20_POLY1305.aad_len_in_bytes = 0;
	work->src = work->dst = job->data;
	work->cipher_start_src_offset_in_bytes = work->hash_start_src_offset_in_bytes = 0;
	work->msg_len_to_cipher_in_bytes = work->msg_len_to_hash_in_bytes = job->len;
	work->auth_tag_output = tag;
	work->auth_tag_output_len_in_bytes = AEAD_TAG_LEN;
	IMB_SUBMIT_JOB_NOCHECK(manager);
}

/* With no `tags`, each goes behind its text. */
static void burst_run(IMB_MGR *manager, const struct aead_job *jobs, unsigned int count,
		      uint8_t (*tags)[AEAD_TAG_LEN])
{
	uint8_t nonces[AEAD_BURST_MAX][AEAD_NONCE_LEN];

	for (unsigned int i = 0; i < count; i++)
		aead_nonce(nonces[i], jobs[i].counter);
	for (unsigned int i = 0; i < count; i++)
		job_submit(manager, &jobs[i], tags ? IMB_DIR_DECRYPT : IMB_DIR_ENCRYPT, nonces[i],
			   tags ? tags[i] : jobs[i].data + jobs[i].len);
	while (IMB_FLUSH_JOB(manager))
		;
}

/* A burst cannot fail, so libsodium steps in for a thread that has no memory for a manager. */
static void burst_seal(enum code code, const struct aead_job *jobs, unsigned int count)
{
	IMB_MGR *manager = manager_get(code);

	if (manager)
		burst_run(manager, jobs, count, NULL);
	else
		aead_libsodium.seal(jobs, count);
}

static uint64_t burst_open(enum code code, const struct aead_job *jobs, unsigned int count)
{
	IMB_MGR *manager = manager_get(code);
	uint8_t tags[AEAD_BURST_MAX][AEAD_TAG_LEN];
	uint64_t authentic = 0;

	if (!manager)
		return aead_libsodium.open(jobs, count);
	burst_run(manager, jobs, count, tags);
	for (unsigned int i = 0; i < count; i++)
		authentic |= (uint64_t)(crypto_verify_16(tags[i], jobs[i].data + jobs[i].len) + 1)
			     << i;
	explicit_bzero(tags, count * sizeof(tags[0]));
	return authentic;
}

static bool best_usable(void)
{
	return manager_get(CODE_BEST) != NULL;
}

static void best_seal(const struct aead_job *jobs, unsigned int count)
{
	burst_seal(CODE_BEST, jobs, count);
}

static uint64_t best_open(const struct aead_job *jobs, unsigned int count)
{
	return burst_open(CODE_BEST, jobs, count);
}

static bool held_usable(void)
{
	return __builtin_cpu_supports("avx2") && manager_get(CODE_AVX2);
}

static void held_seal(const struct aead_job *jobs, unsigned int count)
{
	burst_seal(CODE_AVX2, jobs, count);
}

static uint64_t held_open(const struct aead_job *jobs, unsigned int count)
{
	return burst_open(CODE_AVX2, jobs, count);
}

const struct aead_engine aead_ipsec_mb = { "ipsec-mb", best_usable, best_seal, best_open };
const struct aead_engine aead_ipsec_mb_avx2 = { "ipsec-mb-avx2", held_usable, held_seal,
						held_open };
