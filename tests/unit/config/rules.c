/* SPDX-License-Identifier: BSD-3-Clause */
/* Filter lines: their spellings, their errors, their warnings and their limits. */
#include "site.h"

static void spellings_become_one(void **state UNUSED)
{
	static const char *const cases[][2] = {
		{ "deny in", "deny in" },
		{ "ALLOW\tOut ANY from any to any # all", "allow out" },
		{ "allow in udp,6 to port 53,", "allow in tcp, udp to port 53" },
		{ "allow in 58 253 sctp", "allow in icmp, sctp, 253" },
		{ "allow in tcp to 10.1.0.5/32 from any port 1-1 2-65535 replies",
		  "allow in tcp replies from port 1, 2-65535 to 10.1.0.5" },
		{ "deny out from 10.1.0.0/24,FD01:0::/64 to ::/0",
		  "deny out from 10.1.0.0/24, fd01::/64 to ::/0" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		for (size_t k = 0; k < 2; k++) {
			site_write(WG0, INTERFACE "Filter = %s\n", cases[i][k]);
			assert_string_equal(site_accepts()->tunnels->rules->items->text,
					    cases[i][1]);
		}
	}
}

static void mistakes_are_explained(void **state UNUSED)
{
	static const char *const cases[][2] = {
		{ "", "ends where it needs allow or deny, as in *" },
		{ "permit in", "has 'permit' where it needs allow or deny*" },
		{ "deny", "ends where it needs in (from the peer) or out*" },
		{ "deny tcp", "has 'tcp' where it needs in *" },
		{ "allow in tcp established", "has 'established' where it needs replies, *" },
		{ "deny in 256", "has '256' where it needs * a number" },
		{ "deny in 44", "names an IPv6 extension header; *" },
		{ "deny in any tcp", "has 'tcp' where it needs from, to or replies" },
		{ "deny in from", "ends where it needs port, or an address *" },
		{ "deny in from to 10.1.0.1", "has 'to' where it needs port, or an address *" },
		{ "deny in to 10.1.0.0/33", "has '10.1.0.0/33' where it needs *" },
		{ "deny in to 10.1.0.1 tcp", "has 'tcp' where it needs *" },
		{ "deny in to 10.1.0.1 to 10.1.0.2", "has from or to twice; *" },
		{ "deny in tcp port 22", "does not say whose port it means; *" },
		{ "deny in tcp to port", "ends where it needs a port *" },
		{ "deny in tcp to port ssh", "has 'ssh' where it needs a port *" },
		{ "deny in tcp to port 65536", "has '65536' where it needs a port *" },
		{ "deny in tcp to port 9-8", "has '9-8' where it needs * a rising range *" },
		{ "deny in tcp to port 8 - 9", "has '-' where it needs a port *" },
		{ "deny in to port 22", "has ports, so it needs tcp, udp or sctp *" },
		{ "deny in tcp, icmp from port 22", "has ports, so it needs *" },
		{ "allow in udp replies", "has replies, * 'udp from port 53'" },
		{ "deny in from 10.2.0.1 to fd01::1", "is from one IP version to the other; *" },
	};
	char pattern[200];

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		site_write(WG0, INTERFACE PEER_1 "Filter = %s\n", cases[i][0]);
		snprintf(pattern, sizeof(pattern), WG0 ":5: this Filter %s\n", cases[i][1]);
		site_refuses(pattern);
	}
}

static void useless_rules_draw_warnings(void **state UNUSED)
{
	site_write(WG0, INTERFACE "Filter = deny in tcp to 10.1.0.0/16 port 1-1023\n"
				  "Filter = allow out tcp to 10.1.0.5 port 22\n"
				  "Filter = allow in tcp to 10.1.0.5 port 22, 1024\n"
				  "Filter = allow in tcp to 10.1.0.5, fd01::5 port 22\n"
				  "Filter = allow in tcp replies to 10.1.0.5 port 22\n");
	assert_int_equal(site_warns(WG0 ":7: warning: this Filter never matches, as line 3 *")
				 ->tunnels->rules->count,
			 5);
	site_write(WG0, INTERFACE "Filter = deny in udp\nFilter = deny in 17\n");
	assert_int_equal(site_warns(WG0 ":4: warning: * as line 3 *")->tunnels->rules->count, 1);

	site_write(WG0, INTERFACE PEER_1 "Filter = deny in from 10.0.0.0/8\n"
					 "Filter = deny out to 10.2.0.9\n"
					 "Filter = deny out from 10.2.0.0/24 to 10.1.0.0/24\n"
					 "AllowedIPs = 10.2.0.0/24\n");
	site_warns(WG0 ":7: warning: * all that goes out is to this peer's AllowedIPs; *");
	site_write(WG0, INTERFACE "Filter = deny in to 10.1.0.5/24\n");
	site_warns(WG0 ":3: warning: 10.1.0.5/24 has host bits, and is taken as 10.1.0.0/24; *");
}

/* Each rule has `ports` ports. */
static void rules_write(unsigned int count, unsigned int ports)
{
	FILE *file = site_create(WG0);

	fputs(INTERFACE, file);
	for (unsigned int i = 0; i < count; i++) {
		fprintf(file, "Filter = deny in udp to 10.1.%u.%u port", i / 256, i % 256);
		for (unsigned int port = 0; port < ports; port++)
			fprintf(file, " %u", port);
		fputc('\n', file);
	}
	fclose(file);
}

static void limits_are_named(void **state UNUSED)
{
	rules_write(RULES_MAX, 48);
	site_accepts();
	rules_write(RULES_MAX, 49);
	site_refuses(WG0 ":3924: more than 200000 rules, addresses and ports in Filter lines, *");
	rules_write(RULES_MAX + 1, 1);
	site_refuses(WG0 ":4003: more than 4000 Filter lines for one tunnel or peer, *");
	rules_write(1, RULE_LIST_MAX);
	site_accepts();
	rules_write(1, RULE_LIST_MAX + 1);
	site_refuses(WG0 ":3: this Filter has a list of more than 64; *");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SITE_TEST(spellings_become_one),
		SITE_TEST(mistakes_are_explained),
		SITE_TEST(useless_rules_draw_warnings),
		SITE_TEST(limits_are_named),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
