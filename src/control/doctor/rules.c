/* SPDX-License-Identifier: BSD-3-Clause */
/* What the host's rules mean for the tunnels, for `moonlane doctor`. Control thread. */
#include "rules.h"

#define OFFER_TIME (200 * MILLISECOND) /* in which a handshake has passed the rules, if it will */

static const unsigned int families[] = { AF_INET, AF_INET6 };

static bool chain_exists(const struct ruleset *ruleset, const struct chain *beside,
			 const char *name)
{
	for (const struct chain *chain = ruleset->chains; chain < ruleset->chains + ruleset->count;
	     chain++)
		if (chain->family == beside->family && chain->legacy == beside->legacy &&
		    strcmp(chain->table, beside->table) == 0 && strcmp(chain->name, name) == 0)
			return true;
	return false;
}

/* The command for the tool that owns the chain. */
static void remedy_write(char *out, size_t size, const struct ruleset *ruleset,
			 const struct chain *chain, const char *tunnel)
{
	const char *program = chain->family == NFPROTO_IPV6 ? "ip6tables" : "iptables";
	const char *variant = chain->legacy ? "-legacy" : "";
	const char *into = chain_exists(ruleset, chain, "DOCKER-USER") ? "DOCKER-USER" : "FORWARD";

	if (chain_exists(ruleset, chain, "ufw-before-forward") ||
	    chain_exists(ruleset, chain, "ufw6-before-forward"))
		snprintf(out, size, "ufw route allow in on %s && ufw route allow out on %s", tunnel,
			 tunnel);
	else if (strcmp(chain->table, "firewalld") == 0)
		snprintf(out, size,
			 "firewall-cmd --permanent --zone=trusted --add-interface=%s && "
			 "firewall-cmd --reload",
			 tunnel);
	else if (chain->legacy ||
		 (chain->family != NFPROTO_INET && strcmp(chain->table, "filter") == 0 &&
		  strcmp(chain->name, "FORWARD") == 0))
		snprintf(out, size, "%s%s -I %s -i %s -j ACCEPT && %s%s -I %s -o %s -j ACCEPT",
			 program, variant, into, tunnel, program, variant, into, tunnel);
	else
		snprintf(out, size,
			 "nft 'insert rule %s iifname \"%s\" accept; insert rule %s oifname \"%s\" "
			 "accept'",
			 chain_text(chain).text, tunnel, chain_text(chain).text, tunnel);
}

static bool chain_drops_tunnel(const struct ruleset *ruleset, const struct chain *chain,
			       const struct config *config, const struct config_tunnel *tunnel)
{
	bool used = false;

	for (size_t i = 0; i < ARRAY_SIZE(families); i++)
		used |= chain_families(chain) & family_bit(families[i]) &&
			tunnel_has_family(tunnel, families[i]);
	if (chain->hook != HOOK_FORWARD || !used)
		return false;
	for (size_t i = 0; i < config->port_count + config->tunnel_count; i++) {
		const char *other = i < config->port_count
					    ? config->ports[i].name
					    : config->tunnels[i - config->port_count].name;

		if (!chain_drops_all(ruleset, chain, tunnel->name, other) ||
		    !chain_drops_all(ruleset, chain, other, tunnel->name))
			return false;
	}
	return true;
}

static void blocked_report(struct findings *findings, const struct registry *registry,
			   const struct ruleset *ruleset)
{
	char remedy[3 * sizeof(struct chain_text)];

	for (size_t id = 0; id < TUNNELS_MAX; id++) {
		findings->tunnel = registry->tunnels[id];
		for (size_t i = 0; findings->tunnel && i < ruleset->count; i++) {
			const struct config_tunnel *tunnel = findings->tunnel->config;
			const struct chain *chain = &ruleset->chains[i];

			if (!chain_drops_tunnel(ruleset, chain, registry->config, tunnel))
				continue;
			remedy_write(remedy, sizeof(remedy), ruleset, chain, tunnel->name);
			finding_add(findings, SEVERITY_FAULT,
				    "the host's rules drop all TCP and UDP that is forwarded into "
				    "or out of it, in the chain %s\nTo let it pass, run `%s`.",
				    chain_text(chain).text, remedy);
		}
	}
	findings->tunnel = NULL;
}

