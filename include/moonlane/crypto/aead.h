/* SPDX-License-Identifier: BSD-3-Clause */
/* ChaCha20-Poly1305 on bursts of packets, by interchangeable engines. Any thread. */
#pragma once

#include "moonlane/util/base.h"

#define AEAD_KEY_LEN 32
#define AEAD_TAG_LEN 16
#define AEAD_BURST_MAX 64
#define AEAD_LEN_MAX 16384
/* An engine may read and overwrite this many bytes from data + len on, the tag's included. */
#define AEAD_TAILROOM 128

/* One packet, changed in place. There is no associated data, and the tag follows the text. */
struct aead_job {
	uint8_t *data;
	const uint8_t *key;
	uint64_t counter; /* the nonce is four zero bytes, then this in little-endian order */
	uint32_t len;	  /* without the tag */
};

/*
 * Both calls take 1 to AEAD_BURST_MAX jobs, and neither allocate, lock nor keep a key. The one
 * exception: the ipsec-mb engines allocate at a thread's first call, which may be that of usable().
 */
struct aead_engine {
	const char *name;
	bool (*usable)(void); /* on this CPU */
	void (*seal)(const struct aead_job *jobs, unsigned int count);
	/* Bit i of the result says that job i is authentic. The others' data must not be read. */
	uint64_t (*open)(const struct aead_job *jobs, unsigned int count);
};

/* Every engine of this build, up to a NULL. The first is libsodium, the reference. */
extern const struct aead_engine *const aead_engines[];

/*
 * The engine of that name, or for "auto" the fastest, once it has agreed with libsodium.
 * Logs why and returns NULL if there is none.
 */
const struct aead_engine *aead_select(const char *name);
