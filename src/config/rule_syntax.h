/* SPDX-License-Identifier: BSD-3-Clause */
/* A Filter line, parsed but not yet turned into ranges. The thread that calls config_load. */
#pragma once

#include "loader.h"
#include "moonlane/config/rule.h"

#define PROTOCOL_COUNT 256

enum end_id {
	END_FROM,
	END_TO,
	END_COUNT,
};

/* An empty list stands for all. */
struct parsed_rule {
	bool allows, replies;
	enum direction direction;
	bool protocols[PROTOCOL_COUNT];
	unsigned int protocol_count;
	struct end {
		struct prefix prefixes[RULE_LIST_MAX];
		struct port_range {
			unsigned int first, last;
		} ports[RULE_LIST_MAX];
		unsigned int prefix_count, port_count;
		bool named;
	} ends[END_COUNT];
};

/* Cuts up the text, and reports what is wrong with it. */
bool rule_syntax_parse(struct loader *loader, char *text, struct parsed_rule *parsed);
/* From malloc; or NULL, and the loader has stopped. */
char *rule_syntax_format(struct loader *loader, const struct parsed_rule *parsed);
