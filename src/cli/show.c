/* SPDX-License-Identifier: BSD-3-Clause */
/* `moonlane show`: the state of the running daemon. Main thread. */
#include <string.h>

#include "cli.h"
#include "client.h"
#include "moonlane/drop.h"

static const char *text(const json_t *object, const char *key)
{
	const char *value = json_string_value(json_object_get(object, key));

	return value ? value : "none";
}

static json_int_t number(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

static void traffic_print(const char *indent, const json_t *object)
{
	printf("%sreceived %lld packets, %lld bytes; sent %lld packets, %lld bytes\n", indent,
	       number(object, "rx_packets"), number(object, "rx_bytes"),
	       number(object, "tx_packets"), number(object, "tx_bytes"));
}

static void port_print(const json_t *port)
{
	printf("\nport %s: %s, on %s, link %s, %lld missed\n", text(port, "name"),
	       text(port, "role"), text(port, "device"),
	       json_is_true(json_object_get(port, "link")) ? "up" : "down",
	       number(port, "rx_missed"));
	traffic_print("  ", port);
}

static void peer_print(const json_t *peer)
{
	const json_t *prefix;
	size_t i;

	printf("  peer %s: %s\n    endpoint %s, MTU %lld, ", text(peer, "name"),
	       text(peer, "public_key"), text(peer, "endpoint"), number(peer, "mtu"));
	if (json_is_integer(json_object_get(peer, "handshake_age")))
		printf("handshake %lld s ago\n", number(peer, "handshake_age"));
	else
		puts("no handshake yet");
	fputs("    allowed", stdout);
	json_array_foreach (json_object_get(peer, "allowed_ips"), i, prefix)
		printf("%s %s", i ? "," : "", json_string_value(prefix));
	puts(i ? "" : " nothing");
	traffic_print("    ", peer);
}

static void tunnel_print(const json_t *tunnel)
{
	const json_t *peer;
	size_t i;

	printf("\ntunnel %s: %s, UDP port %lld, MTU %lld\n", text(tunnel, "name"),
	       text(tunnel, "public_key"), number(tunnel, "listen_port"), number(tunnel, "mtu"));
	json_array_foreach (json_object_get(tunnel, "peers"), i, peer)
		peer_print(peer);
}

static void stage_print(const json_t *stage)
{
	printf("  %-10s CPU %-3lld %3.0f%% busy, %lld packets\n", text(stage, "name"),
	       number(stage, "cpu"), 100 * json_number_value(json_object_get(stage, "load")),
	       number(stage, "packets"));
}

static void drops_print(const json_t *drops)
{
	bool any = false;

	for (enum drop reason = DROP_NONE + 1; reason < DROP_COUNT; reason++) {
		if (!number(drops, drop_name(reason)))
			continue;
		printf("%s  %-20s %10lld  %s\n", any ? "" : "\ndrops\n", drop_name(reason),
		       number(drops, drop_name(reason)), drop_help(reason));
		any = true;
	}
	if (!any)
		puts("\nno drops");
}

static void report_print(const json_t *report)
{
	const json_t *buffers = json_object_get(report, "buffers"), *each;
	size_t i;

	printf("moonlane %s: mode %s, engine %s, %lld of %lld buffers free\n",
	       text(report, "version"), text(report, "mode"), text(report, "engine"),
	       number(buffers, "free"), number(buffers, "total"));
	json_array_foreach (json_object_get(report, "stages"), i, each)
		stage_print(each);
	json_array_foreach (json_object_get(report, "ports"), i, each)
		port_print(each);
	json_array_foreach (json_object_get(report, "tunnels"), i, each)
		tunnel_print(each);
	drops_print(json_object_get(report, "drops"));
}

int command_show(struct cli_call *call)
{
	bool json = false;
	const char *path;
	const struct cli_option options[] = {
		{ .name = "json", .help = "Print one JSON object", .flag = &json },
		{ 0 },
	};
	json_t *report;

	cli_parse(call, &(struct cli_syntax){ .config = &path, .options = options });
	report = client_ask(path, "show");
	if (!report)
		return EXIT_FAILURE;
	if (json) {
		json_dumpf(report, stdout, JSON_REAL_PRECISION(3));
		putchar('\n');
	} else {
		report_print(report);
	}
	json_decref(report);
	return EXIT_SUCCESS;
}
