/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Seals or opens a group in AVX2. Any thread.
 *
 * Poly1305 runs on the scalar units, between the instructions of ChaCha20, which leaves them idle.
 * In vectors it would be no quicker, and its multiplications make some Xeons slow their clock.
 */
#pragma once

#include "group.h"
#include "tag.h"

INLINE const uint8_t *lane_key(const struct group *group, int lane)
{
	return (const uint8_t *)&group->poly_key[lane];
}

INLINE void hashes_start(struct hash hashes[LANES], const struct group *group)
{
	UNROLLED
	for (int lane = 0; lane < LANES; lane++) {
		poly_scalar_start(&hashes[lane].poly, lane_key(group, lane));
		hashes[lane].text = group->texts[lane];
	}
}

/* Poly1305 takes the sealed text, so it follows one block behind. */
KERNEL void group_seal(const struct aead_job jobs[LANES])
{
	size_t common = (size_t)chacha_blocks(jobs[LANES - 1].len) * CHACHA_BLOCK;
	size_t hashed = common > 0 ? common - CHACHA_BLOCK : 0;
	struct hash hashes[LANES];
	struct group group;

	group_start(&group, jobs);
	chacha_xor(&group.chacha, group.texts, 0, common - hashed);
	hashes_start(hashes, &group);
	if (hashed > 0)
		chacha_xor_hash(&group.chacha, group.texts, CHACHA_BLOCK, common, hashes, 0);
	group_xor(&group, common);
	UNROLLED
	for (int lane = 0; lane < LANES; lane++)
		tag_clear(&jobs[lane]);
	for (int lane = 0; lane < LANES; lane++) {
		uint64_t tag[2];

		poly_scalar_finish(hashes[lane].poly, &jobs[lane], hashed, lane_key(&group, lane),
				   tag);
		tag_put(&jobs[lane], tag[0], tag[1]);
	}
}

KERNEL uint64_t group_open(const struct aead_job jobs[LANES])
{
	size_t hashed = jobs[LANES - 1].len & -(size_t)CHACHA_BLOCK;
	uint64_t received[LANES][2], authentic = 0;
	struct hash hashes[LANES];
	struct group group;

	group_prefetch(jobs);
	group_start(&group, jobs);
	UNROLLED
	for (int lane = 0; lane < LANES; lane++)
		tag_take(&jobs[lane], received[lane]);
	hashes_start(hashes, &group);
	if (hashed > 0)
		chacha_xor_hash(&group.chacha, group.texts, 0, hashed, hashes, 0);
	for (int lane = 0; lane < LANES; lane++) {
		uint64_t tag[2];

		poly_scalar_finish(hashes[lane].poly, &jobs[lane], hashed, lane_key(&group, lane),
				   tag);
		authentic |= tag_matches(received[lane], tag[0], tag[1]) << lane;
	}
	group_xor(&group, hashed);
	return authentic;
}
