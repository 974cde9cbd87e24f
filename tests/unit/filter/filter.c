/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Random rules go through the file reader into a filter. Its verdict on each random packet must be
 * that of a linear search through the rules as they were drawn.
 */
#include "moonlane/filter/filter.h"

#include "../config/site.h"

#define LIST_MAX 3
#define PACKETS 4000

struct model_rule {
	bool allows, replies;
	enum direction direction;
	unsigned int protocol; /* 0 for any */
	struct model_end {
		struct prefix prefixes[LIST_MAX];
		unsigned int ports[LIST_MAX][2];
		unsigned int prefix_count, port_count;
	} ends[2];
	uint64_t packets;
};

struct model_packet {
	enum direction direction;
	struct addr addresses[2];
	unsigned int ports[2];
	unsigned int protocol;
	bool reply, later_fragment;
};

static const unsigned int protocols[] = { IPPROTO_TCP,	IPPROTO_UDP, IPPROTO_SCTP,
					  IPPROTO_ICMP, IPPROTO_GRE, 255 };
static struct model_rule model[2 * RULES_MAX]; /* the peer's, then the tunnel's */
static size_t model_count;
static uint64_t seed = 1;

static unsigned int draw(unsigned int bound)
{
	seed = seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
	return (unsigned int)(seed >> 33) % bound;
}

/* Mostly at the edges, where ranges meet and sums overflow. */
static unsigned int byte_draw(void)
{
	return draw(3) ? draw(2) * 255 : draw(256);
}

static struct addr addr_draw(unsigned int family)
{
	struct addr addr = { .family = family };

	memset(addr.bytes, (int)draw(2) * 255, family_bits(family) / 8);
	for (unsigned int i = 0; i < 4; i++)
		addr.bytes[draw(family_bits(family) / 8)] = (uint8_t)byte_draw();
	return addr;
}

static unsigned int port_draw(void)
{
	return byte_draw() << 8 | byte_draw();
}

static void end_draw(struct model_end *end, unsigned int family, bool with_ports, bool narrow)
{
	end->prefix_count = narrow ? 1 + draw(LIST_MAX) : draw(LIST_MAX + 1);
	for (unsigned int i = 0; i < end->prefix_count; i++) {
		struct prefix *prefix = &end->prefixes[i];

		prefix->addr = addr_draw(i && draw(2) ? AF_INET + AF_INET6 - family : family);
		prefix->len = family_bits(prefix->addr.family);
		prefix->len -= draw(narrow ? 9 : prefix->len + 1);
		prefix_mask(prefix);
	}
	end->port_count = with_ports && draw(2) ? 1 + draw(LIST_MAX) : 0;
	for (unsigned int i = 0; i < end->port_count; i++) {
		unsigned int a = port_draw(), b = draw(2) ? a : port_draw();

		end->ports[i][0] = MIN(a, b);
		end->ports[i][1] = MAX(a, b);
	}
}

static void rule_print(FILE *file, const struct model_rule *rule)
{
	fprintf(file, "Filter = %s %s", rule->allows ? "allow" : "deny",
		rule->direction == DIRECTION_IN ? "in" : "out");
	if (rule->protocol)
		fprintf(file, " %u", rule->protocol);
	fputs(rule->replies ? " replies" : "", file);
	for (unsigned int side = 0; side < 2; side++) {
		const struct model_end *end = &rule->ends[side];

		fprintf(file, " %s %s", side ? "to" : "from", end->prefix_count ? "" : "any");
		for (unsigned int i = 0; i < end->prefix_count; i++)
			fprintf(file, "%s,", prefix_text(&end->prefixes[i]).text);
		for (unsigned int i = 0; i < end->port_count; i++)
			fprintf(file, "%s %u-%u", i ? "," : " port", end->ports[i][0],
				end->ports[i][1]);
	}
	fputc('\n', file);
}

/* In a long list most rules are narrow, or the first few would take all packets. */
static void rules_draw(FILE *file, unsigned int count, bool one_way)
{
	for (unsigned int i = 0; i < count; i++) {
		struct model_rule *rule = &model[model_count++];
		unsigned int family = draw(2) ? AF_INET : AF_INET6, kind = draw(7);

		*rule = (struct model_rule){ .allows = draw(2), .direction = !one_way && draw(2) };
		rule->protocol = kind < ARRAY_SIZE(protocols) ? protocols[kind] : 0;
		rule->replies = (kind == 0 || kind == 3 || !rule->protocol) && !draw(3);
		end_draw(&rule->ends[0], family, kind<3, draw(count - i)> 20);
		end_draw(&rule->ends[1], family, kind<3, draw(count - i)> 5);
		rule_print(file, rule);
	}
}

