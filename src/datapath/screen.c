/* SPDX-License-Identifier: BSD-3-Clause */
/* Looks up the rule of each packet in a burst. rx and tx stages. */
#include "screen.h"

/* Whether the packet may stay in a run. */
INLINE bool packet_screen(struct rule_counter **counter, const struct peer *peer,
			  enum direction direction, unsigned int family, const uint8_t *ip,
			  unsigned int len, bool avx2)
{
	const struct filter *filter = ACQUIRE(peer->filter);
	struct flow flow;

	*counter = NULL;
	if (!filter)
		return true;
	flow = flow_read(family, ip, len);
	if (UNLIKELY(!flow.addresses))
		return false;
	*counter = filter_match(filter, direction, family, flow, avx2);
	return !*counter || (*counter)->allows;
}

INLINE void frames_screen(struct screen *screen, unsigned int family,
			  struct rte_mbuf *const *frames, struct found *found, unsigned int count,
			  bool avx2)
{
	for (size_t i = 0; i < count; i++)
		if (UNLIKELY(!packet_screen(&screen->counters[i], found[i].peer, DIRECTION_OUT,
					    family, buffer_data(frames[i]) + ETHER_LEN,
					    found[i].len, avx2)))
			found[i].len = UINT32_MAX;
}

INLINE void clear_screen(struct screen *screen, unsigned int family, struct rte_mbuf *const *frames,
			 struct found *found, unsigned int count, bool avx2)
{
	if (family == AF_INET)
		frames_screen(screen, AF_INET, frames, found, count, avx2);
	else
		frames_screen(screen, AF_INET6, frames, found, count, avx2);
}

INLINE void result_screen(struct screen *screen, unsigned int family, struct item *item, size_t i,
			  bool avx2)
{
	struct item_result *result = &item->open.results[i];
	const struct peer *peer = session_peer(item->open.sessions[result->clone]);

	if (UNLIKELY(!packet_screen(&screen->counters[i], peer, DIRECTION_IN, family,
				    item->packets[i].data, result->len, avx2)))
		result->flags |= RESULT_SCREENED;
}

INLINE void opened_screen(struct screen *screen, struct item *item, bool avx2)
{
	for (size_t i = 0, count = item->count; i < count; i++) {
		if (LIKELY(result_is_plain(&item->open.results[i], AF_INET)))
			result_screen(screen, AF_INET, item, i, avx2);
		else if (result_is_plain(&item->open.results[i], AF_INET6))
			result_screen(screen, AF_INET6, item, i, avx2);
	}
}

#ifdef __x86_64__
#define WITH_AVX2 __attribute__((target("avx2,bmi"), flatten))
#define HAS_AVX2 (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi"))
#else
#define WITH_AVX2
#define HAS_AVX2 false
#endif

WITH_AVX2 static void clear_screen_avx2(struct screen *screen, unsigned int family,
					struct rte_mbuf *const *frames, struct found *found,
					unsigned int count)
{
	clear_screen(screen, family, frames, found, count, true);
}

WITH_AVX2 static void opened_screen_avx2(struct screen *screen, struct item *item)
{
	opened_screen(screen, item, true);
}

void screen_clear(struct screen *screen, unsigned int family, struct rte_mbuf *const *frames,
		  struct found *found, unsigned int count)
{
	if (HAS_AVX2)
		clear_screen_avx2(screen, family, frames, found, count);
	else
		clear_screen(screen, family, frames, found, count, false);
}

void screen_opened(struct screen *screen, struct item *item, bool from_other_core)
{
	/* Without a filter, tx reads nothing behind a packet's Ethernet header. */
	for (unsigned int i = 0; from_other_core && i < item->count; i++)
		__builtin_prefetch(item->packets[i].data + sizeof(struct ipv4) + TCP_FLAGS_OFFSET);
	if (HAS_AVX2)
		opened_screen_avx2(screen, item);
	else
		opened_screen(screen, item, false);
}
