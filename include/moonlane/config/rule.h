/* SPDX-License-Identifier: BSD-3-Clause */
/* The filter's rules, as ranges over a packet's fields. Main thread, then control thread. */
#pragma once

#include "moonlane/util/base.h"

#define RULES_MAX 4000	      /* of one tunnel or peer */
#define RULE_LIST_MAX 64      /* addresses or port ranges in one list */
#define RULE_TERMS_MAX 200000 /* rules, addresses and port ranges in all files together */

enum direction {
	DIRECTION_IN, /* from the peer */
	DIRECTION_OUT,
	DIRECTION_COUNT,
};

enum field {
	FIELD_SOURCE4,
	FIELD_DESTINATION4,
	FIELD_SERVICE, /* see field_service */
	FIELD_CLIENT,  /* see field_client */
	FIELD_SOURCE6,
	FIELD_DESTINATION6,
	FIELD_COUNT,
};

enum packet_kind {
	KIND_OTHER,
	KIND_REPLY,
	KIND_LATER_FRAGMENT, /* it shows no ports, so they count as 0 */
};

typedef unsigned __int128 field_value;

INLINE uint32_t field_service(enum packet_kind kind, uint8_t protocol, uint16_t destination_port)
{
	return (uint32_t)(kind == KIND_LATER_FRAGMENT) << 24 | (uint32_t)protocol << 16 |
	       destination_port;
}

INLINE uint32_t field_client(enum packet_kind kind, uint16_t source_port)
{
	return (uint32_t)kind << 16 | source_port;
}

struct rule_range {
	field_value first, last;
};

/* It matches a packet if each field of the packet's family lies in one of that field's ranges. */
struct rule {
	char *text; /* in one spelling, so that equal rules have equal texts */
	unsigned int line;
	enum direction direction;
	bool allows;
	struct rule_ranges {
		struct rule_range *items;
		size_t count;
	} fields[FIELD_COUNT];
};

/*
 * The rules of one tunnel or peer, or NULL if it has none. No two have the same text. The list
 * never changes once its file is read.
 */
struct rule_list {
	struct rule *items;
	size_t count;
	unsigned int users;
};

/* The list lasts until each user has released it. */
struct rule_list *rules_share(struct rule_list *rules);
void rules_release(struct rule_list *rules);
bool rules_equal(const struct rule_list *a, const struct rule_list *b);
