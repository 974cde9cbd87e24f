/* SPDX-License-Identifier: BSD-3-Clause */
/* Makes up Filter rules for the benchmark's sites, which all its traffic passes. One thread. */
#include "sites.h"

/* Each rule has a stretch of ports to itself, so that none hides another. */
#define FIRST_PORT 16
#define PORTS_A_RULE 8
#define PEERS_NAMED 1000

static unsigned int draw(uint64_t *seed, unsigned int bound)
{
	*seed = *seed * UINT64_C(6364136223846793005) + 1;
	return (unsigned int)(*seed >> 33) % bound;
}

static struct addr lan_host(const struct sites *sites, unsigned int number)
{
	struct addr addr = sites->first_host;

	addr.bytes[family_bits(addr.family) / 8 - 1] = (uint8_t)number;
	return addr;
}

/* The host itself, or a network around it, or any address. */
static struct addr_text around(struct addr host, uint64_t *seed)
{
	static const unsigned int host_bits[] = { 0, 0, 0, 0, 0, 3, 4, 8, 16 };
	unsigned int choice = draw(seed, ARRAY_SIZE(host_bits) + 1);
	struct prefix prefix = { host, family_bits(host.family) };

	if (choice == ARRAY_SIZE(host_bits))
		return (struct addr_text){ "any" };
	prefix.len -= host_bits[choice];
	prefix_mask(&prefix);
	return prefix_text(&prefix);
}

/* It names the traffic's own hosts, so that the packets differ in which rules they come near. */
static void service_write(const struct sites *sites, bool in, unsigned int port, uint64_t *seed,
			  FILE *file)
{
	static const char *const kinds[][2] = {
		{ "deny", "tcp" }, { "allow", "tcp" }, { "allow", "udp" }, { "allow", "tcp, udp" }
	};
	const char *const *kind = kinds[draw(seed, ARRAY_SIZE(kinds))];
	unsigned int peer = draw(seed, 2) ? 0 : draw(seed, PEERS_NAMED), shape = draw(seed, 8);
	struct addr near_host = lan_host(sites, 1 + draw(seed, SITES_LAN_HOSTS));
	struct addr far_host = sites_far_host(sites, peer, 1 + draw(seed, SITES_FAR_HOSTS));
	struct addr_text near = around(near_host, seed), far = around(far_host, seed);

	fprintf(file, "Filter = %s %s %s from %s%s to %s port %u", kind[0], in ? "in" : "out",
		kind[1], (in ? far : near).text, shape == 0 ? " port 1024-65535" : "",
		(in ? near : far).text, port);
	if (shape >= 5)
		fprintf(file, "%s%u", shape == 5 ? ", " : "-", port + PORTS_A_RULE - 2);
	fputc('\n', file);
}

static void traffic_allow(bool in, const char *near, FILE *file)
{
	if (in)
		fprintf(file, "Filter = allow in udp from port %u to %s\n", SITES_PORT, near);
	else
		fprintf(file, "Filter = allow out udp from %s to port %u\n", near, SITES_PORT);
}

void sites_write_rules(const struct sites *sites, unsigned int count, FILE *file)
{
	unsigned int hosts = MIN(count / 10, SITES_LAN_HOSTS);
	uint64_t seed = 1;

	fputs("\n[Interface]\n", file);
	for (unsigned int in = 0; in < 2 && count; in++) {
		for (unsigned int i = 0; i < count - hosts - 1; i++)
			service_write(sites, in, FIRST_PORT + i * PORTS_A_RULE, &seed, file);
		for (unsigned int i = 1; i <= hosts; i++) {
			struct addr host = lan_host(sites, i);

			traffic_allow(in, addr_text(&host).text, file);
		}
		traffic_allow(in, "any", file);
	}
}
