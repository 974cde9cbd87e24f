/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Fuzzes what the daemon makes of a line on its command socket. An input is that line. The commands
 * that take no argument only say that they were reached.
 */
#include <jansson.h>

#include "control/api/commands.h"
#include "control/kernel/internal.h"
#include "control/peer/standby.h"
#include "fuzz.h"
#include "moonlane/host/host.h"
#include "moonlane/util/key.h"
#include "moonlane/util/server.h"
#include "moonlane/util/word.h"

static struct config_peer peer_config = { .name = (char[]){ "branch" }, .public_key = { 1 } };
static struct config_tunnel tunnel_config = { .name = "wg0", .mtu = 1420 };
static struct config_port no_port;
static struct config config = { .ports = &no_port };
static struct state state;
static struct kernel kernel;
static struct firewall firewall = { .state = &state, .config = &config };
static struct registry registry = {
	.state = &state, .config = &config, .kernel = &kernel, .firewall = &firewall
};
static struct health health;
static struct report report = { .registry = &registry, .health = &health };
static struct commands daemon_commands = { .registry = &registry, .report = &report };
static struct control_tunnel tunnel = { .config = &tunnel_config, .listening = true };
static struct control_peer peer = { .tunnel = &tunnel,
				    .registry = &registry,
				    .config = &peer_config };
static struct control_peer *peers[] = { &peer, NULL };

static const struct server_protocol *served;
static const char *reached;

WRAP(server_open_path);
int wrap_server_open_path(struct loop *loop UNUSED, const char *path UNUSED,
			  const struct server_protocol *protocol, void *context UNUSED,
			  struct server **out UNUSED)
{
	served = protocol;
	return 0;
}

static char *deferred;

WRAP(server_defer);
uint64_t wrap_server_defer(struct server *server UNUSED)
{
	return 1;
}

WRAP(server_answer);
void wrap_server_answer(struct server *server UNUSED, uint64_t ticket UNUSED, char *answer)
{
	deferred = answer;
}

static char *reach(const char *command)
{
	reached = command;
	return strdup("{}");
}

WRAP(report_text);
char *wrap_report_text(const struct report *source UNUSED, bool in_full)
{
	return reach(in_full ? "show" : "top");
}

WRAP(reload_files);
char *wrap_reload_files(struct reload *reload UNUSED, bool dry_run, bool release)
{
	if (release)
		return reach(dry_run ? "reload dry-run release" : "reload release");
	return reach(dry_run ? "reload dry-run" : "reload");
}

WRAP(standby_call);
int wrap_standby_call(struct registry *peers_of UNUSED)
{
	reached = "call";
	return 0;
}

/* The host has no rules. */
WRAP(firewall_read);
int wrap_firewall_read(struct firewall *rules UNUSED, struct ruleset *ruleset UNUSED)
{
	return 0;
}

WRAP(firewall_list_unsteady);
void wrap_firewall_list_unsteady(struct firewall *rules UNUSED, unsteady_visitor *visit,
				 void *context)
{
	visit(context, "a rule", UNSTEADY_CONNECTION);
}

/* The cursor chooses the page's length. */
WRAP(host_flows_list);
size_t wrap_host_flows_list(struct host *host UNUSED, size_t *cursor, struct flow_listing *out)
{
	size_t count = *cursor % (FLOWS_LISTED_AT_ONCE + 1);

	memset(out, 0xff, count * sizeof(*out));
	*cursor = count ? *cursor + count : SIZE_MAX;
	return count;
}

static bool line_is_command(const char *line)
{
	static const char *const commands[] = {
		"show",
		"top",
		"reload",
		"reload dry-run",
		"call",
		"health",
		"doctor",
		"doctor branch",
		"doctor wg0/branch",
		"reload release",
		"reload dry-run release",
	};
	unsigned int cursor;

	if (strncmp(line, "flows ", strlen("flows ")) == 0)
		return word_number(line + strlen("flows "), 0, UINT32_MAX, &cursor);
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		if (strcmp(line, commands[i]) == 0)
			return true;
	return strncmp(line, "doctor ", strlen("doctor ")) == 0 &&
	       strcmp(line + strlen("doctor "), key_text(peer_config.public_key).text) == 0;
}

int LLVMFuzzerInitialize(int *argc UNUSED, char ***argv UNUSED)
{
	tunnel.peers = peers;
	registry.tunnels[0] = &tunnel;
	REQUIRE(commands_open(&daemon_commands, NULL, "") == 0);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	size_t len = strnlen((const char *)data, size);
	char *line = (char *)input_copy((struct input){ data, len }, len + 1), *text;
	json_t *answer;

	reached = NULL;
	deferred = served->answer(&daemon_commands, len < served->request_max ? line : NULL);
	commands_advance(&daemon_commands);
	text = deferred;
	REQUIRE(text && (answer = json_loads(text, 0, NULL)) && json_is_object(answer));
	REQUIRE(json_is_string(json_object_get(answer, "error")) != line_is_command(line));
	REQUIRE(!reached || strcmp(reached, line) == 0);
	json_decref(answer);
	free(text);
	free(line);
	return 0;
}
