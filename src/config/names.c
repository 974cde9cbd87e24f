/* SPDX-License-Identifier: BSD-3-Clause */
/* What may name a host, a UDP port, an interface or a peer. The thread that calls config_load. */
#include <arpa/inet.h>
#include <ctype.h>
#include <jansson.h>
#include <netdb.h>

#include "loader.h"
#include "moonlane/util/key.h"

#define DIGITS "0123456789"
#define ALPHANUMERIC DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
#define DNS_LABEL_MAX 63

/* wg(8) takes the names in services(5) too. */
bool udp_port_parse(const char *text, unsigned int *port)
{
	struct servent entry, *found = NULL;
	char buffer[1024];

	if (word_number(text, 0, UINT16_MAX, port))
		return true;
	if (getservbyname_r(text, "udp", &entry, buffer, sizeof(buffer), &found) != 0 || !found)
		return false;
	*port = ntohs((uint16_t)found->s_port);
	return true;
}

/* The port follows the last colon, so an IPv6 address may go without brackets, as in wg(8). */
bool host_port_parse(const char *text, struct host_port *out)
{
	const char *colon = strrchr(text, ':'), *end = colon;

	if (!colon)
		return false;
	if (*text == '[') {
		text++;
		if (*--end != ']')
			return false;
	}
	if (end == text || (size_t)(end - text) >= sizeof(out->host))
		return false;
	snprintf(out->host, sizeof(out->host), "%.*s", (int)(end - text), text);
	return udp_port_parse(colon + 1, &out->port);
}

bool host_addr_valid(const struct addr *addr)
{
	bool multicast =
		addr->family == AF_INET ? addr->bytes[0] >> 4 == 0xe : addr->bytes[0] == 0xff;

	return !multicast && !addr_equal(addr, &(struct addr){ .family = addr->family });
}

bool dns_name_valid(const char *name)
{
	bool numeric = true;

	while (*name) {
		size_t label = strspn(name, ALPHANUMERIC "-_");

		if (!label || label > DNS_LABEL_MAX || (name[label] && name[label] != '.'))
			return false;
		numeric = strspn(name, DIGITS) == label;
		name += label + (name[label] == '.');
	}
	return !numeric; /* what ends in a number is a mistyped address */
}

/* wg-quick's rule, less the names that the kernel keeps for itself. */
bool interface_name_valid(const char *name)
{
	static const char *const reserved[] = { "", ".", "..", "lo", "all", "default" };
	size_t length = strspn(name, ALPHANUMERIC "_=+.-");

	for (size_t i = 0; i < ARRAY_SIZE(reserved); i++)
		if (strcmp(name, reserved[i]) == 0)
			return false;
	return !name[length] && length < IFNAMSIZ;
}

/* A name goes into logs, JSON and metric labels as it is. */
bool peer_name_valid(const char *name)
{
	json_t *utf8;

	if (strlen(name) > PEER_NAME_MAX || strpbrk(name, "\"\\=") ||
	    strspn(name, ALPHANUMERIC "+/") == KEY_TEXT_LEN - 1)
		return false;
	for (const char *c = name; *c; c++)
		if (iscntrl((
			    unsigned char)*c) || /* or U+0080 to U+009F, which terminals obey too */
		    (*c == '\xc2' && (unsigned char)c[1] < 0xa0))
			return false;
	utf8 = json_string(name);
	if (!utf8)
		return false;
	json_decref(utf8);
	return true;
}