static void paths_report(struct findings *findings, const struct registry *registry)
{
	const struct firewall *firewall = registry->firewall;

	if (!registry->state->rules.forward) {
		finding_add(findings, SEVERITY_NOTE, "tunnel traffic takes the fast path, since %s",
			    firewall_reason(firewall, AF_INET));
		return;
	}
	for (size_t i = 0; i < ARRAY_SIZE(families); i++) {
		const char *setting = forwarding_missing(firewall, families[i]);
		bool governed = firewall->reasons[i][0];

		finding_add(findings, SEVERITY_NOTE, "IPv%d tunnel traffic takes %s, since %s%s",
			    i ? 6 : 4, governed ? "the kernel's path" : "the fast path",
			    firewall_reason(firewall, families[i]),
			    governed && registry->config->flows
				    ? "; once a flow is learned, it takes the fast path"
				    : "");
		if (setting)
			finding_add(
				findings, SEVERITY_FAULT,
				"the kernel has to forward IPv%d tunnel traffic, but forwarding "
				"is off\nRun `sysctl -w %s=1`, and put that in /etc/sysctl.d/. "
				"Or set Firewall = bypass.",
				i ? 6 : 4, setting);
	}
}

static void names_report(struct findings *findings, const struct config *config,
			 const struct ruleset *ruleset)
{
	char text[MISNAMED_ROOM];

	CONFIG_PORTS_FOREACH (port, config)
		if (port_is_misnamed(ruleset, port, text, sizeof(text)))
			finding_add(findings, SEVERITY_WARNING, "%s", text);
}

void rules_examine(struct findings *findings, const struct registry *registry)
{
	struct ruleset ruleset = { 0 };

	paths_report(findings, registry);
	if (firewall_read(registry->firewall, &ruleset) == 0) {
		names_report(findings, registry->config, &ruleset);
		if (registry->state->rules.forward)
			blocked_report(findings, registry, &ruleset);
	}
	ruleset_clear(&ruleset);
}

struct hint {
	char text[160];
};

/* wg-quick adds firewall rules that give the incoming packets of a /0 its mark. */
static struct hint mark_hint(const struct control_tunnel *tunnel)
{
	uint32_t mark = kernel_fwmark(tunnel->registry->kernel, tunnel->id);
	struct hint hint = { "" };

	if (mark)
		snprintf(hint.text, sizeof(hint.text),
			 " If a rule checks the reverse path, give those packets the mark %u "
			 "before it.",
			 mark);
	return hint;
}

bool rules_refuse_peer(struct findings *findings, struct control_peer *peer)
{
	const struct evidence *evidence = &peer->evidence;

	if (evidence_fresh(evidence->call_refused, findings->now))
		return finding_add(findings, SEVERITY_FAULT,
				   "the host's output rules refuse our packets to %s\n"
				   "Accept UDP from port %u to there.",
				   endpoint_text(&peer->endpoint.remote).text,
				   peer->tunnel->listen_port);
	return evidence_fresh(evidence->refused, findings->now) &&
	       finding_add(findings, SEVERITY_FAULT,
			   "the host's input rules drop its packets from %s\n"
			   "Unless that is meant, accept UDP to port %u from there.%s",
			   endpoint_text(&evidence->refused_source).text, peer->tunnel->listen_port,
			   mark_hint(peer->tunnel).text);
}

void rules_check_caller(struct findings *findings, const struct control_tunnel *tunnel)
{
	if (!evidence_fresh(tunnel->offered, findings->now))
		return;
	if (findings->now < tunnel->offered + OFFER_TIME)
		findings->unsettled = true;
	else
		finding_add(findings, SEVERITY_WARNING,
			    "the host's input rules have dropped a handshake from %s\n"
			    "Unless that is meant, accept UDP to port %u, as with `ufw allow "
			    "%u/udp`.%s",
			    endpoint_text(&tunnel->offered_caller).text, tunnel->listen_port,
			    tunnel->listen_port, mark_hint(tunnel).text);
}
