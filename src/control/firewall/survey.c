/* SPDX-License-Identifier: BSD-3-Clause */
/* Finds out what the host has rules for, and so what the kernel must see. Control thread. */
#include <errno.h>
#include <stdarg.h>

#include "control/kernel/netlink/ingress.h"
#include "firewall.h"
#include "moonlane/util/log.h"
#include "policy.h"

#define NAT_LINGER (2 * SECOND)

#define HOOKS_OF_FORWARDING (HOOK_DEVICE | HOOK_PREROUTING | HOOK_FORWARD | HOOK_POSTROUTING)
#define HOOKS_OF_OUTER (~HOOK_FORWARD)

static const unsigned int families[] = { AF_INET, AF_INET6 };

/* What one reading of all rules has found. */
struct survey {
	struct host_rules rules;
	unsigned int nat_chains, nat_rules; /* the families that have any */
	bool filters;			    /* some chain at the forward hook has rules for us */
	char reasons[2][sizeof(((struct firewall *)NULL)->reasons[0])];
};

__attribute__((format(printf, 3, 4))) static void
survey_govern(struct survey *survey, unsigned int mask, const char *format, ...)
{
	for (size_t i = 0; i < ARRAY_SIZE(families); i++) {
		va_list arguments;

		if (!(mask & ~survey->rules.forward & family_bit(families[i])))
			continue;
		va_start(arguments, format);
		vsnprintf(survey->reasons[i], sizeof(survey->reasons[i]), format, arguments);
		va_end(arguments);
	}
	survey->rules.forward |= mask;
}

static void chains_survey(struct survey *survey, const struct ruleset *ruleset,
			  const struct interfaces *interfaces)
{
	for (size_t i = 0; i < ruleset->count; i++) {
		const struct chain *chain = &ruleset->chains[i];
		unsigned int mask = chain_families(chain);

		survey->nat_chains |= chain->nat ? mask : 0;
		if (!chain->hook || !chain_touches(chain, interfaces))
			continue;
		survey->nat_rules |= chain->nat ? mask : 0;
		if (chain->hook & HOOKS_OF_FORWARDING)
			survey_govern(survey, mask, "the chain %s has %s", chain_text(chain).text,
				      chain->drops ? "the policy drop" : "rules");
		survey->filters |= chain->hook == HOOK_FORWARD;
		if (chain->hook & HOOKS_OF_OUTER)
			survey->rules.outer |= mask;
		if (chain->hook == HOOK_PREROUTING && chain->nat)
			survey->rules.dnat |= mask;
	}
}

/* Whoever filters one family, and leaves the other's forwarding off, counts on that. */
static void families_survey(struct firewall *firewall, struct survey *survey)
{
	unsigned int governed = survey->rules.forward;

	for (size_t i = 0; i < ARRAY_SIZE(families) && survey->filters; i++)
		if (forwarding_is_off("all", families[i]))
			survey_govern(survey, family_bit(families[i]),
				      "the host has forward rules for IPv%d only", i ? 4 : 6);
	firewall->unfiltered = survey->rules.forward & ~governed;
}

bool port_is_misnamed(const struct ruleset *ruleset, const struct config_port *port, char *text,
		      size_t room)
{
	char device[IFNAMSIZ];

	ingress_interface(port, device);
	for (size_t i = 0; i < ruleset->count && device[0]; i++) {
		const struct chain *chain = &ruleset->chains[i];

		if (!chain_names(chain, device) || chain_names(chain, port->name))
			continue;
		snprintf(text, room,
			 "a rule in the chain %s names the device %s, and so misses its traffic; "
			 "if it is meant for that, name the port %s",
			 chain_text(chain).text, device, port->name);
		return true;
	}
	return false;
}

