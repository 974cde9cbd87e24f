/* SPDX-License-Identifier: BSD-3-Clause */
/* Reads the outline of one rule of nftables, and so of iptables-nft too. Control thread. */
#include <arpa/inet.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nf_tables_compat.h>
#include <linux/netfilter/nfnetlink.h>

#include "nft_attributes.h"
#include "ruleset.h"

/* What the last expression has loaded, for the next to compare. */
enum operand {
	OPERAND_OTHER,
	OPERAND_IN_NAME,
	OPERAND_OUT_NAME,
	OPERAND_IN_INDEX,
	OPERAND_OUT_INDEX,
	OPERAND_PROTOCOL,
	OPERAND_STATE,
	OPERAND_OLD_STATES, /* the state, under a mask that no new connection passes */
	OPERAND_STATUS,
};

struct rule_reader {
	struct ruleset *ruleset;
	struct chain *chain;
	struct chain_rule *rule;
	enum operand operand;
	bool may_have_acted; /* so later conditions do not narrow which packets the rule touches */
};

static enum operand meta_operand(const struct nlattr **table)
{
	switch (table[NFTA_META_DREG] ? nft_number(table[NFTA_META_KEY], 0) : 0) {
	case NFT_META_IIFNAME:
		return OPERAND_IN_NAME;
	case NFT_META_OIFNAME:
		return OPERAND_OUT_NAME;
	case NFT_META_IIF:
		return OPERAND_IN_INDEX;
	case NFT_META_OIF:
		return OPERAND_OUT_INDEX;
	case NFT_META_L4PROTO:
		return OPERAND_PROTOCOL;
	default:
		return OPERAND_OTHER;
	}
}

static enum operand ct_operand(const struct nlattr **table)
{
	uint32_t key = nft_number(table[NFTA_CT_KEY], UINT32_MAX);

	if (key == NFT_CT_STATUS)
		return OPERAND_STATUS;
	return key == NFT_CT_STATE ? OPERAND_STATE : OPERAND_OTHER;
}

static enum operand masked_operand(enum operand operand, const struct nlattr **table)
{
	uint32_t mask = attribute_u32(nft_value(table[NFTA_BITWISE_MASK]), UINT32_MAX);

	if (operand == OPERAND_STATE && !(mask & NEW_STATES))
		return OPERAND_OLD_STATES;
	return operand == OPERAND_STATUS && mask == IPS_DST_NAT ? OPERAND_OLD_STATES
								: OPERAND_OTHER;
}

/* A name that is compared without its NUL is a prefix. False if the interface has no name. */
static bool name_read(struct name_match *match, const struct nlattr *value, bool by_index)
{
	size_t len = mnl_attr_get_payload_len(value);

	if (by_index) {
		match->whole = true;
		return if_indextoname(attribute_u32(value, 0), match->name);
	}
	memcpy(match->name, mnl_attr_get_payload(value), MIN(len, IFNAMSIZ - 1));
	match->whole = strlen(match->name) < len;
	return true;
}

static void comparison_read(struct rule_reader *reader, enum operand operand,
			    const struct nlattr **table)
{
	uint32_t relation = nft_number(table[NFTA_CMP_OP], UINT32_MAX);
	const struct nlattr *value = nft_value(table[NFTA_CMP_DATA]);
	struct name_match match = { .negated = relation == NFT_CMP_NEQ };
	struct chain_rule *rule = reader->rule;
	bool in = operand == OPERAND_IN_NAME || operand == OPERAND_IN_INDEX;
	bool out = operand == OPERAND_OUT_NAME || operand == OPERAND_OUT_INDEX;
	struct name_match *place = in ? &rule->in : &rule->out;
	uint8_t protocol = attribute_u8(value, 0);

	if ((in || out) && value && relation <= NFT_CMP_NEQ && !reader->may_have_acted &&
	    !place->name[0] &&
	    name_read(&match, value, operand == OPERAND_IN_INDEX || operand == OPERAND_OUT_INDEX)) {
		*place = match;
		return;
	}
	rule->conditional = true;
	rule->opens_nothing |= operand == OPERAND_OLD_STATES && match.negated;
	rule->opens_nothing |= operand == OPERAND_PROTOCOL && relation == NFT_CMP_EQ &&
			       (protocol == IPPROTO_ICMP || protocol == IPPROTO_ICMPV6);
}

static void jump_read(struct rule_reader *reader, enum verdict verdict, const char *name)
{
	const struct chain *from = reader->chain;

	reader->rule->verdict = VERDICT_ACCEPT;
	for (size_t i = 0; i < reader->ruleset->count; i++) {
		struct chain *chain = &reader->ruleset->chains[i];

		if (chain->legacy || chain->family != from->family ||
		    strcmp(chain->name, name) != 0 || strcmp(chain->table, from->table) != 0)
			continue;
		reader->rule->verdict = verdict;
		reader->rule->target = i;
		chain->wanted = true;
		return;
	}
}

