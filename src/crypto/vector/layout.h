/* SPDX-License-Identifier: BSD-3-Clause */
/* Where chacha_avx2.S finds the members of C's structures; chacha_avx2.h checks it. Any thread. */
#pragma once

#define CHACHA_INPUT_AT 0
#define CHACHA_AHEAD_AT 512
#define CHACHA_SPILL_AT 1024
#define HASH_TEXT_AT 48
#define HASH_SIZE 56