static void names_check(struct firewall *firewall, const struct ruleset *ruleset)
{
	uint32_t misnamed = 0;
	char text[MISNAMED_ROOM];

	CONFIG_PORTS_FOREACH (port, firewall->config) {
		if (!port_is_misnamed(ruleset, port, text, sizeof(text)))
			continue;
		misnamed |= UINT32_C(1) << port->id;
		if (!(firewall->misnamed & UINT32_C(1) << port->id))
			log_limited(LOG_WARNING, "%s", text);
	}
	firewall->misnamed = misnamed;
}

/*
 * An empty NAT chain still translates the connections that it has seen. Scripts flush a chain and
 * then fill it, and a packet that went untranslated meanwhile could reset its connection.
 */
static void nat_linger(struct firewall *firewall, struct survey *survey, uint64_t now)
{
	for (size_t i = 0; i < ARRAY_SIZE(families); i++) {
		unsigned int mask = survey->nat_chains & family_bit(families[i]);
		uint64_t *until = &firewall->nat_until[i];

		*until = survey->nat_rules & mask ? UINT64_MAX : MIN(*until, now + NAT_LINGER);
		if (*until == UINT64_MAX || now >= *until)
			continue;
		survey_govern(survey, mask, "the last NAT rule has only just gone");
		survey->rules.outer |= mask;
		firewall->provisional = true;
	}
}

static int routing_survey(struct survey *survey, struct netlink *netlink,
			  const struct interfaces *interfaces)
{
	const char *shaped = NULL;
	struct policy policy;
	int error = policy_read(netlink, interfaces, &policy);

	survey->rules.policy = error ? FAMILIES_BOTH : policy.foreign;
	for (size_t i = 0; i < ARRAY_SIZE(families); i++) {
		unsigned int mask = policy.forwarding & family_bit(families[i]);

		if (policy.priorities[i] == UINT32_MAX)
			survey_govern(survey, mask, "`ip -%d rule` lacks one of its initial rules",
				      i ? 6 : 4);
		else
			survey_govern(survey, mask, "`ip -%d rule` has a rule with priority %u",
				      i ? 6 : 4, policy.priorities[i]);
	}
	if (!error)
		error = qdiscs_read(netlink, interfaces, &shaped);
	if (shaped)
		survey_govern(survey, FAMILIES_BOTH, "%s has a qdisc", shaped);
	return error;
}

/* Rules see a bridge's name in place of its port's, so they cannot be told apart from others. */
static int links_survey(struct survey *survey, struct netlink *netlink,
			const struct interfaces *interfaces)
{
	const char *enslaved, *closed = forwarding_exception(interfaces);
	const char *strict = forwarding_strict(interfaces);
	int error = masters_read(netlink, interfaces, &enslaved);

	if (closed)
		survey_govern(survey, family_bit(AF_INET), "%s alone has forwarding off", closed);
	if (strict)
		survey_govern(survey, family_bit(AF_INET), "%s has a strict rp_filter", strict);
	if (enslaved) {
		survey_govern(survey, FAMILIES_BOTH, "%s is in a bridge, bond or VRF", enslaved);
		survey->rules.outer = survey->rules.policy = FAMILIES_BOTH;
	}
	return error;
}

static struct interfaces firewall_interfaces(const struct firewall *firewall)
{
	struct interfaces interfaces = { 0 };

	for (unsigned int i = 0; i < PORTS_MAX + TUNNELS_MAX; i++) {
		const char *name =
			kernel_link(firewall->kernel, i, &interfaces.indices[interfaces.count]);

		if (!name)
			continue;
		interfaces.names[interfaces.count++] = name;
		interfaces.port_count += i < PORTS_MAX;
	}
	return interfaces;
}

/* Both kinds of reading are refused or flagged if the rules change meanwhile. */
static int ruleset_read(struct firewall *firewall, bool whole, struct ruleset *ruleset,
			uint64_t *digest)
{
	struct interfaces interfaces = firewall_interfaces(firewall);
	int error = -EINTR;

	for (int try = 0; (error == -EINTR || error == -EAGAIN) && try < DUMP_TRIES; try++) {
		ruleset_clear(ruleset);
		error = firewall->netfilter.socket
				? nftables_read(&firewall->netfilter, &interfaces, whole, ruleset)
				: 0;
		if (!error)
			error = legacy_read(firewall->legacy, ruleset, digest);
	}
	return !error && ruleset->failed ? -ENOMEM : error;
}

