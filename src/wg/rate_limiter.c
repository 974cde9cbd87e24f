/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Limits the handshakes from one IPv4 address or IPv6 /64, in fixed memory. Control thread.
 *
 * A token bucket is kept as the time at which it will be full again. One handshake occupies it for
 * 50 ms, so 512 buckets admit 10,000 a second: more than one thread can compute.
 */
#include "rate_limiter.h"

#include <sodium.h>

#define PACKET_COST (SECOND / 20)
#define PACKETS_BURSTABLE 5

void rate_limiter_init(struct wg_device *device)
{
	_Static_assert(sizeof(device->rate_limiter.key) == crypto_shorthash_KEYBYTES, "SipHash");
	device->owner->random(device, device->rate_limiter.key, sizeof(device->rate_limiter.key));
}

/* Keyed, so that nobody can choose addresses that crowd another's set. */
static uint64_t source_hash(const struct wg_rate_limiter *limiter, const struct addr *source)
{
	uint64_t hash;

	crypto_shorthash((uint8_t *)&hash, source->bytes, source->family == AF_INET ? 4 : 8,
			 limiter->key);
	return hash;
}

/*
 * Returns NULL if the set is full. Evicting a bucket would give its source a fresh burst of
 * handshakes.
 */
static struct wg_rate_bucket *bucket_find(struct wg_rate_limiter *limiter, uint64_t source,
					  uint64_t now)
{
	struct wg_rate_bucket *set = limiter->sets[source % ARRAY_SIZE(limiter->sets)];
	struct wg_rate_bucket *vacant = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(limiter->sets[0]); i++) {
		if (set[i].source == source)
			return &set[i];
		if (set[i].full_at <= now)
			vacant = &set[i];
	}
	return vacant;
}

bool rate_limiter_allow(struct wg_rate_limiter *limiter, const struct addr *source, uint64_t now)
{
	uint64_t hash = source_hash(limiter, source);
	struct wg_rate_bucket *bucket = bucket_find(limiter, hash, now);

	if (!bucket || bucket->full_at > now + (PACKETS_BURSTABLE - 1) * PACKET_COST)
		return false;
	bucket->source = hash;
	bucket->full_at = MAX(bucket->full_at, now) + PACKET_COST;
	return true;
}
