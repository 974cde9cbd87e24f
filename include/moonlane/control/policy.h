/* SPDX-License-Identifier: BSD-3-Clause */
/* Finds the policy routing rules, which the fast path does not follow. Main thread. */
#pragma once

struct policy_rules {
	unsigned int count;    /* beyond those that Linux starts with */
	unsigned int priority; /* of the first */
	unsigned int family;
};

/* Returns 0 or a negative errno. */
int policy_rules_find(struct policy_rules *rules);
