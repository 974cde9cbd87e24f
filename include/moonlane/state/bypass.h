/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the host may send round a tunnel for everything. Control writes it before it adds a policy
 * rule and after it deletes one. tx reads it, so that no peer draws an answer that goes that way.
 */
#pragma once

#include "moonlane/net/addr.h"

#define PORT_SSH 22
#define PORT_DNS 53
#define PORT_DNS_TLS 853

struct port_set {
	uint64_t words[(UINT16_MAX + 1) / 64];
};

struct bypass {
	bool dns[2];		   /* IPv4, IPv6: its queries */
	struct port_set listeners; /* TCP from these ports, at the address of a foreign interface */
};

static inline bool port_set_has(const struct port_set *set, uint16_t port)
{
	return READ_ONCE(set->words[port / 64]) >> port % 64 & 1;
}

static inline void port_set_add(struct port_set *set, uint16_t port)
{
	set->words[port / 64] |= UINT64_C(1) << port % 64;
}
