/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Looks up the rule of each packet in a burst. rx and tx stages. Finding a packet's rows and
 * matching them are each a long chain of loads, so each has a loop of its own: the CPU then works
 * on several packets at once.
 */
#include "screen.h"

/* A packet between the two loops. */
struct probe {
	const struct filter_side *side; /* NULL if it has no rules to meet */
	struct rows rows;
};

/* False if the packet is unreadable. */
INLINE bool probe_start(struct probe *probe, const struct peer *peer, enum direction direction,
			unsigned int family, const uint8_t *ip, unsigned int len)
{
	const struct filter_side *side = filter_first(ACQUIRE(peer->filter), direction);
	struct flow flow;

	probe->side = side;
	if (!side)
		return true;
	flow = flow_read(family, ip, len);
	if (LIKELY(flow.addresses))
		probe->rows = rows_find(&side->classifier, family, flow);
	else
		probe->side = NULL;
	return flow.addresses;
}

INLINE struct rule_counter *probe_match(const struct probe *probe, bool avx2)
{
	const struct filter_side *side = probe->side;

	return side ? side->counters[rows_match(&side->classifier, probe->rows, avx2)] : NULL;
}

/* Whether the packet has matched none of its peer's rules, and has its tunnel's yet to meet. */
INLINE bool probe_goes_on(const struct probe *probe, const struct rule_counter *counter)
{
	return !counter && probe->side && probe->side->next;
}

INLINE struct rule_counter *probe_match_on(const struct probe *probe, const uint8_t *ip,
					   unsigned int len, bool avx2)
{
	if (ip_family(ip) == AF_INET)
		return filter_match(probe->side->next, AF_INET, flow_read(AF_INET, ip, len), avx2);
	return filter_match(probe->side->next, AF_INET6, flow_read(AF_INET6, ip, len), avx2);
}

INLINE void frames_probe(struct probe *probes, unsigned int family, struct rte_mbuf *const *frames,
			 struct found *found, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (UNLIKELY(!probe_start(&probes[i], found[i].peer, DIRECTION_OUT, family,
					  buffer_data(frames[i]) + ETHER_LEN, found[i].len)))
			found[i].len = UINT32_MAX;
}

INLINE void clear_screen(struct screen *screen, unsigned int family, struct rte_mbuf *const *frames,
			 struct found *found, size_t count, bool avx2)
{
	struct probe probes[ITEM_PACKETS];

	if (family == AF_INET)
		frames_probe(probes, AF_INET, frames, found, count);
	else
		frames_probe(probes, AF_INET6, frames, found, count);
	for (size_t i = 0; i < count; i++) {
		struct rule_counter *counter = probe_match(&probes[i], avx2);

		if (UNLIKELY(probe_goes_on(&probes[i], counter)))
			counter = probe_match_on(&probes[i], buffer_data(frames[i]) + ETHER_LEN,
						 found[i].len, avx2);
		screen->counters[i] = counter;
		if (UNLIKELY(counter && !counter->allows))
			found[i].len = UINT32_MAX;
	}
}

INLINE void result_probe(struct probe *probe, unsigned int family, struct item *item, size_t i)
{
	struct item_result *result = &item->open.results[i];
	const struct peer *peer = session_peer(item->open.sessions[result->clone]);

	if (UNLIKELY(!probe_start(probe, peer, DIRECTION_IN, family, item->packets[i].data,
				  result->len)))
		result->flags |= RESULT_SCREENED;
}

INLINE void opened_screen(struct screen *screen, struct item *item, bool avx2)
{
	struct item_result *results = item->open.results;
	struct probe probes[ITEM_PACKETS];
	size_t count = item->count;

	for (size_t i = 0; i < count; i++) {
		if (LIKELY(result_is_plain(&results[i], AF_INET)))
			result_probe(&probes[i], AF_INET, item, i);
		else if (result_is_plain(&results[i], AF_INET6))
			result_probe(&probes[i], AF_INET6, item, i);
		else
			probes[i].side = NULL;
	}
	for (size_t i = 0; i < count; i++) {
		struct rule_counter *counter = probe_match(&probes[i], avx2);

		if (UNLIKELY(probe_goes_on(&probes[i], counter)))
			counter = probe_match_on(&probes[i], item->packets[i].data, results[i].len,
						 avx2);
		screen->counters[i] = counter;
		if (UNLIKELY(counter && !counter->allows))
			results[i].flags |= RESULT_SCREENED;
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
	for (unsigned int i = 0; i < item->clone_count; i++)
		__builtin_prefetch(session_peer(item->open.sessions[i]));
	if (HAS_AVX2)
		opened_screen_avx2(screen, item);
	else
		opened_screen(screen, item, false);
}
