/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Reads and writes the words of a Filter line. The thread that calls config_load.
 *
 *   allow|deny in|out [PROTOCOLS] [replies] [from [ADDRESSES] [port PORTS]] [to ...]
 */
#include "rule_syntax.h"

#include <netinet/in.h>
#include <stdlib.h>

#define SEPARATORS " \t\r\v\f,"
#define EXAMPLE "'allow in tcp from 10.2.0.0/24 to 10.1.0.5 port 22'"

static const char *const actions[] = { "deny", "allow" };
static const char *const directions[] = { [DIRECTION_IN] = "in", [DIRECTION_OUT] = "out" };
static const char *const end_words[] = { [END_FROM] = "from", [END_TO] = "to" };
static const char *const keywords[] = { "from", "to", "port", "replies" };
/* `icmp` stands for ICMPv6 too. */
static const char *const protocol_names[PROTOCOL_COUNT] = {
	[IPPROTO_ICMP] = "icmp", [IPPROTO_TCP] = "tcp",	  [IPPROTO_UDP] = "udp",
	[IPPROTO_GRE] = "gre",	 [IPPROTO_ESP] = "esp",	  [89] = "ospf",
	[112] = "vrrp",		 [IPPROTO_SCTP] = "sctp",
};

struct parser {
	struct loader *loader;
	struct parsed_rule *parsed;
	char *word; /* NULL at the end */
	char *rest;
};

static void word_next(struct parser *parser)
{
	parser->word = strtok_r(NULL, SEPARATORS, &parser->rest);
}

static int word_index(const char *word, const char *const *words, size_t count)
{
	for (size_t i = 0; word && i < count; i++)
		if (words[i] && strcasecmp(word, words[i]) == 0)
			return (int)i;
	return -1;
}

static bool word_take(struct parser *parser, const char *word)
{
	if (word_index(parser->word, &word, 1) < 0)
		return false;
	word_next(parser);
	return true;
}

static bool list_goes_on(const struct parser *parser)
{
	return parser->word && word_index(parser->word, keywords, ARRAY_SIZE(keywords)) < 0;
}

static bool word_refuse(const struct parser *parser, const char *expected)
{
	struct loader *loader = parser->loader;

	if (parser->word)
		report_error(loader, loader->at, "this Filter has %s where it needs %s",
			     word_quote(parser->word).text, expected);
	else
		report_error(loader, loader->at, "this Filter ends where it needs %s", expected);
	return false;
}

static bool rule_refuse(const struct parser *parser, const char *why)
{
	report_error(parser->loader, parser->loader->at, "this Filter %s", why);
	return false;
}

static bool list_has_room(const struct parser *parser, unsigned int count)
{
	if (count == RULE_LIST_MAX)
		report_error(parser->loader, parser->loader->at,
			     "this Filter has a list of more than %d; split it into several rules",
			     RULE_LIST_MAX);
	return count < RULE_LIST_MAX;
}

static bool protocols_parse(struct parser *parser)
{
	struct parsed_rule *parsed = parser->parsed;

	if (word_take(parser, "any"))
		return true;
	for (; list_goes_on(parser); word_next(parser)) {
		int named = word_index(parser->word, protocol_names, PROTOCOL_COUNT);
		unsigned int number = (unsigned int)named;

		if (named < 0 && !word_number(parser->word, 0, PROTOCOL_COUNT - 1, &number))
			return word_refuse(
				parser,
				"replies, from, to, or a protocol: tcp, udp, icmp (of "
				"both IP versions), sctp, gre, esp, ospf, vrrp or a number");
		if (number == IPPROTO_HOPOPTS || number == IPPROTO_ROUTING ||
		    number == IPPROTO_FRAGMENT || number == IPPROTO_DSTOPTS)
			return rule_refuse(parser, "names an IPv6 extension header; name the "
						   "protocol behind it");
		if (number == IPPROTO_ICMPV6)
			number = IPPROTO_ICMP;
		parsed->protocol_count += !parsed->protocols[number];
		parsed->protocols[number] = true;
	}
	return true;
}

static bool prefixes_parse(struct parser *parser, struct end *end)
{
	do {
		struct prefix typed, prefix;

		if (!parser->word || !prefix_parse(parser->word, &typed))
			return word_refuse(parser, "port, or an address such as 10.1.0.5, "
						   "10.1.0.0/24 or fd01::/64");
		if (!list_has_room(parser, end->prefix_count))
			return false;
		prefix = typed;
		if (prefix_mask(&prefix))
			prefix_warn_masked(parser->loader, &typed, &prefix);
		end->prefixes[end->prefix_count++] = prefix;
		word_next(parser);
	} while (list_goes_on(parser));
	return true;
}

static bool port_range_parse(char *word, struct port_range *range)
{
	char *dash = strchr(word, '-');
	bool valid;

	if (dash)
		*dash = '\0';
	valid = word_number(word, 0, UINT16_MAX, &range->first) &&
		word_number(dash ? dash + 1 : word, range->first, UINT16_MAX, &range->last);
	if (dash)
		*dash = '-';
	return valid;
}

