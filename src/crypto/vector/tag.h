/* SPDX-License-Identifier: BSD-3-Clause */
/* The sixteen bytes behind a text: padding for Poly1305, then the tag. Any thread. */
#pragma once

#include "lanes.h"

INLINE void tag_put(const struct aead_job *job, uint64_t low, uint64_t high)
{
	uint8_t *tag = job->data + job->len;

	memcpy(tag, &low, sizeof(low));
	memcpy(tag + sizeof(low), &high, sizeof(high));
}

/* With zeros there, Poly1305 sees whole blocks only. */
INLINE void tag_clear(const struct aead_job *job)
{
	memset(job->data + job->len, 0, AEAD_TAG_LEN);
}

INLINE void tag_take(const struct aead_job *job, uint64_t tag[2])
{
	memcpy(tag, job->data + job->len, AEAD_TAG_LEN);
	tag_clear(job);
}

/* 1 or 0, without a branch. */
INLINE uint64_t tag_matches(const uint64_t tag[2], uint64_t low, uint64_t high)
{
	return ((tag[0] ^ low) | (tag[1] ^ high)) == 0;
}
