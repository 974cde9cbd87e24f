/* SPDX-License-Identifier: BSD-3-Clause */
/* The tunnels' directory, and the [Interface] section. The thread that calls config_load. */
#include <sodium.h>
#include <stdlib.h>

#include "loader.h"
#include "moonlane/util/secret.h"

#define OVERHEAD_IPV4 60 /* IPv4, UDP and WireGuard */
#define KEY_REMEDY "use the output of 'moonlane genkey'"

static const struct key keys[INTERFACE_KEYS] = {
	[INTERFACE_PRIVATE_KEY] = { "PrivateKey", .kind = KEY_BASE64 },
	[INTERFACE_PRIVATE_KEY_FILE] = { "PrivateKeyFile", .kind = KEY_TEXT },
	[INTERFACE_LISTEN_PORT] = { "ListenPort", .kind = KEY_WORD },
	[INTERFACE_LISTEN_ADDRESS] = { "ListenAddress", .kind = KEY_WORD },
	[INTERFACE_ADDRESS] = { "Address", .kind = KEY_LIST },
	[INTERFACE_MTU] = { "MTU", .kind = KEY_WORD, .may_be_empty = true },
	[INTERFACE_TABLE] = { "Table", .kind = KEY_WORD, .may_be_empty = true },
	[INTERFACE_FILTER] = { "Filter", .kind = KEY_LIST },
	[INTERFACE_DSCP] = { "DSCP", .kind = KEY_WORD },
	[INTERFACE_DNS] = { "DNS", .kind = KEY_IGNORED,
			    .instead = "set the host's resolver with resolvectl(1) or in "
				       "resolv.conf" },
	[INTERFACE_FWMARK] = { "FwMark", .kind = KEY_WORD },
	[INTERFACE_PRE_UP] = { "PreUp", .kind = KEY_COMMAND },
	[INTERFACE_POST_UP] = { "PostUp", .kind = KEY_COMMAND },
	[INTERFACE_PRE_DOWN] = { "PreDown", .kind = KEY_COMMAND },
	[INTERFACE_POST_DOWN] = { "PostDown", .kind = KEY_COMMAND },
	[INTERFACE_SAVE_CONFIG] = { "SaveConfig", .kind = KEY_WORD },
};

static void listen_address_set(struct loader *loader, struct config_tunnel *tunnel,
			       const char *value)
{
	struct addr addr;

	if (addr_parse(value, &addr) && host_addr_valid(&addr))
		tunnel->listen_address = addr;
	else
		value_refuse(loader, value,
			     "one address of this gateway, with no length or port; or remove the "
			     "line to listen on all");
}

static void interface_set(struct loader *loader, unsigned int key, char *value)
{
	static const char *const booleans[] = { "false", "true", NULL };
	struct config_tunnel *tunnel = loader_tunnel(loader);
	bool keyed = false;

	switch (key) {
	case INTERFACE_PRIVATE_KEY:
		keyed = value_secret(loader, value, tunnel->private_key);
		break;
	case INTERFACE_PRIVATE_KEY_FILE:
		keyed = value_secret_file(loader, value, tunnel->private_key);
		break;
	case INTERFACE_LISTEN_PORT:
		if (!udp_port_parse(value, &tunnel->listen_port))
			value_refuse(loader, value, "a number from 0 to 65535");
		break;
	case INTERFACE_LISTEN_ADDRESS:
		listen_address_set(loader, tunnel, value);
		break;
	case INTERFACE_ADDRESS:
		value_addresses(loader, value, &tunnel->addresses);
		break;
	case INTERFACE_MTU:
		tunnel->mtu = 0;
		if (*value)
			value_number(loader, value, MTU_MIN, MTU_MAX - TUNNEL_OVERHEAD,
				     &tunnel->mtu);
		break;
	case INTERFACE_TABLE:
		routing_table_set(loader, tunnel, value);
		break;
	case INTERFACE_FWMARK:
		routing_mark_set(loader, tunnel, value);
		break;
	case INTERFACE_FILTER:
		value_rule(loader, value, &tunnel->rules);
		break;
	case INTERFACE_DSCP:
		value_dscp(loader, value, &tunnel->dscp);
		break;
	case INTERFACE_PRE_UP ... INTERFACE_POST_DOWN:
		value_hook(loader, (enum hook_kind)(key - INTERFACE_PRE_UP), value);
		break;
	case INTERFACE_SAVE_CONFIG:
		tunnel->save = value_choice(loader, value, booleans) == 1;
		break;
	}
	if (keyed && sodium_is_zero(tunnel->private_key, WG_KEY_LEN))
		report_error(loader, loader->at, "the private key is all zeros; " KEY_REMEDY);
}

