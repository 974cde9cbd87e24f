/* SPDX-License-Identifier: BSD-3-Clause */
/* Makes rules of Filter lines, and warns of useless ones. The thread that calls config_load. */
#include <netinet/in.h>
#include <stdlib.h>

#include "rule_syntax.h"

#define PEER_PREFIXES_CHECKED 256 /* beyond that, the check would slow a reload down */

static const struct port_range all_ports = { 0, UINT16_MAX };

static void range_add(struct loader *loader, struct rule_ranges *ranges, field_value first,
		      field_value last)
{
	struct rule_range *items =
		loader_grow(loader, ranges->items, ranges->count, sizeof(*items));

	if (!items)
		return;
	ranges->items = items;
	items[ranges->count++] = (struct rule_range){ first, last };
}

static struct rule_range prefix_range(const struct prefix *prefix)
{
	unsigned int bits = family_bits(prefix->addr.family);
	field_value first = 0, hosts = 0;

	for (unsigned int i = 0; i < bits / 8; i++)
		first = first << 8 | prefix->addr.bytes[i];
	if (prefix->len < bits)
		hosts = ~(field_value)0 >> (128 - bits + prefix->len);
	return (struct rule_range){ first, first | hosts };
}

static enum field address_field(unsigned int family, enum end_id id)
{
	return (family == AF_INET ? FIELD_SOURCE4 : FIELD_SOURCE6) + id;
}

static bool end_has_family(const struct end *end, unsigned int family)
{
	for (unsigned int i = 0; i < end->prefix_count; i++)
		if (end->prefixes[i].addr.family == family)
			return true;
	return !end->prefix_count;
}

static void addresses_add(struct loader *loader, struct rule *rule,
			  const struct parsed_rule *parsed, unsigned int family)
{
	const struct prefix all = { .addr.family = family };

	if (!end_has_family(&parsed->ends[END_FROM], family) ||
	    !end_has_family(&parsed->ends[END_TO], family))
		return;
	for (enum end_id id = END_FROM; id < END_COUNT; id++) {
		const struct end *end = &parsed->ends[id];

		for (unsigned int i = 0; i < MAX(end->prefix_count, 1); i++) {
			const struct prefix *prefix = end->prefix_count ? &end->prefixes[i] : &all;
			struct rule_range range = prefix_range(prefix);

			if (prefix->addr.family == family)
				range_add(loader, &rule->fields[address_field(family, id)],
					  range.first, range.last);
		}
	}
}

/* `base` is the field's value at port 0. */
static void ports_add(struct loader *loader, struct rule_ranges *ranges, uint32_t base,
		      const struct end *end)
{
	for (unsigned int i = 0; i < MAX(end->port_count, 1); i++) {
		const struct port_range *ports = end->port_count ? &end->ports[i] : &all_ports;

		range_add(loader, ranges, base + ports->first, base + ports->last);
	}
}

static bool protocol_meant(const struct parsed_rule *parsed, unsigned int number)
{
	if (number == IPPROTO_ICMPV6)
		number = IPPROTO_ICMP;
	return parsed->protocol_count ? parsed->protocols[number]
				      : number == IPPROTO_TCP || number == IPPROTO_ICMP;
}

static void services_add(struct loader *loader, struct rule_ranges *ranges,
			 const struct parsed_rule *parsed, enum packet_kind kind)
{
	static const struct end portless;

	if (!parsed->protocol_count && !parsed->replies) {
		range_add(loader, ranges, field_service(kind, 0, 0),
			  field_service(kind, UINT8_MAX, UINT16_MAX));
		return;
	}
	for (unsigned int number = 0; number < PROTOCOL_COUNT; number++)
		if (protocol_meant(parsed, number))
			ports_add(loader, ranges, field_service(kind, (uint8_t)number, 0),
				  kind == KIND_LATER_FRAGMENT ? &portless : &parsed->ends[END_TO]);
}

/*
 * A later fragment has neither ports nor flags, so it passes if its first fragment could have. That
 * is safe: without the first, it cannot be reassembled.
 */
static void transport_add(struct loader *loader, struct rule *rule,
			  const struct parsed_rule *parsed)
{
	const struct end *from = &parsed->ends[END_FROM], *to = &parsed->ends[END_TO];
	struct rule_ranges *clients = &rule->fields[FIELD_CLIENT];
	uint32_t later = field_client(KIND_LATER_FRAGMENT, 0);

	services_add(loader, &rule->fields[FIELD_SERVICE], parsed, KIND_OTHER);
	if (!parsed->replies)
		ports_add(loader, clients, field_client(KIND_OTHER, 0), from);
	ports_add(loader, clients, field_client(KIND_REPLY, 0), from);
	if (!parsed->allows && (parsed->replies || from->port_count || to->port_count))
		return;
	services_add(loader, &rule->fields[FIELD_SERVICE], parsed, KIND_LATER_FRAGMENT);
	range_add(loader, clients, later, later);
}

static void rule_clear(struct rule *rule)
{
	free(rule->text);
	for (enum field field = 0; field < FIELD_COUNT; field++)
		free(rule->fields[field].items);
}

static bool range_covered(const struct rule_ranges *ranges, const struct rule_range *range)
{
	for (size_t i = 0; i < ranges->count; i++)
		if (ranges->items[i].first <= range->first && range->last <= ranges->items[i].last)
			return true;
	return false;
}

