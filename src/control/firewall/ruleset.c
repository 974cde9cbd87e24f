/* SPDX-License-Identifier: BSD-3-Clause */
/* Says what the outline of the host's rules means for our interfaces. Control thread. */
#include "ruleset.h"

#include <ctype.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/xt_conntrack.h>

#include "moonlane/util/array.h"

#define JUMPS_MAX 16 /* as deep as nftables goes */

struct chain *ruleset_add_chain(struct ruleset *ruleset)
{
	if (ARRAY_RESERVE(ruleset->chains, ruleset->count, ruleset->capacity))
		return memset(&ruleset->chains[ruleset->count++], 0, sizeof(struct chain));
	ruleset->failed = true;
	return NULL;
}

struct chain_rule *ruleset_add_rule(struct ruleset *ruleset, struct chain *chain)
{
	if (ARRAY_RESERVE(chain->rules, chain->rule_count, chain->rule_capacity))
		return memset(&chain->rules[chain->rule_count++], 0, sizeof(struct chain_rule));
	ruleset->failed = true;
	return NULL;
}

void ruleset_clear(struct ruleset *ruleset)
{
	for (size_t i = 0; i < ruleset->count; i++)
		free(ruleset->chains[i].rules);
	free(ruleset->chains);
	*ruleset = (struct ruleset){ 0 };
}

void rule_add_match(struct chain_rule *rule, const char *name, unsigned int revision,
		    const void *data, size_t size)
{
	struct xt_conntrack_mtinfo3 conntrack;

	rule->conditional |= strcmp(name, "comment") != 0;
	rule->opens_nothing |= strcmp(name, "icmp") == 0 || strcmp(name, "icmp6") == 0;
	if (strcmp(name, "conntrack") != 0 || revision != 3 || size < sizeof(conntrack))
		return;
	memcpy(&conntrack, data, sizeof(conntrack));
	rule->opens_nothing |=
		conntrack.match_flags & ~conntrack.invert_flags & XT_CONNTRACK_STATE &&
		!(conntrack.state_mask &
		  (XT_CONNTRACK_STATE_BIT(IP_CT_NEW) | XT_CONNTRACK_STATE_UNTRACKED));
}

void rule_add_target(struct chain_rule *rule, const char *name)
{
	if (strcmp(name, "REJECT") == 0)
		rule->verdict = VERDICT_DROP;
	else if (strcmp(name, "NFQUEUE") == 0)
		rule->verdict = VERDICT_ACCEPT;
}

static bool name_matches(const struct name_match *match, const char *name)
{
	return (strncmp(name, match->name, match->whole ? IFNAMSIZ : strlen(match->name)) == 0) !=
	       match->negated;
}

bool name_matches_any(const struct name_match *match, const struct interfaces *interfaces)
{
	for (size_t i = 0; i < interfaces->count; i++)
		if (name_matches(match, interfaces->names[i]))
			return true;
	return false;
}

unsigned int chain_families(const struct chain *chain)
{
	if (chain->family == NFPROTO_IPV4 || chain->family == NFPROTO_IPV6)
		return family_bit(chain->family);
	return FAMILIES_BOTH;
}

/* An interface that a packet does not have at some hook has the empty name. */
static bool name_may_match(const struct name_match *match, const struct interfaces *interfaces,
			   bool always_set)
{
	return name_matches_any(match, interfaces) || (!always_set && name_matches(match, ""));
}

bool chain_touches(const struct chain *chain, const struct interfaces *interfaces)
{
	bool has_in = chain->hook & (HOOK_PREROUTING | HOOK_INPUT | HOOK_FORWARD);
	bool has_out = chain->hook & (HOOK_FORWARD | HOOK_OUTPUT | HOOK_POSTROUTING);

	for (size_t i = 0; i < chain->rule_count; i++)
		if (name_may_match(&chain->rules[i].in, interfaces, has_in) &&
		    name_may_match(&chain->rules[i].out, interfaces, has_out))
			return true;
	return chain->drops;
}

static bool match_names(const struct name_match *match, const char *name)
{
	return match->name[0] && name_matches(match, name) != match->negated;
}

bool chain_names(const struct chain *chain, const char *name)
{
	for (size_t i = 0; i < chain->rule_count; i++)
		if (match_names(&chain->rules[i].in, name) ||
		    match_names(&chain->rules[i].out, name))
			return true;
	return false;
}

/*
 * VERDICT_ACCEPT if the chain may accept some new connection, VERDICT_DROP if it surely drops all,
 * and otherwise VERDICT_RETURN.
 */
/* NOLINTNEXTLINE(misc-no-recursion): `jumps` bounds it. */
static enum verdict chain_outcome(const struct ruleset *ruleset, const struct chain *chain,
				  const char *in, const char *out, unsigned int jumps)
{
	bool may_return = false;

	if (jumps > JUMPS_MAX)
		return VERDICT_ACCEPT;
	for (size_t i = 0; i < chain->rule_count; i++) {
		const struct chain_rule *rule = &chain->rules[i];
		enum verdict verdict = rule->verdict;

		if (rule->opens_nothing || !name_matches(&rule->in, in) ||
		    !name_matches(&rule->out, out))
			continue;
		if (verdict == VERDICT_JUMP || verdict == VERDICT_GOTO)
			verdict = chain_outcome(ruleset, &ruleset->chains[rule->target], in, out,
						jumps + 1);
		if (verdict == VERDICT_ACCEPT)
			return verdict;
		if (verdict == VERDICT_CONTINUE ||
		    (verdict == VERDICT_RETURN && rule->verdict == VERDICT_JUMP))
			continue;
		may_return |= verdict == VERDICT_RETURN;
		if (!rule->conditional)
			return may_return ? VERDICT_RETURN : VERDICT_DROP;
	}
	return VERDICT_RETURN;
}

bool chain_drops_all(const struct ruleset *ruleset, const struct chain *chain, const char *in,
		     const char *out)
{
	enum verdict outcome = chain_outcome(ruleset, chain, in, out, 0);

	return outcome == VERDICT_DROP || (outcome == VERDICT_RETURN && chain->drops);
}

static void name_append(struct chain_text *out, const char *name)
{
	char *end = out->text + strlen(out->text);

	*end++ = ' ';
	for (; *name; name++)
		*end++ = isalnum((unsigned char)*name) || strchr("_-./", *name) ? *name : '_';
}

struct chain_text chain_text(const struct chain *chain)
{
	static const char *const families[NFPROTO_NUMPROTO] = { [NFPROTO_INET] = "inet",
								[NFPROTO_IPV4] = "ip",
								[NFPROTO_IPV6] = "ip6",
								[NFPROTO_NETDEV] = "netdev" };
	struct chain_text out = { "" };

	if (chain->legacy)
		snprintf(out.text, sizeof(out.text), "%stables-legacy", families[chain->family]);
	else
		snprintf(out.text, sizeof(out.text), "%s", families[chain->family]);
	name_append(&out, chain->table);
	name_append(&out, chain->name);
	return out;
}
