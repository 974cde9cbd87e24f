/* SPDX-License-Identifier: BSD-3-Clause */
/* Which of our engines this CPU can run. Unlike vector/, built for any x86-64. Any thread. */
#include "crypto/vector/burst.h"
#include "engines.h"

static bool avx2_usable(void)
{
	return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
}

static bool avx512_usable(void)
{
	return avx2_usable() && __builtin_cpu_supports("avx512f") &&
	       __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
	       __builtin_cpu_supports("avx512vl");
}

const struct aead_engine aead_avx2 = { "avx2", avx2_usable, burst_seal_avx2, burst_open_avx2 };
const struct aead_engine aead_avx512 = { "avx512", avx512_usable, burst_seal_avx512,
					 burst_open_avx512 };
