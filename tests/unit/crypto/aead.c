/* SPDX-License-Identifier: BSD-3-Clause */
/* Every engine against libsodium and RFC 8439, over lengths, keys, counters and forgeries. */
#include <sodium.h>
#include <string.h>

#include "harness.h"

/* More than the widest group, so that a burst also has packets left over. */
#define GROUP_AND_ONE 17

static uint8_t keys[AEAD_BURST_MAX][AEAD_KEY_LEN];

static void lengths_check(const struct aead_engine *engine, const uint32_t *lens,
			  unsigned int count, uint64_t forged)
{
	struct aead_job jobs[AEAD_BURST_MAX];
	bool one_key = random_next() % 2;

	for (unsigned int i = 0; i < count; i++)
		jobs[i] = job_make(keys[one_key ? 0 : random_next() % ARRAY_SIZE(keys)],
				   random_next(), lens[i]);
	burst_check(engine, jobs, count, forged);
	jobs_free(jobs, count);
}

static void equal_lengths_check(const struct aead_engine *engine, uint32_t len, unsigned int count)
{
	uint32_t lens[AEAD_BURST_MAX];

	for (unsigned int i = 0; i < count; i++)
		lens[i] = len;
	lengths_check(engine, lens, count, 0);
}

static void every_length(void **state)
{
	const struct aead_engine *engine = engine_of(state);

	for (uint32_t len = 0; len <= 2048; len++)
		equal_lengths_check(engine, len, GROUP_AND_ONE);
}

static void jumbo_lengths(void **state)
{
	static const uint32_t lens[] = { AEAD_LEN_MAX,	   0, 4095, 4096, 4097, 8920, 9000, 9702,
					 AEAD_LEN_MAX - 1, 1 };
	const struct aead_engine *engine = engine_of(state);

	for (size_t i = 0; i < ARRAY_SIZE(lens); i++)
		equal_lengths_check(engine, lens[i], GROUP_AND_ONE);
	equal_lengths_check(engine, AEAD_LEN_MAX, AEAD_BURST_MAX);
	lengths_check(engine, lens, ARRAY_SIZE(lens), 0);
}

static void every_burst_size(void **state)
{
	static const uint32_t lens[] = { 0, 48, 64, 200, 1420 };
	const struct aead_engine *engine = engine_of(state);

	for (unsigned int count = 1; count <= AEAD_BURST_MAX; count++)
		for (size_t i = 0; i < ARRAY_SIZE(lens); i++)
			equal_lengths_check(engine, lens[i], count);
}

/* Lengths come from a pool of few or many, close together or far apart. */
static void mixed_bursts_with_forgeries(void **state)
{
	const struct aead_engine *engine = engine_of(state);

	for (unsigned int round = 0; round < 1500; round++) {
		uint32_t pool[AEAD_BURST_MAX], lens[AEAD_BURST_MAX];
		unsigned int count = 1 + round % AEAD_BURST_MAX, kinds = 1 + random_next() % count;
		uint32_t least = random_next() % 2 * (random_next() % 500),
			 span = 4U << random_next() % 10;
		uint64_t forged = random_next();

		for (unsigned int i = 0; i < kinds; i++)
			pool[i] = least + random_next() % span;
		for (unsigned int i = 0; i < count; i++)
			lens[i] = pool[random_next() % kinds];
		lengths_check(engine, lens, count, round % 3 == 0 ? 0 : forged);
	}
}

static void wide_counters(void **state)
{
	static const uint64_t firsts[] = { 0, (UINT64_C(1) << 32) - 9, (UINT64_C(1) << 63) - 9,
					   -GROUP_AND_ONE };
	const struct aead_engine *engine = engine_of(state);
	struct aead_job jobs[GROUP_AND_ONE];

	for (size_t round = 0; round < ARRAY_SIZE(firsts); round++) {
		for (unsigned int i = 0; i < ARRAY_SIZE(jobs); i++)
			jobs[i] = job_make(keys[0], firsts[round] + i, 700 - 30 * i);
		burst_check(engine, jobs, ARRAY_SIZE(jobs), 0);
		jobs_free(jobs, ARRAY_SIZE(jobs));
	}
}

/* One bit of text, tag, key or counter, in one packet at a time. */
static void every_bit_counts(void **state)
{
	const struct aead_engine *engine = engine_of(state);
	const uint32_t len = 70, packet_bits = 8 * (len + AEAD_TAG_LEN);
	struct aead_job jobs[GROUP_AND_ONE];

	for (unsigned int round = 0; round < GROUP_AND_ONE * (packet_bits + 256 + 64); round += 2) {
		unsigned int bit = round / GROUP_AND_ONE, victim = round % GROUP_AND_ONE;
		uint8_t key[AEAD_KEY_LEN], packets[GROUP_AND_ONE][256] = { 0 };

		memcpy(key, keys[0], sizeof(key));
		for (unsigned int i = 0; i < ARRAY_SIZE(jobs); i++)
			jobs[i] = (struct aead_job){ packets[i], i == victim ? key : keys[0], i,
						     len };
		engine->seal(jobs, ARRAY_SIZE(jobs));
		if (bit < packet_bits)
			packets[victim][bit / 8] ^= 1 << bit % 8;
		else if (bit < packet_bits + 256)
			key[(bit - packet_bits) / 8] ^= 1 << bit % 8;
		else
			jobs[victim].counter ^= UINT64_C(1) << (bit - packet_bits - 256);
		assert_int_equal(engine->open(jobs, ARRAY_SIZE(jobs)),
				 ((1U << GROUP_AND_ONE) - 1) ^ 1U << victim);
	}
}

