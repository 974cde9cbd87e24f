/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An outline of the host's netfilter rules, whichever tool made them. Control thread. It tells
 * which traffic the kernel must see, and never decides what becomes of a packet.
 */
#pragma once

#include <linux/netfilter.h>
#include <net/if.h>

#include "control/kernel/netlink/netlink.h"
#include "moonlane/config/config.h"

#define CHAIN_NAME_SIZE 256

/* The first five are netfilter's own numbers. */
enum hook {
	HOOK_PREROUTING = 1 << NF_INET_PRE_ROUTING,
	HOOK_INPUT = 1 << NF_INET_LOCAL_IN,
	HOOK_FORWARD = 1 << NF_INET_FORWARD,
	HOOK_OUTPUT = 1 << NF_INET_LOCAL_OUT,
	HOOK_POSTROUTING = 1 << NF_INET_POST_ROUTING,
	HOOK_DEVICE = 1 << NF_INET_NUMHOOKS, /* ingress, egress, or one that we do not know */
};

/* The names of our ports, and then of our tunnels. */
struct interfaces {
	const char *names[PORTS_MAX + TUNNELS_MAX];
	unsigned int indices[PORTS_MAX + TUNNELS_MAX];
	size_t port_count, count;
};

/* A condition on an interface's name. All zero matches every name. */
struct name_match {
	char name[IFNAMSIZ];
	bool whole; /* or else `name` is a prefix */
	bool negated;
};

enum verdict {
	VERDICT_CONTINUE,
	VERDICT_ACCEPT, /* or one that we cannot know, as from a queue or a map */
	VERDICT_DROP,
	VERDICT_RETURN,
	VERDICT_JUMP,
	VERDICT_GOTO,
};

struct chain_rule {
	struct name_match in, out;
	bool conditional;   /* on more than those */
	bool opens_nothing; /* it matches only ICMP, DNAT, or connections that exist */
	char state_set[32]; /* for nftables.c: the set in which it looks up `ct state` */
	enum verdict verdict;
	size_t target; /* the index of the chain to jump or go to */
};

struct chain {
	char table[CHAIN_NAME_SIZE], name[CHAIN_NAME_SIZE];
	uint8_t family; /* NFPROTO_ */
	bool legacy;
	enum hook hook; /* 0 unless it is a base chain */
	bool drops;	/* by its policy */
	bool nat;
	struct chain_rule *rules;
	size_t rule_count, rule_capacity;
	bool wanted, read; /* for nftables.c: its rules */
	size_t offset;	   /* for legacy.c: of its first rule */
};

struct ruleset {
	struct chain *chains;
	size_t count, capacity;
	bool failed; /* memory was short */
};

/* These return NULL, and set `failed`, if memory is short. What they add is zeroed. */
struct chain *ruleset_add_chain(struct ruleset *ruleset);
struct chain_rule *ruleset_add_rule(struct ruleset *ruleset, struct chain *chain);
void ruleset_clear(struct ruleset *ruleset);

/* Note what an iptables extension means for its rule. nftables can hold them too. */
void rule_add_match(struct chain_rule *rule, const char *name, unsigned int revision,
		    const void *data, size_t size);
void rule_add_target(struct chain_rule *rule, const char *name);

bool name_matches_any(const struct name_match *match, const struct interfaces *interfaces);
/* A mask of family_bit(). */
unsigned int chain_families(const struct chain *chain);
/* Whether a base chain has a policy or a rule that packets on these interfaces can meet. */
bool chain_touches(const struct chain *chain, const struct interfaces *interfaces);
/* Whether one of its rules has this name, or a prefix of it, in a condition. */
bool chain_names(const struct chain *chain, const char *name);
/* Whether a base chain surely drops every new TCP or UDP connection from `in` to `out`. */
bool chain_drops_all(const struct ruleset *ruleset, const struct chain *chain, const char *in,
		     const char *out);

/* As nft or iptables names it, without any character that a shell could act on. */
struct chain_text {
	char text[2 * CHAIN_NAME_SIZE + 32];
};

struct chain_text chain_text(const struct chain *chain);

/*
 * nftables.c and legacy.c. These add to the ruleset, and return 0 or a negative errno. nftables can
 * have very many rules, so those of other than base chains are read only with `whole`.
 */
int nftables_read(struct netlink *netlink, const struct interfaces *interfaces, bool whole,
		  struct ruleset *ruleset);

/* These stay open, so that the rules can be read when no descriptor is free. -1 at first. */
struct legacy_family {
	int list, socket;
};

/* *digest changes whenever a rule does. */
int legacy_read(struct legacy_family own[2], struct ruleset *ruleset, uint64_t *digest);
void legacy_family_close(struct legacy_family *own);

/* Their parsers. `size` counts the bytes of `entries`, whose counters are cleared. */
void nftables_parse_chain(const struct nlmsghdr *message, const struct interfaces *interfaces,
			  struct ruleset *ruleset);
void nftables_parse_rule(const struct nlmsghdr *message, struct ruleset *ruleset,
			 struct chain *chain);

struct ipt_getinfo;
int legacy_parse(uint8_t family, const struct ipt_getinfo *table, uint8_t *entries, size_t size,
		 struct ruleset *ruleset);
