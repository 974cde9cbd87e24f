/* SPDX-License-Identifier: BSD-3-Clause */
/* The filters that an input can give its peers. Each of them shuts one UDP port both ways. */
#include "config/loader.h"
#include "moonlane/filter/filter.h"
#include "rig.h"

#define SHUT_PORT 22
#define FILLERS 300 /* so that a row is more than one word */

static const char *const peer_lines[] = {
	"allow in tcp to 10.1.0.2, fd00:1::2 port 179",
	"deny out from 10.3.0.0/16, fd00:3::/32",
	"allow out udp from port 4000 to port 9",
};

static const char *const tunnel_lines[] = {
	"deny in udp to port 22",
	"deny out udp to port 22",
	"allow in tcp replies",
	"allow in udp to port 1-1023",
	"deny in",
	"allow out tcp to 10.16.0.0/12",
};

static struct filter *filters[3]; /* by choice */
static bool given[SITE_PEERS];	  /* since a time when the gateway held no packet */

static void line_add(struct rule_list **rules, const char *line)
{
	struct loader loader = { .report = stderr, .at = { "rules", 1 } };
	char text[100];

	snprintf(text, sizeof(text), "%s", line);
	value_rule(&loader, text, rules);
	REQUIRE(!loader.errors && !loader.warnings);
}

void rules_build(void)
{
	struct rule_list *own = NULL, *shared = NULL;
	char line[100];

	for (size_t i = 0; i < ARRAY_SIZE(peer_lines); i++)
		line_add(&own, peer_lines[i]);
	for (unsigned int i = 0; i < FILLERS; i++) {
		snprintf(line, sizeof(line), "%s in tcp to 10.%u.0.%u, fd00:%x::/32 port %u",
			 i % 2 ? "allow" : "deny", i % 28, i % 5, i % 28, 200 + i);
		line_add(&shared, line);
	}
	for (size_t i = 0; i < ARRAY_SIZE(tunnel_lines); i++)
		line_add(&shared, tunnel_lines[i]);
	REQUIRE(filter_of_tunnel(&filters[1], shared, NULL));
	REQUIRE(filter_of_peer(&filters[2], own, NULL, filters[1]));
}

void rules_reset(void)
{
	for (size_t choice = 1; choice < ARRAY_SIZE(filters); choice++)
		for (size_t i = 0; i < filters[choice]->rules->count; i++)
			filters[choice]->counters[i]->packets = 0;
	memset(given, 0, sizeof(given));
	rig.state->filtered_peers = 0;
}

void rules_give(struct peer *peer, unsigned int choice)
{
	struct filter *filter = filters[choice % ARRAY_SIZE(filters)];
	size_t i = peer - site_peers;

	/* A packet that has passed may wait, and leave under other rules. */
	given[i] = filter && (given[i] || !buffers_in_use());
	rig.state->filtered_peers += !peer->filter - !filter;
	rig.state->filter_version++;
	peer->filter = filter;
}

void rules_check_passed(unsigned int peer, const uint8_t *ip)
{
	struct transport transport = ip_transport(ip, ip_length(ip_family(ip), ip, UINT32_MAX));

	if (given[peer] && transport.protocol == IPPROTO_UDP && transport.len >= 4)
		REQUIRE(load16(transport.header + 2) != htons(SHUT_PORT));
}

uint64_t rules_digest(void)
{
	uint64_t digest = 0;

	for (size_t choice = 1; choice < ARRAY_SIZE(filters); choice++)
		for (size_t i = 0; i < filters[choice]->rules->count; i++)
			digest = digest * 1000003 + filters[choice]->counters[i]->packets;
	return digest;
}