static struct lines *interface_begin(struct loader *loader)
{
	struct config_tunnel *tunnel = loader_tunnel(loader);

	if (!tunnel->place.file)
		tunnel->place = loader->at;
	return &loader->tunnel_lines[loader->config->tunnel_count - 1];
}

static const struct section interface_section = { "Interface", keys, INTERFACE_KEYS,
						  interface_begin, interface_set };

static struct config_place tunnel_place(const struct loader *loader, size_t index,
					enum interface_key key)
{
	return place_of(loader->config->tunnels[index].place, loader->tunnel_lines[index].of[key]);
}

static void tunnel_check_key(struct loader *loader, size_t index)
{
	const unsigned int *line = loader->tunnel_lines[index].of;
	struct config_place at = tunnel_place(loader, index, INTERFACE_PRIVATE_KEY_FILE);
	const unsigned int *hooks = loader->config->tunnels[index].hooks.counts;

	if (!line[INTERFACE_PRIVATE_KEY] && !line[INTERFACE_PRIVATE_KEY_FILE] &&
	    !hooks[HOOK_PRE_UP] && !hooks[HOOK_POST_UP])
		report_error(loader, at,
			     "this tunnel has no PrivateKey or PrivateKeyFile in an [Interface] "
			     "section; " KEY_REMEDY);
	if (line[INTERFACE_PRIVATE_KEY] && line[INTERFACE_PRIVATE_KEY_FILE])
		report_error(loader, at, "line %u already gives a PrivateKey; keep one of the two",
			     line[INTERFACE_PRIVATE_KEY]);
}

static void tunnel_check_port(struct loader *loader, size_t index)
{
	const struct config_tunnel *tunnels = loader->config->tunnels;

	for (size_t i = 0; i < index && tunnels[index].listen_port; i++) {
		if (tunnels[i].listen_port != tunnels[index].listen_port)
			continue;
		report_error(loader, tunnel_place(loader, index, INTERFACE_LISTEN_PORT),
			     "ListenPort %u is also that of %s:%u; give each tunnel its own",
			     tunnels[i].listen_port, tunnels[i].place.file,
			     tunnel_place(loader, i, INTERFACE_LISTEN_PORT).line);
		return;
	}
}

static void tunnel_finish_mtu(struct loader *loader, size_t index)
{
	struct config_tunnel *tunnel = &loader->config->tunnels[index];
	struct config_place at = tunnel_place(loader, index, INTERFACE_MTU);
	unsigned int outer = tunnel->mtu ? uplink_mtu_least(loader->config)
					 : uplink_mtu_default(loader->config, tunnel);

	tunnel->mtu_given = tunnel->mtu;
	if (!tunnel->mtu)
		tunnel->mtu = outer - TUNNEL_OVERHEAD;
	if (tunnel->mtu < MTU_MIN)
		report_error(
			loader, at,
			"a wan port's MTU of %u leaves this tunnel less than %d; raise it to %d",
			outer, MTU_MIN, MTU_MIN + TUNNEL_OVERHEAD);
	if (tunnel->mtu + OVERHEAD_IPV4 > outer)
		report_warning(
			loader, at,
			"packets of MTU %u do not fit a wan port's MTU of %u once sealed; use "
			"%u, or raise the port's",
			tunnel->mtu, outer, outer - TUNNEL_OVERHEAD);
	if (tunnel->mtu < MTU_MIN_IPV6 && prefixes_have_ipv6(&tunnel->addresses))
		report_error(
			loader, at,
			"IPv6 needs an MTU of %d or more, and this tunnel has %u; raise it, or "
			"remove the IPv6 Address",
			MTU_MIN_IPV6, tunnel->mtu);
}

static void tunnel_finish(struct loader *loader, const char *name)
{
	struct config_tunnel *tunnel = loader_tunnel(loader);
	size_t index = loader->config->tunnel_count - 1;

	if (!tunnel->place.file)
		tunnel->place = (struct config_place){ loader->at.file, 1 };
	if (interface_name_valid(name))
		ports_check_name(loader, loader->config->port_count, name, tunnel->place);
	else
		report_error(loader, tunnel->place,
			     "this file's name cannot name an interface; before .conf, use %s",
			     INTERFACE_NAME_RULE);
	if (tunnel->hooks.port_readers)
		tunnel->hooks.listen_port = tunnel->listen_port;
	if (tunnel->hooks.counts[HOOK_PRE_UP] || tunnel->hooks.counts[HOOK_POST_UP])
		tunnel->hooks.fwmark = tunnel->fwmark;
	tunnel_check_key(loader, index);
	tunnel_check_port(loader, index);
	tunnel_finish_mtu(loader, index);
}