static size_t hex_parse(uint8_t *bytes, size_t size, const char *hex)
{
	size_t len = 0;

	assert_int_equal(sodium_hex2bin(bytes, size, hex, strlen(hex), NULL, &len, NULL), 0);
	return len;
}

/*
 * The RFC's two whole AEAD examples have associated data, which WireGuard's data messages lack. So
 * these are its vectors for the parts: the key stream from block 1, and the Poly1305 key.
 */
struct vector {
	const char *key;
	uint64_t counter;
	const char *text, *sealed, *poly_key;
};

#define KEY_ZERO "0000000000000000000000000000000000000000000000000000000000000000"
#define KEY_ONE "0000000000000000000000000000000000000000000000000000000000000001"

static const struct vector vectors[] = {
	/* A.1 #2 and A.4 #1 */
	{ KEY_ZERO, 0, KEY_ZERO KEY_ZERO,
	  "9f07e7be5551387a98ba977c732d080dcb0f29a048e3656912c6533e32ee7aed"
	  "29b721769ce64e43d57133b074d839d531ed1f28510afb45ace10a1f4b794d6f",
	  "76b8e0ada0f13d90405d6ae55386bd28bdd219b8a08ded1aa836efcc8b770dc7" },
	/* A.1 #3 */
	{ KEY_ONE, 0, KEY_ZERO KEY_ZERO,
	  "3aeb5224ecf849929b9d828db1ced4dd832025e8018b8160b82284f3c949aa5a"
	  "8eca00bbb4a73bdad192b5c42f73f2fd4e273644c8b36125a64addeb006c13a0",
	  NULL },
	/* 2.4.2 */
	{ "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f", 0x4a000000,
	  "4c616469657320616e642047656e746c656d656e206f662074686520636c6173"
	  "73206f66202739393a204966204920636f756c64206f6666657220796f75206f"
	  "6e6c79206f6e652074697020666f7220746865206675747572652c2073756e73"
	  "637265656e20776f756c642062652069742e",
	  "6e2e359a2568f98041ba0728dd0d6981e97e7aec1d4360c20a27afccfd9fae0b"
	  "f91b65c5524733ab8f593dabcd62b3571639d624e65152ab8f530c359f0861d8"
	  "07ca0dbf500d6a6156a38e088a22b65e52bc514d16ccf806818ce91ab7793736"
	  "5af90bbf74a35be6b40b8eedf2785e42874d",
	  NULL },
	/* 2.6.2 */
	{ "808182838485868788898a8b8c8d8e8f909192939495969798999a9b9c9d9e9f", 0x0706050403020100,
	  "", "", "8ad5a08b905f81cc815040274ab29471a833b637e3fd0da508dbb8e2fdd1a646" },
	/* A.4 #2 */
	{ KEY_ONE, 0x0200000000000000, "", "",
	  "ecfa254f845f647473d3cb140da9e87606cb33066c447b87bc2666dde3fbb739" },
	/* A.4 #3 */
	{ "1c9240a5eb55d38af333888604f6b5f0473917c1402b80099dca5cbc207075c0", 0x0200000000000000,
	  "", "", "965e3bc6f9ec7ed9560808f4d229f94b137ff275ca9b3fcbdd59deaad23310ae" },
};

static void vector_check(const struct aead_engine *engine, const struct vector *vector)
{
	uint8_t key[AEAD_KEY_LEN], poly_key[32], sealed[256] = { 0 }, tag[AEAD_TAG_LEN];
	uint8_t packets[GROUP_AND_ONE][256] = { 0 };
	struct aead_job jobs[GROUP_AND_ONE];
	size_t len = hex_parse(sealed, sizeof(sealed), vector->sealed);

	hex_parse(key, sizeof(key), vector->key);
	for (unsigned int i = 0; i < ARRAY_SIZE(jobs); i++) {
		hex_parse(packets[i], sizeof(packets[i]), vector->text);
		jobs[i] = (struct aead_job){ packets[i], key, vector->counter, len };
	}
	engine->seal(jobs, ARRAY_SIZE(jobs));
	for (unsigned int i = 0; i < ARRAY_SIZE(jobs); i++)
		assert_memory_equal(packets[i], sealed, len);
	if (!vector->poly_key)
		return;

	/* These texts are whole blocks, so the block of lengths follows at once. */
	sealed[len + 8] = len;
	hex_parse(poly_key, sizeof(poly_key), vector->poly_key);
	crypto_onetimeauth_poly1305(tag, sealed, len + 16, poly_key);
	for (unsigned int i = 0; i < ARRAY_SIZE(jobs); i++)
		assert_memory_equal(packets[i] + len, tag, sizeof(tag));
}

static void rfc_8439_vectors(void **state)
{
	const struct aead_engine *engine = engine_of(state);

	for (size_t i = 0; i < ARRAY_SIZE(vectors); i++)
		vector_check(engine, &vectors[i]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(rfc_8439_vectors),
		cmocka_unit_test(every_length),
		cmocka_unit_test(jumbo_lengths),
		cmocka_unit_test(every_burst_size),
		cmocka_unit_test(mixed_bursts_with_forgeries),
		cmocka_unit_test(wide_counters),
		cmocka_unit_test(every_bit_counts),
	};

	random_fill(keys, sizeof(keys));
	return engines_test(tests, ARRAY_SIZE(tests));
}