static void verdict_read(struct rule_reader *reader, const struct nlattr *immediate)
{
	const struct nlattr *data[NFTA_DATA_MAX + 1], *verdict[NFT_ATTRIBUTES];
	int code;

	nest_index(immediate, data, ARRAY_SIZE(data));
	nest_index(data[NFTA_DATA_VERDICT], verdict, ARRAY_SIZE(verdict));
	code = (int)nft_number(verdict[NFTA_VERDICT_CODE], (uint32_t)NFT_CONTINUE);
	if (code == NFT_JUMP || code == NFT_GOTO)
		jump_read(reader, code == NFT_JUMP ? VERDICT_JUMP : VERDICT_GOTO,
			  attribute_text(verdict[NFTA_VERDICT_CHAIN]));
	else if (code == NFT_RETURN)
		reader->rule->verdict = VERDICT_RETURN;
	else if (code != NFT_CONTINUE)
		reader->rule->verdict = code == NF_DROP ? VERDICT_DROP : VERDICT_ACCEPT;
}

/* Returns false if the expression is none of those that only load and compare. */
static bool condition_read(struct rule_reader *reader, const char *name,
			   const struct nlattr **table)
{
	enum operand operand = reader->operand;

	reader->operand = OPERAND_OTHER;
	if (strcmp(name, "meta") == 0 && table[NFTA_META_DREG])
		reader->operand = meta_operand(table);
	else if (strcmp(name, "ct") == 0 && table[NFTA_CT_DREG])
		reader->operand = ct_operand(table);
	else if (strcmp(name, "bitwise") == 0)
		reader->operand = masked_operand(operand, table);
	else if (strcmp(name, "cmp") == 0)
		comparison_read(reader, operand, table);
	else
		return strcmp(name, "payload") == 0 && table[NFTA_PAYLOAD_DREG];
	return true;
}

static void expression_read(struct rule_reader *reader, const struct nlattr *element)
{
	const struct nlattr *outer[NFTA_EXPR_MAX + 1], *table[NFT_ATTRIBUTES], *info;
	struct chain_rule *rule = reader->rule;
	const char *name;

	nest_index(element, outer, ARRAY_SIZE(outer));
	nest_index(outer[NFTA_EXPR_DATA], table, ARRAY_SIZE(table));
	name = attribute_text(outer[NFTA_EXPR_NAME]);
	if (reader->operand == OPERAND_STATE && strcmp(name, "lookup") == 0 &&
	    !nft_number(table[NFTA_LOOKUP_FLAGS], 0) &&
	    strlen(attribute_text(table[NFTA_LOOKUP_SET])) < sizeof(rule->state_set))
		snprintf(rule->state_set, sizeof(rule->state_set), "%s",
			 attribute_text(table[NFTA_LOOKUP_SET]));
	if (condition_read(reader, name, table))
		return;
	reader->may_have_acted = true;
	info = table[NFTA_MATCH_INFO];
	if (strcmp(name, "immediate") == 0)
		verdict_read(reader, table[NFTA_IMMEDIATE_DATA]);
	else if (strcmp(name, "match") == 0 && info)
		rule_add_match(rule, attribute_text(table[NFTA_MATCH_NAME]),
			       nft_number(table[NFTA_MATCH_REV], 0), mnl_attr_get_payload(info),
			       mnl_attr_get_payload_len(info));
	else if (strcmp(name, "target") == 0)
		rule_add_target(rule, attribute_text(table[NFTA_TARGET_NAME]));
	else if (strcmp(name, "reject") == 0)
		rule->verdict = VERDICT_DROP;
	else if (strcmp(name, "queue") == 0 ||
		 (strcmp(name, "lookup") == 0 &&
		  nft_number(table[NFTA_LOOKUP_DREG], UINT32_MAX) == NFT_REG_VERDICT))
		rule->verdict = VERDICT_ACCEPT;
	else if (strcmp(name, "counter") != 0 && strcmp(name, "log") != 0)
		rule->conditional = true;
}

void nftables_parse_rule(const struct nlmsghdr *message, struct ruleset *ruleset,
			 struct chain *chain)
{
	const struct nlattr *table[NFT_ATTRIBUTES] = { NULL }, *element;
	struct rule_reader reader = { ruleset, chain, ruleset_add_rule(ruleset, chain),
				      OPERAND_OTHER, false };

	message_parse(message, sizeof(struct nfgenmsg), table, ARRAY_SIZE(table));
	if (reader.rule && table[NFTA_RULE_EXPRESSIONS])
		mnl_attr_for_each_nested (element, table[NFTA_RULE_EXPRESSIONS])
			expression_read(&reader, element);
}
