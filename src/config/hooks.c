/* SPDX-License-Identifier: BSD-3-Clause */
/* The hooks of a tunnel's file. The thread that calls config_load. */
#include <regex.h>
#include <sodium.h>

#include "loader.h"

#define ADDS_RULE "\\<ip(\\s+-\\S+)*\\s+ru(le?)?\\s+a"
#define EDITS_ROUTE "\\<ip(\\s+-\\S+)*\\s+r(o[a-z]*)?\\s+[acdfpr]"
/* An option, an address, or a destination that bash works out. */
#define MAY_BE_IPV6 "-6\\>|inet6|::|:[[:xdigit:]]+:|\\<r(o[a-z]*)?\\s+[a-z]+\\s+\"?[$`]"

static bool command_matches(const char *command, const char *expression)
{
	regex_t pattern;
	bool found;

	if (regcomp(&pattern, expression, REG_EXTENDED | REG_NOSUB) != 0)
		return false;
	found = regexec(&pattern, command, 0, NULL, 0) == 0;
	regfree(&pattern);
	return found;
}

/* A digest tells a reload of a change, and keeps the secrets of a command out of the daemon. */
void value_hook(struct loader *loader, enum hook_kind kind, const char *command)
{
	struct config_hooks *hooks = &loader_tunnel(loader)->hooks;
	uint8_t *digest = hooks->digests[kind];

	if (!*command)
		return;
	hooks->counts[kind]++;
	crypto_generichash(digest, sizeof(hooks->digests[kind]), (const uint8_t *)command,
			   strlen(command), digest, sizeof(hooks->digests[kind]));
	if (loader->hooks)
		fprintf(loader->hooks, "%d %u %s\n", kind, loader->at.line, command);
	if (kind == HOOK_POST_UP && command_matches(command, EDITS_ROUTE)) {
		hooks->route_editors++;
		hooks->ipv6_editors += command_matches(command, MAY_BE_IPV6);
	}
	hooks->port_readers += kind <= HOOK_POST_UP && strstr(command, "listen-port");
	if (kind > HOOK_POST_UP || !command_matches(command, ADDS_RULE) ||
	    loader->rule_warned == loader->at.file)
		return;
	loader->rule_warned = loader->at.file;
	report_warning(
		loader, loader->at,
		"traffic that only this hook's `ip rule` steers into the tunnel is guarded only "
		"while that rule exists; to guard it from boot on, put the rule into the host's "
		"network configuration");
}

void hooks_check(struct loader *loader, const struct distrust *of_file)
{
	const struct config_tunnel *tunnel = loader_tunnel(loader);
	const char *why = loader->distrust.text[0] ? loader->distrust.text : of_file->text;
	bool any = config_has_hooks(tunnel);

	if (*why && (any || tunnel->save))
		(loader->hooks ? report_error : report_warning)(
			loader, tunnel->place, "%s, as %s; let nobody but root change it",
			any ? "the hooks are refused, and the tunnel stays down"
			    : "SaveConfig is refused",
			why);
}