static bool end_matches(const struct model_end *end, const struct model_packet *packet,
			unsigned int side)
{
	bool address = !end->prefix_count, port = !end->port_count || packet->later_fragment;

	for (unsigned int i = 0; i < end->prefix_count; i++)
		address |= prefix_contains(&end->prefixes[i], &packet->addresses[side]);
	for (unsigned int i = 0; i < end->port_count; i++)
		port |= end->ports[i][0] <= packet->ports[side] &&
			packet->ports[side] <= end->ports[i][1];
	return address && port;
}

static bool rule_matches(const struct model_rule *rule, const struct model_packet *packet)
{
	if (rule->direction != packet->direction ||
	    (rule->protocol && rule->protocol != packet->protocol))
		return false;
	if (rule->replies && packet->protocol != IPPROTO_TCP && packet->protocol != IPPROTO_ICMP)
		return false;
	if (packet->later_fragment ? !rule->allows && (rule->replies || rule->ends[0].port_count ||
						       rule->ends[1].port_count)
				   : rule->replies && !packet->reply)
		return false;
	return end_matches(&rule->ends[0], packet, 0) && end_matches(&rule->ends[1], packet, 1);
}

/* Aims at the edges of some rule, from inside or just outside. */
static struct model_packet packet_draw(void)
{
	const struct model_rule *rule = &model[draw((unsigned int)model_count)];
	struct model_packet packet = { .direction = draw(8) ? rule->direction : draw(2),
				       .protocol = protocols[draw(ARRAY_SIZE(protocols))],
				       .reply = draw(2),
				       .later_fragment = !draw(8) };
	unsigned int family = draw(2) ? AF_INET : AF_INET6;

	if (rule->protocol && draw(8))
		packet.protocol = rule->protocol;
	for (unsigned int side = 0; side < 2; side++) {
		const struct model_end *end = &rule->ends[side];
		const struct prefix *prefix = &end->prefixes[draw(MAX(end->prefix_count, 1))];
		struct addr *addr = &packet.addresses[side];

		*addr = addr_draw(family);
		if (prefix->addr.family == family) {
			*addr = prefix->addr;
			for (unsigned int bit = draw(2) ? 128 : prefix->len - !draw(4);
			     bit < family_bits(family); bit++)
				addr->bytes[bit / 8] ^= 0x80 >> bit % 8;
		}
		packet.ports[side] = port_draw();
		if (end->port_count)
			packet.ports[side] = (uint16_t)(end->ports[draw(end->port_count)][draw(2)] +
							draw(3) - 1);
	}
	return packet;
}

static unsigned int packet_write(const struct model_packet *packet, uint8_t ip[80])
{
	static const uint8_t flags[2][4] = { { 0x02, 0x00, 0x06, 0x29 },
					     { 0x10, 0x12, 0x04, 0x18 } };
	static const uint8_t types[2][2] = { { 8, 0 }, { 128, 129 } };
	bool v6 = packet->addresses[0].family == AF_INET6, extended = v6 && packet->later_fragment;
	uint8_t protocol =
		v6 && packet->protocol == IPPROTO_ICMP ? IPPROTO_ICMPV6 : packet->protocol;
	unsigned int at = ip_build(memset(ip, 0, 80), &packet->addresses[0], &packet->addresses[1],
				   extended ? IPPROTO_FRAGMENT : protocol, 0, 32);

	store32(ip + at, htonl(packet->ports[0] << 16 | packet->ports[1]));
	ip[at + TCP_FLAGS_OFFSET] = flags[packet->reply][draw(4)];
	if (packet->protocol == IPPROTO_ICMP)
		ip[at] = types[v6][packet->reply];
	if (extended)
		*(struct ipv6_fragment *)(ip + at) =
			(struct ipv6_fragment){ protocol, 0, htons(16), 1 };
	else if (packet->later_fragment)
		((struct ipv4 *)ip)->fragment = htons(2);
	return at + 32;
}

