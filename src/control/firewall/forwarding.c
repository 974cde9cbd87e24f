/* SPDX-License-Identifier: BSD-3-Clause */
/* Finds out whether the kernel forwards the tunnel traffic that it is given. Control thread. */
#include "firewall.h"

bool tunnel_has_family(const struct config_tunnel *tunnel, unsigned int family)
{
	for (size_t i = 0; i < tunnel->peer_count; i++)
		for (size_t k = 0; k < tunnel->peers[i].allowed_ips.count; k++)
			if (tunnel->peers[i].allowed_ips.items[k].addr.family == family)
				return true;
	return false;
}

static bool setting_is(const char *family, const char *interface, const char *setting, char value)
{
	char path[128];
	FILE *file;
	bool same;

	snprintf(path, sizeof(path), "/proc/sys/net/%s/conf/%s/%s", family, interface, setting);
	file = fopen(path, "re");
	if (!file)
		return false;
	same = getc(file) == value;
	fclose(file);
	return same;
}

/* IPv4 goes by the interface that a packet comes in on. IPv6 can, from Linux 6.17 on. */
bool forwarding_is_off(const char *interface, unsigned int family)
{
	if (family == AF_INET)
		return setting_is("ipv4", interface, "forwarding", '0');
	return setting_is("ipv6", "all", "forwarding", '0') &&
	       !setting_is("ipv6", interface, "force_forwarding", '1');
}

const char *forwarding_exception(const struct interfaces *interfaces)
{
	if (forwarding_is_off("all", AF_INET))
		return NULL;
	for (size_t i = 0; i < interfaces->count; i++)
		if (forwarding_is_off(interfaces->names[i], AF_INET))
			return interfaces->names[i];
	return NULL;
}

/* The kernel goes by the greater of the two values. */
const char *forwarding_strict(const struct interfaces *interfaces)
{
	bool all = setting_is("ipv4", "all", "rp_filter", '1');

	if (forwarding_is_off("all", AF_INET) || setting_is("ipv4", "all", "rp_filter", '2'))
		return NULL;
	for (size_t i = 0; i < interfaces->count; i++)
		if (setting_is("ipv4", interfaces->names[i], "rp_filter", '1') ||
		    (all && setting_is("ipv4", interfaces->names[i], "rp_filter", '0')))
			return interfaces->names[i];
	return NULL;
}

static bool lans_have_family(const struct firewall *firewall, unsigned int family)
{
	const struct routes *routes = firewall->state->routes;

	CONFIG_PORTS_FOREACH (port, firewall->config) {
		const struct prefix_list *addresses = &routes->port_addresses[port->id];

		for (size_t i = 0; i < addresses->count && port->role & ROLE_LAN; i++)
			if (addresses->items[i].addr.family == family &&
			    !address_needs_zone(&addresses->items[i].addr))
				return true;
	}
	return false;
}

const char *forwarding_missing(const struct firewall *firewall, unsigned int family)
{
	const struct config *config = firewall->config;
	bool needed = false, off = false;

	if (!(firewall->state->rules.forward & family_bit(family)) ||
	    (firewall->unfiltered & family_bit(family) && !lans_have_family(firewall, family)))
		return NULL;
	for (size_t id = 0; id < TUNNELS_MAX; id++)
		if (firewall->state->tunnels[id].gated)
			return NULL; /* a hook may yet turn it on */
	for (size_t i = 0; i < config->tunnel_count && !off; i++) {
		if (!tunnel_has_family(&config->tunnels[i], family))
			continue;
		needed = true;
		off = forwarding_is_off(config->tunnels[i].name, family);
	}
	for (size_t i = 0; i < config->port_count && needed && !off; i++)
		off = config->ports[i].role & ROLE_LAN &&
		      forwarding_is_off(config->ports[i].name, family);
	if (!off)
		return NULL;
	return family == AF_INET ? "net.ipv4.ip_forward" : "net.ipv6.conf.all.forwarding";
}
