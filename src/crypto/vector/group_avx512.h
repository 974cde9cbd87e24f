/* SPDX-License-Identifier: BSD-3-Clause */
/* Seals or opens a group in AVX-512: ChaCha20 and Poly1305 each take a pass. Any thread. */
#pragma once

#include "group.h"
#include "poly_avx512.h"
#include "tag.h"

KERNEL void group_seal(const struct aead_job jobs[LANES])
{
	struct poly_tags tags;
	struct group group;

	group_start(&group, jobs);
	group_xor(&group, 0);
	UNROLLED
	for (int lane = 0; lane < LANES; lane++)
		tag_clear(&jobs[lane]);
	poly_lanes(jobs, &group.lens, group.poly_key, false, &tags);
	UNROLLED
	for (int lane = 0; lane < LANES; lane++)
		tag_put(&jobs[lane], tags.low[lane / HALF][lane % HALF],
			tags.high[lane / HALF][lane % HALF]);
}

KERNEL uint64_t group_open(const struct aead_job jobs[LANES])
{
	uint64_t received[LANES][2], authentic = 0;
	struct poly_tags tags;
	struct group group;

	group_prefetch(jobs);
	group_start(&group, jobs);
	UNROLLED
	for (int lane = 0; lane < LANES; lane++)
		tag_take(&jobs[lane], received[lane]);
	poly_lanes(jobs, &group.lens, group.poly_key, true, &tags);
	group_xor(&group, 0);
	UNROLLED
	for (int lane = 0; lane < LANES; lane++)
		authentic |= tag_matches(received[lane], tags.low[lane / HALF][lane % HALF],
					 tags.high[lane / HALF][lane % HALF])
			     << lane;
	return authentic;
}