static void packet_try(const struct filter *filter)
{
	struct model_packet packet = packet_draw();
	const struct filter_side *first UNUSED = filter->first[packet.direction];
	struct model_rule *rule = model;
	uint8_t ip[80];
	unsigned int len = packet_write(&packet, ip);

	while (rule < model + model_count && !rule_matches(rule, &packet))
		rule++;
	if (rule < model + model_count)
		rule->packets++;
	assert_int_equal(filter_judge(filter, packet.direction, ip, len),
			 rule < model + model_count && !rule->allows ? DROP_FILTERED : DROP_NONE);
#ifdef __x86_64__
	if (__builtin_cpu_supports("avx2"))
		assert_ptr_equal(filter_match(first, ip_family(ip), tuple_read(ip, len), true),
				 filter_match(first, ip_family(ip), tuple_read(ip, len), false));
#endif
}

/* The peer's rules start at line 5, and the tunnel's two lines after them. Returns how many hit. */
static size_t counts_compare(const struct filter *filter, unsigned int first_line)
{
	size_t hit = 0;

	for (size_t i = 0; filter && i < filter->rules->count; i++) {
		uint64_t expected = model[filter->rules->items[i].line - first_line].packets;

		assert_int_equal(filter->counters[i]->packets, expected);
		hit += expected > 0;
	}
	return hit;
}

static size_t rules_try(unsigned int own, unsigned int shared, bool one_way)
{
	FILE *file = site_create(WG0);
	const struct config *config;
	struct filter *tunnel, *peer;
	size_t hit;

	model_count = 0;
	fputs(INTERFACE PEER_1, file);
	rules_draw(file, own, one_way);
	fputs("\n[Interface]\n", file);
	rules_draw(file, shared, one_way);
	fclose(file);
	config = site_load(CONFIG_ALL);
	assert_non_null(config);
	assert_true(filter_of_tunnel(&tunnel, config->tunnels->rules, NULL));
	assert_true(filter_of_peer(&peer, config->tunnels->peers->rules, NULL, tunnel));
	for (unsigned int i = 0; i < PACKETS; i++)
		packet_try(peer);
	hit = counts_compare(filter_own(peer), 5) + counts_compare(tunnel, 7);
	filter_release(tunnel);
	filter_release(peer);
	return hit;
}

static void short_lists_agree(void **state UNUSED)
{
	for (unsigned int round = 0; round < 60; round++)
		assert_true(rules_try(1 + round % 20, round % 7, false) > 0);
}

/* Around the lengths at which a row grows by a block. */
static void long_lists_agree(void **state UNUSED)
{
	static const unsigned int counts[] = { 63, 64, 300, 1023, 1024, RULES_MAX };

	for (size_t i = 0; i < ARRAY_SIZE(counts); i++)
		assert_true(rules_try(0, counts[i], true) > counts[i] / 20);
	assert_true(rules_try(600, 600, false) > 60);
}

static struct rule_list *rules_load(const char *text)
{
	site_write(WG0, INTERFACE "%s", text);
	return site_accepts()->tunnels->rules;
}

/* The data path may go on with the old filter for a while. */
static void a_rule_that_stays_keeps_its_counter(void **state UNUSED)
{
	struct model_packet packet = { .addresses = { { .family = AF_INET },
						      { .family = AF_INET } },
				       .protocol = IPPROTO_GRE };
	struct filter *old, *same, *new;
	uint8_t ip[80];
	unsigned int len = packet_write(&packet, ip);

	assert_true(filter_of_tunnel(&old, rules_load("Filter = deny in gre\n"), NULL));
	assert_true(filter_of_tunnel(&same, rules_load("Filter = deny in 47\n"), old));
	assert_ptr_equal(same, old);
	filter_release(same);
	assert_true(filter_of_tunnel(&new, rules_load("Filter = deny out\nFilter = deny in gre\n"),
				     old));
	filter_judge(old, DIRECTION_IN, ip, len);
	filter_release(old);
	filter_judge(new, DIRECTION_IN, ip, len);
	assert_int_equal(new->counters[0]->packets, 0);
	assert_int_equal(new->counters[1]->packets, 2);
	filter_release(new);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SITE_TEST(short_lists_agree),
		SITE_TEST(long_lists_agree),
		SITE_TEST(a_rule_that_stays_keeps_its_counter),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