static void peer_files_read(struct loader *loader, const char *name)
{
	static const struct section *const sections[] = { &peer_section, NULL };
	char *directory = loader_text(loader, "%s/%s.d", loader->tunnels_dir, name);
	struct stems stems = { 0 };

	loader->at.line = 1;
	if (directory)
		stems_list(loader, directory, ".conf", &stems);
	for (size_t i = 0; i < stems.count && !loader->stopped; i++) {
		unsigned int errors = loader->errors;

		loader->stem = stems.items[i];
		if (syntax_read(loader, loader_text(loader, "%s/%s.conf", directory, loader->stem),
				sections) &&
		    !loader->peers_in_file && loader->errors == errors)
			report_warning(loader, place_of(loader->at, 1),
				       "this file holds no [Peer]; add one, or remove the file");
	}
	stems_free(&stems);
	free(directory);
}

static void tunnel_read(struct loader *loader, const char *name)
{
	static const struct section *const sections[] = { &interface_section, &peer_section, NULL };
	struct config_tunnel *tunnel = &loader->config->tunnels[loader->config->tunnel_count++];
	char *path = loader_text(loader, "%s/%s.conf", loader->tunnels_dir, name);
	struct distrust distrust = path_distrust(path ? path : "/");

	snprintf(tunnel->name, sizeof(tunnel->name), "%s", name);
	tunnel->table = true;
	loader->stem = name;
	if (syntax_read(loader, path, sections)) {
		tunnel_finish(loader, name);
		hooks_check(loader, &distrust);
	}
	peer_files_read(loader, name);
	if (!loader->stopped)
		conflicts_check_peers(loader);
	routing_check(loader, loader->tunnel_lines[loader->config->tunnel_count - 1].of);
	free(loader->peer_lines);
	loader->peer_lines = NULL;
}

static void orphans_check(struct loader *loader, const struct stems *tunnels)
{
	struct stems directories;

	stems_list(loader, loader->tunnels_dir, ".d", &directories);
	for (size_t i = 0; i < directories.count; i++) {
		size_t match = 0;

		while (match < tunnels->count &&
		       strcmp(tunnels->items[match], directories.items[i]) != 0)
			match++;
		if (match == tunnels->count)
			report_warning(
				loader, loader->at,
				"the peers in %s.d belong to no tunnel; add %s.conf beside it",
				directories.items[i], directories.items[i]);
	}
	stems_free(&directories);
}

void tunnels_read(struct loader *loader)
{
	struct config *config = loader->config;
	unsigned int line = loader->gateway_lines.of[GATEWAY_TUNNELS], errors = loader->errors;
	struct word_quote name = path_quote(loader->tunnels_dir);
	struct stems stems;
	bool exists;

	loader->at = (struct config_place){ config->path, MAX(line, 1) };
	if (loader->only) {
		config->tunnels = loader_alloc(loader, 1, sizeof(*config->tunnels));
		if (config->tunnels)
			tunnel_read(loader, loader->only);
		return;
	}
	exists = stems_list(loader, loader->tunnels_dir, ".conf", &stems);
	if (!exists && loader->running && loader->running->tunnel_count)
		report_error(loader, loader->at,
			     "the directory %s does not exist; put it back or, to remove all "
			     "tunnels, make an empty one",
			     name.text);
	else if (!exists)
		report_warning(
			loader, loader->at,
			"there are no tunnels, as the directory %s does not exist; create it, "
			"and put a file such as wg0.conf in it",
			name.text);
	else if (stems.count > TUNNELS_MAX)
		report_limit(loader, TUNNELS_MAX, "tunnels");
	else if (!stems.count && loader->errors == errors)
		report_warning(
			loader, loader->at,
			"there are no tunnels; put a file such as wg0.conf in the directory %s",
			name.text);
	if (loader->errors == errors)
		orphans_check(loader, &stems);
	config->tunnels = loader_alloc(loader, stems.count, sizeof(*config->tunnels));
	secret_lock(config->tunnels, stems.count * sizeof(*config->tunnels));
	for (size_t i = 0; i < stems.count && !loader->stopped; i++)
		tunnel_read(loader, stems.items[i]);
	stems_free(&stems);
}
