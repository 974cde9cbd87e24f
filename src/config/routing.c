/* SPDX-License-Identifier: BSD-3-Clause */
/* A tunnel's Table and FwMark. The thread that calls config_load. */
#include <ctype.h>
#include <glob.h>
#include <linux/rtnetlink.h>
#include <stdlib.h>

#include "loader.h"

/* Takes the whole text. Base 0 is that of ip(8), for which a leading 0 means octal. */
static bool u32_parse(const char *text, int base, uint32_t *number)
{
	char *end;
	unsigned long long value = strtoull(text, &end, base);

	if (!isdigit((unsigned char)*text) || *end || value > UINT32_MAX)
		return false;
	*number = (uint32_t)value;
	return true;
}

static bool decimal_or_hex_parse(const char *text, uint32_t *number)
{
	return u32_parse(text, strncasecmp(text, "0x", 2) == 0 ? 16 : 10, number);
}

/* Each line has a number and a name, or starts with #. */
static bool names_search(const char *path, const char *name, uint32_t *table)
{
	FILE *file = fopen(path, "re");
	bool found = false;
	char line[512];

	if (!file)
		return false;
	while (!found && fgets(line, sizeof(line), file)) {
		char *rest;
		const char *number = strtok_r(line, SPACE, &rest);
		const char *word = number ? strtok_r(NULL, SPACE, &rest) : NULL;

		found = word && strcmp(word, name) == 0 && decimal_or_hex_parse(number, table);
	}
	fclose(file);
	return found;
}

static bool table_named(const char *name, uint32_t *table)
{
	static const char *const patterns[] = {
		"/etc/iproute2/rt_tables",	 "/etc/iproute2/rt_tables.d/*.conf",
		"/usr/share/iproute2/rt_tables", "/usr/share/iproute2/rt_tables.d/*.conf",
		"/usr/lib/iproute2/rt_tables",	 "/usr/lib/iproute2/rt_tables.d/*.conf",
	};
	static const struct {
		const char *name;
		uint32_t table;
	} built_in[] = { { "default", RT_TABLE_DEFAULT },
			 { "main", RT_TABLE_MAIN },
			 { "local", RT_TABLE_LOCAL } };
	bool found = false;

	for (size_t i = 0; i < ARRAY_SIZE(patterns) && !found; i++) {
		glob_t paths = { 0 };

		if (glob(patterns[i], 0, NULL, &paths) == 0)
			for (size_t k = 0; k < paths.gl_pathc && !found; k++)
				found = names_search(paths.gl_pathv[k], name, table);
		globfree(&paths);
	}
	for (size_t i = 0; i < ARRAY_SIZE(built_in) && !found; i++) {
		found = strcasecmp(name, built_in[i].name) == 0;
		if (found)
			*table = built_in[i].table;
	}
	return found;
}

void routing_table_set(struct loader *loader, struct config_tunnel *tunnel, const char *value)
{
	uint32_t table;

	tunnel->table = strcasecmp(value, "off") != 0;
	tunnel->table_id = 0;
	if (!tunnel->table || !*value || strcasecmp(value, "auto") == 0)
		return;
	if (!u32_parse(value, 0, &table) && !table_named(value, &table))
		value_refuse(loader, value,
			     "a table's number, its name in /etc/iproute2/rt_tables, auto or off");
	else if (table == RT_TABLE_LOCAL)
		value_refuse(loader, value,
			     "another table, as the local one is for the host's own addresses");
	else if (table == TABLE_COPIES)
		value_refuse(loader, value, "another table, as moonlane uses that one itself");
	else
		tunnel->table_id = table ? table : RT_TABLE_MAIN;
}

void routing_mark_set(struct loader *loader, struct config_tunnel *tunnel, const char *value)
{
	if (strcasecmp(value, "off") == 0)
		tunnel->fwmark = 0;
	else if (!decimal_or_hex_parse(value, &tunnel->fwmark))
		value_refuse(loader, value, "off, or a 32-bit number such as 51820 or 0xca6c");
	else if (tunnel->fwmark == TABLE_COPIES)
		value_refuse(loader, value, "another number, as moonlane uses that table itself");
	tunnel->file_fwmark = tunnel->fwmark;
}

uint32_t config_route_table(const struct config_tunnel *tunnel)
{
	if (!tunnel->table)
		return 0;
	return tunnel->table_id ? tunnel->table_id : RT_TABLE_MAIN;
}

static bool peer_has_prefix_up_to(const struct config_peer *peer, unsigned int len)
{
	for (size_t i = 0; i < peer->allowed_ips.count; i++)
		if (peer->allowed_ips.items[i].len <= len)
			return true;
	return false;
}

static bool tunnel_has_default(const struct config_tunnel *tunnel)
{
	for (size_t i = 0; i < tunnel->peer_count; i++)
		if (peer_has_prefix_up_to(&tunnel->peers[i], 0))
			return true;
	return false;
}

bool config_has_full_tunnel_rules(const struct config_tunnel *tunnel)
{
	if (tunnel->table_id != RT_TABLE_MAIN)
		return tunnel->table && !tunnel->table_id;
	for (size_t i = 0; i < tunnel->peer_count; i++)
		if (tunnel->peers[i].endpoint_name && peer_has_prefix_up_to(&tunnel->peers[i], 1))
			return true;
	return false;
}

uint32_t config_full_tunnel_table(const struct config_tunnel *tunnel)
{
	bool reserved =
		tunnel->file_fwmark == RT_TABLE_MAIN || tunnel->file_fwmark == RT_TABLE_LOCAL;

	return tunnel->table_id || reserved ? 0 : tunnel->file_fwmark;
}

void routing_check(struct loader *loader, const unsigned int *line)
{
	const struct config_tunnel *tunnel = loader_tunnel(loader);

	if (tunnel->table_id && tunnel->table_id != RT_TABLE_MAIN)
		report_warning(
			loader, place_of(tunnel->place, line[INTERFACE_TABLE]),
			"traffic that only an ip rule steers into table %u is guarded only "
			"while that rule exists; add the rule at boot, and leave it in place",
			tunnel->table_id);
	if (!tunnel->table || tunnel->table_id || !tunnel->file_fwmark)
		return;
	if (tunnel_has_default(tunnel) && !config_full_tunnel_table(tunnel))
		report_error(loader, place_of(tunnel->place, line[INTERFACE_FWMARK]),
			     "FwMark also numbers the table for a /0, and table %u is the "
			     "kernel's own; use another, such as 51820",
			     tunnel->file_fwmark);
}