/* Whether `earlier` matches all that `rule` does, apart from later fragments. */
static bool rule_covers(const struct rule *earlier, const struct rule *rule)
{
	if (earlier->direction != rule->direction)
		return false;
	for (enum field field = 0; field < FIELD_COUNT; field++) {
		const struct rule_ranges *ranges = &rule->fields[field];

		for (size_t i = 0; i < ranges->count; i++) {
			field_value first = ranges->items[i].first;

			if ((field == FIELD_SERVICE &&
			     first >= field_service(KIND_LATER_FRAGMENT, 0, 0)) ||
			    (field == FIELD_CLIENT &&
			     first >= field_client(KIND_LATER_FRAGMENT, 0)))
				break;
			if (!range_covered(&earlier->fields[field], &ranges->items[i]))
				return false;
		}
	}
	return true;
}

/* False for a repeat, which is left out so that a rule's text can name its counter. */
static bool rule_check(struct loader *loader, const struct rule_list *rules,
		       const struct rule *rule)
{
	size_t i = 0;

	if (!rule->fields[FIELD_SOURCE4].count && !rule->fields[FIELD_SOURCE6].count) {
		report_error(loader, loader->at,
			     "this Filter is from one IP version to the other; use one for both");
		return false;
	}
	while (i < rules->count && !rule_covers(&rules->items[i], rule))
		i++;
	if (i < rules->count)
		report_warning(
			loader, loader->at,
			"this Filter never matches, as line %u takes all its packets; move it "
			"above that line, or remove it",
			rules->items[i].line);
	while (i < rules->count && strcmp(rules->items[i].text, rule->text) != 0)
		i++;
	return i == rules->count;
}

static bool limits_hold(struct loader *loader, const struct rule_list *rules,
			const struct parsed_rule *parsed)
{
	loader->rule_terms++;
	for (enum end_id id = END_FROM; id < END_COUNT; id++)
		loader->rule_terms += parsed->ends[id].prefix_count + parsed->ends[id].port_count;
	if (rules && rules->count == RULES_MAX)
		report_limit(loader, RULES_MAX, "Filter lines for one tunnel or peer");
	else if (loader->rule_terms > RULE_TERMS_MAX)
		report_limit(loader, RULE_TERMS_MAX, "rules, addresses and ports in Filter lines");
	return !loader->stopped;
}

static bool rules_append(struct loader *loader, struct rule_list *rules, const struct rule *rule)
{
	struct rule *items = loader_grow(loader, rules->items, rules->count, sizeof(*items));

	if (!items)
		return false;
	rules->items = items;
	items[rules->count++] = *rule;
	return true;
}

void value_rule(struct loader *loader, char *value, struct rule_list **rules)
{
	struct rule rule = { .line = loader->at.line };
	struct parsed_rule parsed;

	if (!rule_syntax_parse(loader, value, &parsed) || !limits_hold(loader, *rules, &parsed))
		return;
	if (!*rules)
		*rules = rules_share(loader_alloc(loader, 1, sizeof(**rules)));
	rule.text = rule_syntax_format(loader, &parsed);
	rule.direction = parsed.direction;
	rule.allows = parsed.allows;
	addresses_add(loader, &rule, &parsed, AF_INET);
	addresses_add(loader, &rule, &parsed, AF_INET6);
	transport_add(loader, &rule, &parsed);
	if (!*rules || !rule.text || loader->stopped || !rule_check(loader, *rules, &rule) ||
	    !rules_append(loader, *rules, &rule))
		rule_clear(&rule);
}

static bool rule_reaches(const struct rule *rule, const struct prefix_list *prefixes)
{
	enum end_id far = rule->direction == DIRECTION_IN ? END_FROM : END_TO;

	for (size_t i = 0; i < prefixes->count; i++) {
		const struct prefix *prefix = &prefixes->items[i];
		const struct rule_ranges *ranges =
			&rule->fields[address_field(prefix->addr.family, far)];
		struct rule_range range = prefix_range(prefix);

		for (size_t k = 0; k < ranges->count; k++)
			if (ranges->items[k].first <= range.last &&
			    range.first <= ranges->items[k].last)
				return true;
	}
	return false;
}

/* A common slip: from and to, or in and out, the wrong way round. */
void rules_check_peer(struct loader *loader, const struct config_peer *peer)
{
	if (!peer->rules || !peer->allowed_ips.count ||
	    peer->allowed_ips.count > PEER_PREFIXES_CHECKED)
		return;
	for (size_t i = 0; i < peer->rules->count; i++) {
		const struct rule *rule = &peer->rules->items[i];

		if (!rule_reaches(rule, &peer->allowed_ips))
			report_warning(loader, place_of(peer->place, rule->line),
				       "this Filter never matches, as all that goes %s this peer's "
				       "AllowedIPs; check its direction and addresses",
				       rule->direction == DIRECTION_IN ? "in is from"
								       : "out is to");
	}
}

struct rule_list *rules_share(struct rule_list *rules)
{
	if (rules)
		rules->users++;
	return rules;
}

void rules_release(struct rule_list *rules)
{
	if (!rules || --rules->users)
		return;
	for (size_t i = 0; i < rules->count; i++)
		rule_clear(&rules->items[i]);
	free(rules->items);
	free(rules);
}

bool rules_equal(const struct rule_list *a, const struct rule_list *b)
{
	if (a == b || !a || !b)
		return a == b;
	for (size_t i = 0; i < MIN(a->count, b->count); i++)
		if (strcmp(a->items[i].text, b->items[i].text) != 0)
			return false;
	return a->count == b->count;
}
