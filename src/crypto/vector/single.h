/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One packet by itself, for bursts too small to fill the lanes. Any thread.
 *
 * Here a vector holds one row of each of a few consecutive blocks, so that a round takes a quarter
 * of the instructions, and a short packet is done when lanes would be halfway through their keys.
 */
#pragma once

#include "chacha.h"
#include "poly_scalar.h"
#include "tag.h"

#define SET_BLOCKS (LANES / 4)	   /* in a set of four rows */
#define SETS (LANES == 16 ? 2 : 3) /* that keep the vector units busy */
#define STREAM_BLOCKS (SETS * SET_BLOCKS)

/* Moves the diagonals into the columns, or back. Row 1 is the last to be ready, so it stays. */
INLINE void rows_shift(words rows[4], bool back)
{
	rows[0] = back ? row_turn(rows[0], _MM_SHUFFLE(0, 3, 2, 1))
		       : row_turn(rows[0], _MM_SHUFFLE(2, 1, 0, 3));
	rows[3] = row_turn(rows[3], _MM_SHUFFLE(1, 0, 3, 2));
	rows[2] = back ? row_turn(rows[2], _MM_SHUFFLE(2, 1, 0, 3))
		       : row_turn(rows[2], _MM_SHUFFLE(0, 3, 2, 1));
}

INLINE void sets_run(words *stream, const struct aead_job *job, uint32_t first, int sets)
{
	const words counters = (words)(LANE_NUMBERS % 4 == 0);
	words input[SETS][4], x[SETS][4];

	UNROLLED
	for (int set = 0; set < sets; set++) {
		x[set][0] = input[set][0] = row_repeat(load_16(chacha_constants));
		x[set][1] = input[set][1] = row_repeat(load_16(job->key));
		x[set][2] = input[set][2] = row_repeat(load_16(job->key + 16));
		x[set][3] = input[set][3] = row_repeat(_mm_set_epi64x(job->counter, first)) +
					    ((LANE_NUMBERS / 4 + set * SET_BLOCKS) & counters);
	}
	for (int round = 0; round < 20; round += 2) {
		UNROLLED
		for (int i = 0; i < 2 * sets; i++) {
			words *rows = x[i % sets];

			quarter_round(&rows[0], &rows[1], &rows[2], &rows[3]);
			rows_shift(rows, i >= sets);
		}
	}
	UNROLLED
	for (int set = 0; set < sets; set++) {
		UNROLLED
		for (int i = 0; i < 4; i++)
			x[set][i] += input[set][i];
		rows_to_blocks(stream + 4 * set, x[set]);
	}
}

/* Up to STREAM_BLOCKS of the packet's blocks, from `first` on. Block 0 has the Poly1305 key. */
KERNEL void stream_fill(words stream[4 * SETS], const struct aead_job *job, uint32_t first)
{
	if (chacha_blocks(job->len) < first + SET_BLOCKS)
		sets_run(stream, job, first, 1);
	else
		sets_run(stream, job, first, SETS);
}

/* `stream` comes filled from block 0. */
INLINE void single_xor(const struct aead_job *job, words stream[4 * SETS])
{
	const size_t per_block = CHACHA_BLOCK / sizeof(words);
	uint8_t *text = job->data;

	for (uint32_t block = 1, slot = 1, last = chacha_blocks(job->len); block <= last;
	     block++, slot++) {
		if (slot == STREAM_BLOCKS) {
			stream_fill(stream, job, block);
			slot = 0;
		}
		UNROLLED
		for (size_t i = 0; i < per_block; i++, text += sizeof(words)) {
			words x;

			memcpy(&x, text, sizeof(x));
			x ^= stream[slot * per_block + i];
			memcpy(text, &x, sizeof(x));
		}
	}
}

KERNEL void single_seal(const struct aead_job *job)
{
	words stream[4 * SETS];
	uint8_t key[32];
	uint64_t tag[2];

	stream_fill(stream, job, 0);
	memcpy(key, stream, sizeof(key));
	single_xor(job, stream);
	tag_clear(job);
	poly_scalar(job, key, tag);
	tag_put(job, tag[0], tag[1]);
}

KERNEL uint64_t single_open(const struct aead_job *job)
{
	words stream[4 * SETS];
	uint64_t received[2], tag[2];

	tag_take(job, received);
	stream_fill(stream, job, 0);
	poly_scalar(job, (const uint8_t *)stream, tag);
	single_xor(job, stream);
	return tag_matches(received, tag[0], tag[1]);
}
