/* SPDX-License-Identifier: BSD-3-Clause */
/* Watches the host's rules, and tells the data path what the kernel must see. Control thread. */
#pragma once

#include "control/kernel/kernel.h"
#include "moonlane/flow/reach_program.h"
#include "moonlane/host/host.h"
#include "ruleset.h"
#include "versions.h"

#define REST_FACTOR 2 /* so that a reading takes at most a third of the thread */

/* Of the reach that the host thread has. */
struct reach_watch {
	uint64_t digest;      /* 0 while it has none */
	uint64_t outdated_at; /* or 0 */
	size_t events;	      /* since the last reading */
	uint64_t cost;	      /* of the last reading */
	uint64_t rest_until;
	int error;
};

struct firewall {
	/* Set by its owner. */
	struct state *state;
	const struct config *config;
	struct kernel *kernel;
	struct host *host;
	struct loop *loop;

	uint32_t version;     /* goes up whenever a rule or a set may have changed */
	char reasons[2][160]; /* IPv4, IPv6: the rule that governs tunnel traffic, or empty */

	struct netlink routing, netfilter, elements;
	struct subscription routing_events, netfilter_events;
	struct legacy_family legacy[2];
	uint64_t legacy_digest;
	unsigned int unfollowed; /* kernel_unfollowed at the last reading */
	bool stale;		 /* the last reading is outdated */
	bool provisional;	 /* it is to be repeated at the next poll */
	uint64_t nat_until[2];	 /* UINT64_MAX while there are NAT rules */
	uint64_t rest_until, next_poll;
	unsigned int unfiltered; /* the families that only the other's rules keep in the kernel */
	uint32_t misnamed; /* the ports for which the log has said that a rule names their device */
	unsigned int warned; /* the families for which the log has said that forwarding is off */

	struct reach_watch reach;
	struct versions versions;
	uint32_t routing_changes; /* kernel_routing_changes, as last followed */
};

/* Reads the rules for the first time. Logs a failure, and returns it as a negative errno. */
int firewall_open(struct firewall *firewall);
void firewall_close(struct firewall *firewall);
/* Reads the rules now. Call it before a tunnel that is new, or whose hooks have run, forwards. */
void firewall_refresh(struct firewall *firewall);
/* Call on each turn of the loop. Returns when it next has work. */
uint64_t firewall_advance(struct firewall *firewall, uint64_t now);
/* Call last on each turn of the loop. Returns when it next has work. */
uint64_t firewall_versions_advance(struct firewall *firewall, uint64_t now);

/* Says that learned flows may now be treated otherwise. */
static inline void firewall_note_change(struct firewall *firewall, enum flow_change change)
{
	versions_change(&firewall->versions, change, clock_boot());
}

/* Why tunnel traffic of that family takes the path that it does. */
const char *firewall_reason(const struct firewall *firewall, unsigned int family);
/* Reads all the rules that a forwarded packet can meet. Clear the ruleset either way. */
int firewall_read(struct firewall *firewall, struct ruleset *ruleset);

/* survey.c */

void survey_refresh(struct firewall *firewall);
/* Says so if a chain has rules for the port's kernel interface, and none for the port. */
bool port_is_misnamed(const struct ruleset *ruleset, const struct config_port *port, char *text,
		      size_t room);

#define MISNAMED_ROOM (sizeof(struct chain_text) + 160)

/* events.c */

int firewall_subscribe(struct firewall *firewall);

/* flows.c */

/* `events` counts the rules and chains that have changed. */
void reach_outdate(struct firewall *firewall, size_t events);
void reach_refresh(struct firewall *firewall);
void reach_advance(struct firewall *firewall, uint64_t now);
/* Reads the rules, and names each rule and link that can keep established flows in the kernel. */
typedef void unsteady_visitor(void *context, const char *subject, enum unsteady cause);
void firewall_list_unsteady(struct firewall *firewall, unsteady_visitor *visit, void *context);

/* forwarding.c */

/* Whether some peer of the tunnel has AllowedIPs in that family. */
bool tunnel_has_family(const struct config_tunnel *tunnel, unsigned int family);
/* The sysctl to turn on, if the kernel has to forward that family and does not; or else NULL. */
const char *forwarding_missing(const struct firewall *firewall, unsigned int family);
/* One of ours on which IPv4 forwarding has been turned off, while it is on for the host; or NULL.
 */
const char *forwarding_exception(const struct interfaces *interfaces);
/* One of ours with a strict rp_filter, if the host forwards IPv4; or NULL. */
const char *forwarding_strict(const struct interfaces *interfaces);
/* The interface may be "all". */
bool forwarding_is_off(const char *interface, unsigned int family);