static bool ports_parse(struct parser *parser, struct end *end)
{
	do {
		if (!list_has_room(parser, end->port_count))
			return false;
		if (!parser->word || !port_range_parse(parser->word, &end->ports[end->port_count]))
			return word_refuse(parser, "a port from 0 to 65535, or a rising range "
						   "such as 8000-8099");
		end->port_count++;
		word_next(parser);
	} while (list_goes_on(parser));
	return true;
}

static bool end_parse(struct parser *parser, struct end *end)
{
	if (end->named)
		return rule_refuse(parser, "has from or to twice; put the addresses in one list");
	end->named = true;
	if (word_take(parser, "port"))
		return ports_parse(parser, end);
	if (!word_take(parser, "any") && !prefixes_parse(parser, end))
		return false;
	return !word_take(parser, "port") || ports_parse(parser, end);
}

static bool clause_parse(struct parser *parser)
{
	for (enum end_id id = END_FROM; id < END_COUNT; id++)
		if (word_take(parser, end_words[id]))
			return end_parse(parser, &parser->parsed->ends[id]);
	if (word_take(parser, "port"))
		return rule_refuse(parser, "does not say whose port it means; write 'to port' or "
					   "'from port', once each");
	if (!word_take(parser, "replies"))
		return word_refuse(parser, "from, to or replies");
	parser->parsed->replies = true;
	return true;
}

static bool protocols_fit(const struct parser *parser)
{
	const struct parsed_rule *parsed = parser->parsed;
	const bool *has = parsed->protocols;
	unsigned int with_ports = has[IPPROTO_TCP] + has[IPPROTO_UDP] + has[IPPROTO_SCTP];
	unsigned int with_replies = has[IPPROTO_TCP] + has[IPPROTO_ICMP];

	if ((parsed->ends[END_FROM].port_count || parsed->ends[END_TO].port_count) &&
	    (!with_ports || with_ports < parsed->protocol_count))
		return rule_refuse(parser, "has ports, so it needs tcp, udp or sctp after its "
					   "direction, and no other protocol");
	if (parsed->replies && with_replies < parsed->protocol_count)
		return rule_refuse(parser,
				   "has replies, which only tcp and icmp mark as such; "
				   "name the server's port instead, as in 'udp from port 53'");
	return true;
}

bool rule_syntax_parse(struct loader *loader, char *text, struct parsed_rule *parsed)
{
	struct parser parser = { .loader = loader, .parsed = parsed };
	int action, direction;

	*parsed = (struct parsed_rule){ 0 };
	parser.word = strtok_r(text, SEPARATORS, &parser.rest);
	action = word_index(parser.word, actions, ARRAY_SIZE(actions));
	if (action < 0)
		return word_refuse(&parser, "allow or deny, as in " EXAMPLE);
	word_next(&parser);
	direction = word_index(parser.word, directions, ARRAY_SIZE(directions));
	if (direction < 0)
		return word_refuse(&parser, "in (from the peer) or out (to the peer)");
	word_next(&parser);
	parsed->allows = action;
	parsed->direction = (enum direction)direction;
	if (!protocols_parse(&parser))
		return false;
	while (parser.word)
		if (!clause_parse(&parser))
			return false;
	return protocols_fit(&parser);
}

static void end_write(FILE *out, const char *word, const struct end *end)
{
	if (end->prefix_count || end->port_count)
		fprintf(out, " %s", word);
	for (unsigned int i = 0; i < end->prefix_count; i++) {
		const struct prefix *prefix = &end->prefixes[i];
		bool host = prefix->len == family_bits(prefix->addr.family);

		fprintf(out, "%s %s", i ? "," : "",
			(host ? addr_text(&prefix->addr) : prefix_text(prefix)).text);
	}
	for (unsigned int i = 0; i < end->port_count; i++) {
		fprintf(out, "%s %u", i ? "," : " port", end->ports[i].first);
		if (end->ports[i].last != end->ports[i].first)
			fprintf(out, "-%u", end->ports[i].last);
	}
}

char *rule_syntax_format(struct loader *loader, const struct parsed_rule *parsed)
{
	char *text = NULL;
	size_t len;
	FILE *out = loader_got(loader, open_memstream(&text, &len));

	if (!out)
		return NULL;
	fprintf(out, "%s %s", actions[parsed->allows], directions[parsed->direction]);
	for (unsigned int number = 0, count = 0; number < PROTOCOL_COUNT; number++) {
		if (!parsed->protocols[number])
			continue;
		fputs(count++ ? ", " : " ", out);
		if (protocol_names[number])
			fputs(protocol_names[number], out);
		else
			fprintf(out, "%u", number);
	}
	if (parsed->replies)
		fputs(" replies", out);
	for (enum end_id id = END_FROM; id < END_COUNT; id++)
		end_write(out, end_words[id], &parsed->ends[id]);
	if (fclose(out) == 0)
		return loader_got(loader, text);
	free(text);
	return loader_got(loader, NULL);
}