int firewall_read(struct firewall *firewall, struct ruleset *ruleset)
{
	return ruleset_read(firewall, true, ruleset, &(uint64_t){ 0 });
}

const char *firewall_reason(const struct firewall *firewall, unsigned int family)
{
	if (firewall->reasons[family == AF_INET6][0])
		return firewall->reasons[family == AF_INET6];
	return firewall->config->firewall_bypass ? "Firewall is bypass"
						 : "the host has no rules for it";
}

static void survey_publish(struct firewall *firewall, const struct survey *survey)
{
	struct host_rules *rules = &firewall->state->rules;
	bool changed;

	for (size_t i = 0; i < ARRAY_SIZE(families); i++) {
		if (!((rules->forward ^ survey->rules.forward) & family_bit(families[i])))
			continue;
		if (survey->reasons[i][0])
			log_limited(LOG_INFO, "the kernel forwards the tunnels' IPv%d, since %s",
				    i ? 6 : 4, survey->reasons[i]);
		else
			log_limited(LOG_INFO, "the fast path forwards the tunnels' IPv%d again",
				    i ? 6 : 4);
	}
	memcpy(firewall->reasons, survey->reasons, sizeof(firewall->reasons));
	changed = memcmp(rules, &survey->rules, sizeof(*rules)) != 0;
	WRITE_ONCE(rules->policy, survey->rules.policy);
	WRITE_ONCE(rules->dnat, survey->rules.dnat);
	WRITE_ONCE(rules->outer, survey->rules.outer);
	WRITE_ONCE(rules->forward, survey->rules.forward);
	firewall->version++;
	if (changed)
		firewall_note_change(firewall, CHANGE_VERDICTS);
}

void survey_refresh(struct firewall *firewall)
{
	uint64_t start = clock_read(CLOCK_THREAD_CPUTIME_ID);
	struct interfaces interfaces = firewall_interfaces(firewall);
	struct ruleset ruleset = { 0 };
	struct survey survey = { 0 };
	uint64_t digest = firewall->legacy_digest;
	int error = ruleset_read(firewall, false, &ruleset, &firewall->legacy_digest), other;

	if (digest != firewall->legacy_digest) {
		firewall_note_change(firewall, CHANGE_VERDICTS);
		reach_outdate(firewall, 0);
	}
	chains_survey(&survey, &ruleset, &interfaces);
	families_survey(firewall, &survey);
	names_check(firewall, &ruleset);
	ruleset_clear(&ruleset);
	other = routing_survey(&survey, &firewall->routing, &interfaces);
	if (!other)
		other = links_survey(&survey, &firewall->routing, &interfaces);
	firewall->unfollowed = kernel_unfollowed(firewall->kernel);
	survey.rules.policy |= firewall->unfollowed;
	survey_govern(&survey, firewall->unfollowed,
		      "a route selects by source or TOS, or is in the table `default` or in that "
		      "of a /0");
	firewall->provisional = error || other;
	if (firewall->provisional) {
		survey_govern(&survey, FAMILIES_BOTH, "the host's rules cannot be read: %s",
			      strerror(error ? -error : -other));
		survey.rules.outer = FAMILIES_BOTH;
	}
	nat_linger(firewall, &survey, clock_boot());
	if (firewall->config->firewall_bypass)
		survey = (struct survey){ .rules = { .policy = survey.rules.policy,
						     .dnat = survey.rules.dnat } };
	survey_publish(firewall, &survey);
	firewall->stale = false;
	firewall->rest_until =
		clock_boot() + (clock_read(CLOCK_THREAD_CPUTIME_ID) - start) * REST_FACTOR;
}
