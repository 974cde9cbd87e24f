/* SPDX-License-Identifier: BSD-3-Clause */
/* Tunnel files and peer files: their values, their defaults and their conflicts. */
#include <sys/stat.h>
#include <unistd.h>

#include "moonlane/util/key.h"
#include "site.h"

#define ZERO_KEY "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA="
#define PEER_FILE "tunnels/wg0.d/a.conf"

static void every_key_is_read(UNUSED void **state)
{
	const struct config_tunnel *tunnel;
	const struct config_peer *peer;

	site_write(WG0, INTERFACE "ListenPort = 51820\nListenAddress = 192.0.2.1\nMTU = 1400\n"
				  "Address = 10.9.0.1/24 fd09::1/64\nAddress = 10.9.1.1, "
				  "10.9.0.1/24\n[Interface]\nTable = off\n" PEER_1
				  "Name = Z\xc3\xbcrich office\nPresharedKey = " PRESHARED
				  "\nMTU = 1300\n"
				  "AllowedIPs = fd02::/64, 10.2.0.0/16,\nAllowedIPs =\n"
				  "AllowedIPs = 10.9.0.2, 10.2.0.0/16, 0.0.0.0/0\n"
				  "Endpoint = 198.51.100.2:7\nPersistentKeepalive = 25\n");
	tunnel = &site_accepts()->tunnels[0];
	assert_string_equal(tunnel->name, "wg0");
	assert_string_equal(key_text(tunnel->private_key).text, PRIVATE);
	assert_int_equal(tunnel->listen_port, 51820);
	assert_string_equal(addr_text(&tunnel->listen_address).text, "192.0.2.1");
	assert_int_equal(tunnel->mtu, 1400);
	assert_prefixes(&tunnel->addresses, "10.9.0.1/24 fd09::1/64 10.9.1.1/32");
	assert_false(tunnel->table);
	assert_int_equal(tunnel->peer_count, 1);
	peer = &tunnel->peers[0];
	assert_int_equal(peer->place.line, 10);
	assert_string_equal(peer->name, "Z\xc3\xbcrich office");
	assert_string_equal(key_text(peer->public_key).text, PUBLIC_1);
	assert_string_equal(key_text(peer->preshared_key).text, PRESHARED);
	assert_int_equal(peer->mtu, 1300);
	assert_prefixes(&peer->allowed_ips, "fd02::/64 10.2.0.0/16 10.9.0.2/32 0.0.0.0/0");
	assert_string_equal(endpoint_text(&peer->endpoint).text, "198.51.100.2:7");
	assert_int_equal(peer->persistent_keepalive, 25);
}

static void mtu_follows_the_smallest_wan_port(UNUSED void **state)
{
	assert_int_equal(site_accepts()->tunnels[0].mtu, 1420);
	site_write(MAIN, PORT "MTU = 9000\n[Port]\nName = a\nRole = both\nDevice = b\nMTU = 4000\n"
			      "[Port]\nName = c\nRole = lan\nDevice = d\n");
	assert_int_equal(site_accepts()->tunnels[0].mtu, 3920);
}

static void mtu_follows_the_ports_towards_the_endpoints(UNUSED void **state)
{
	static const struct {
		const char *peers;
		unsigned int mtu;
	} cases[] = {
		{ PEER_1, 1420 },
		{ PEER_1 "Endpoint = a.invalid:1", 1420 },
		{ PEER_1 "Endpoint = 203.0.113.1:1", 1420 },
		{ PEER_1 "Endpoint = 198.51.100.2:1", 1412 },
		{ PEER_1 "Endpoint = [2001:db8::1]:1", 1412 },
		{ PEER_1 "Endpoint = [fe80::1%c]:1", 8920 },
		{ PEER_1 "Endpoint = 10.1.0.2:1\n" PEER_2 "Endpoint = 198.51.100.2:1", 8920 },
	};

	site_write(MAIN, PORT "Address = 192.0.2.1/24\nGateway = 192.0.2.2\n"
			      "[Port]\nName = a\nRole = wan\nDevice = b\nMTU = 1492\n"
			      "Address = 198.51.100.1/24\nGateway = 198.51.100.9\n"
			      "[Port]\nName = c\nRole = lan\nDevice = d\nMTU = 9000\n"
			      "Address = 10.1.0.1/24\n");
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		site_write(WG0, INTERFACE "%s\n", cases[i].peers);
		assert_int_equal(site_accepts()->tunnels[0].mtu, cases[i].mtu);
	}
}

static void endpoints_of_every_form(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "[2001:db8::2]:51820", "[2001:db8::2]:51820" },
		{ "2001:db8::2:51820", "[2001:db8::2]:51820" },
		{ "[::ffff:192.0.2.9]:1", "192.0.2.9:1" },
		{ "192.0.2.9 : 65535", "192.0.2.9:65535" },
	};
	const struct config_peer *peer;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		site_write(PEER_FILE, PEER_1 "Endpoint = %s\n", cases[i][0]);
		peer = &site_accepts()->tunnels[0].peers[0];
		assert_string_equal(endpoint_text(&peer->endpoint).text, cases[i][1]);
		assert_null(peer->endpoint_name);
	}
	site_write(PEER_FILE, PEER_1 "Endpoint = 1st-site.invalid.:51820\n");
	peer = &site_accepts()->tunnels[0].peers[0];
	assert_string_equal(peer->endpoint_name, "1st-site.invalid.");
	assert_int_equal(peer->endpoint.addr.family, 0);
	assert_int_equal(peer->endpoint.port, 51820);

	site_write(PEER_FILE, PEER_1 "Endpoint = a.invalid:1\nEndpoint = 192.0.2.9:2\n");
	peer = &site_warns(PEER_FILE ":4: *Endpoint overrides line 3*")->tunnels[0].peers[0];
	assert_null(peer->endpoint_name);
	assert_int_equal(peer->endpoint.port, 2);
}

static void peers_are_named_and_tunnels_sorted(UNUSED void **state)
{
	const struct config *config;

	site_write("tunnels/wg0-a.conf", INTERFACE PEER_1 "PersistentKeepalive = off\n");
	site_write(PEER_FILE, PEER_1 PEER_2);
	site_write("tunnels/wg0.d/.#a.conf", "an editor's lock");
	site_write("tunnels/wg0.d/a.conf~", "an editor's backup");
	config = site_accepts();
	assert_int_equal(config->tunnel_count, 2);
	assert_true(config->tunnels[0].table);
	assert_int_equal(config->tunnels[0].peer_count, 2);
	assert_string_equal(config->tunnels[0].peers[0].name, "a");
	assert_string_equal(config->tunnels[0].peers[1].name, "a-2");
	assert_string_equal(config->tunnels[1].peers[0].name, "wg0-a");

	site_write(WG0, INTERFACE "[Peer]\nPublicKey = " PRESHARED "\nName = a-2\n");
	site_refuses(PEER_FILE ":3: the name 'a-2' is also*" WG0 ":5;*");
	site_write(WG0, INTERFACE);
	assert_int_equal(rename(PEER_FILE, "tunnels/wg0.d/\xff.conf"), 0);
	site_write("tunnels/wg0.d/\xff.conf", PEER_1);
	site_refuses("*:1: this file's name cannot name a peer*");
}

static void key_files_lie_beside_the_file_that_names_them(UNUSED void **state)
{
	const struct config_tunnel *tunnel;

	site_write(WG0, "[Interface]\nPrivateKeyFile = my key\n");
	site_write("tunnels/my key", "\xef\xbb\xbf" PRIVATE "\r\n");
	site_write(PEER_FILE, PEER_1 "PresharedKeyFile = a.psk\n");
	site_write("tunnels/wg0.d/a.psk", PRESHARED);
	tunnel = &site_accepts()->tunnels[0];
	assert_string_equal(key_text(tunnel->private_key).text, PRIVATE);
	assert_string_equal(key_text(tunnel->peers[0].preshared_key).text, PRESHARED);

	site_write(PEER_FILE, PEER_1 "PresharedKeyFile = a.psk\nPresharedKey = " PRESHARED);
	site_refuses(PEER_FILE ":3: line 4 already gives a PresharedKey*");
	site_write(PEER_FILE, PEER_1);
	site_write("tunnels/my key", PRIVATE "\n" PRIVATE);
	site_refuses(WG0 ":2: PrivateKeyFile 'my key' does not hold a key*");
	site_write("tunnels/my key", PRIVATE);
	site_write(WG0, INTERFACE "PrivateKeyFile = my key\n");
	site_refuses(WG0 ":3: line 2 already gives a PrivateKey*");
}

static void readable_secrets_draw_a_warning(UNUSED void **state)
{
	site_write(WG0, INTERFACE PEER_1 "PresharedKey = " PRESHARED);
	assert_int_equal(chmod(WG0, 0640), 0);
	site_accepts();
	assert_int_equal(chmod(WG0, 0644), 0);
	site_warns(WG0 ":2: warning: others can read this file*");
	site_write(WG0, "[Interface]\nPrivateKeyFile = key\n");
	site_write("tunnels/key", PRIVATE);
	site_accepts();
	assert_int_equal(chmod("tunnels/key", 0604), 0);
	site_warns(WG0 ":2: warning: others can read PrivateKeyFile 'key'*");
}

static void warnings_name_their_line(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "DNS = 10.0.0.53, example.com", "*:3: *DNS is ignored; *resolv*" },
		{ "Table = 1234", "*:3: *table 1234 is guarded only while that rule exists*" },
		{ "MTU = 1441", "*:3: *do not fit*1500*" },
		{ PEER_1 "MTU = 1421", "*:5: *over the tunnel's 1420*" },
		{ PEER_1 "Endpoint = 0.0.0.0:51820", "*:5: *ignored*" },
		{ PEER_1 "Endpoint = 192.0.2.9:0", "*:5: *ignored*" },
		{ "ListenAddress = fd00::1\n" PEER_1 "Endpoint = 192.0.2.9:1", "*:6: *version*" },
		{ PEER_1 "AllowedIPs = 192.0.2.0/24", "*:5: *network of port wan0*" },
	};

	site_write(MAIN, PORT "Address = 192.0.2.1/24\n");
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		site_write(WG0, INTERFACE "%s\n", cases[i][0]);
		site_warns(cases[i][1]);
	}
}

/* Unless root runs the tests, the files are not to be trusted, which is a warning. */
static const struct config_tunnel *hooks_load(const char *lines)
{
	const struct config *config;

	site_write(WG0, "[Interface]\n%s\n", lines);
	config = site_load(CONFIG_ALL);
	assert_non_null(config);
	return config->tunnels;
}

static void hooks_are_told_apart_by_their_commands(UNUSED void **state)
{
	struct config_hooks first = hooks_load("PostUp = a; 'b'\nPostUp = c\nPreDown =")->hooks;

	assert_int_equal(first.counts[HOOK_POST_UP], 2);
	assert_int_equal(first.counts[HOOK_PRE_DOWN], 0);
	assert_memory_equal(&first, &hooks_load("\npostup=a; 'b' # x\nPostUp = c")->hooks,
			    sizeof(first));
	assert_memory_not_equal(&first, &hooks_load("PostUp = c\nPostUp = a; 'b'")->hooks,
				sizeof(first));
	assert_true(hooks_load("PreUp = \"a\"\nSaveConfig = true")->save);

	hooks_load("PreUp = nft add rule t c accept\nPostDown = ip rule add table 7");
	assert_null(strstr(site_report(), "ip rule"));
	hooks_load("PreUp = true\nPostUp = /sbin/ip -6 rule add iif %i table 7");
	assert_non_null(strstr(site_report(), ":3: warning: traffic that only this hook's"));

	site_write(WG0, "[Interface]\nPostDown = true\n");
	assert_null(site_load(CONFIG_ALL));
	site_write(WG0, INTERFACE "SaveConfig = yes\n");
	site_refuses(WG0 ":3: *false*true*");
}

static void host_bits_are_masked(UNUSED void **state)
{
	site_write(WG0, INTERFACE PEER_1 "AllowedIPs = 10.2.3.4/16, 10.2.0.0/16\n");
	assert_prefixes(&site_warns(WG0 ":5: warning: 10.2.3.4/16 *10.2.0.0/16*")
				 ->tunnels[0]
				 .peers[0]
				 .allowed_ips,
			"10.2.0.0/16");
}

static void own_key_is_ignored(UNUSED void **state)
{
	const struct config_tunnel *tunnel;

	site_write(WG0,
		   "[Peer]\nPublicKey = " OWN_PUBLIC "\nAllowedIPs = 10.2.0.0/16\n" INTERFACE PEER_1
		   "AllowedIPs = 10.2.0.0/16\n");
	tunnel = &site_warns(WG0 ":2: warning: *own public key*")->tunnels[0];
	assert_int_equal(tunnel->peer_count, 1);
	assert_string_equal(key_text(tunnel->peers[0].public_key).text, PUBLIC_1);
	assert_prefixes(&tunnel->peers[0].allowed_ips, "10.2.0.0/16");
}

static void errors_name_their_line(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "", WG0 ":1: this tunnel has no PrivateKey*" },
		{ "[Interface]\nPrivateKey = short=", WG0 ":2: PrivateKey is not a key*" },
		{ "[Interface]\nPrivateKey = " ZERO_KEY, WG0 ":2: *all zeros*" },
		{ "[Interface]\nPrivateKeyFile = none", WG0 ":2: cannot read *'none': No such*" },
		{ INTERFACE "ListenPort = 65536", WG0 ":3: bad ListenPort*" },
		{ INTERFACE "ListenPort = -1", WG0 ":3: bad ListenPort*" },
		{ INTERFACE "ListenAddress = 10.0.0.1/24", WG0 ":3: bad ListenAddress*" },
		{ INTERFACE "MTU = 575", WG0 ":3: *from 576 to 9622?" },
		{ INTERFACE "Table = of", WG0 ":3: *auto or off?" },
		{ INTERFACE "MTU = 1279\nAddress = fd00::1", WG0 ":3: IPv6 needs*" },
		{ INTERFACE "MTU = 1279\n" PEER_1 "AllowedIPs = ::/0", WG0 ":6: IPv6 needs*" },
		{ INTERFACE PEER_1 "MTU = 1279\nAllowedIPs = ::/0", WG0 ":5: IPv6 needs*" },
		{ INTERFACE "[Peer]\n" PEER_1, WG0 ":3: this peer has no PublicKey*" },
		{ INTERFACE "[Peer]\nPublicKey = " ZERO_KEY, WG0 ":4: *all zeros*" },
		{ INTERFACE "[Peer]\nPublicKey = " PRIVATE, WG0 ":4: *same as the private*" },
		{ INTERFACE PEER_1 "PresharedKey = " PUBLIC_1, WG0 ":4: *preshared key*" },
		{ INTERFACE PEER_1 "Name = a\"b", WG0 ":5: bad Name*" },
		{ INTERFACE PEER_1 "Name = caf\xe9", WG0 ":5: bad Name*UTF-8*" },
		{ INTERFACE PEER_1 "Endpoint = 192.0.2.9", WG0 ":5: bad Endpoint*" },
		{ INTERFACE PEER_1 "Endpoint = 192.0.2.256:1", WG0 ":5: bad Endpoint*" },
		{ INTERFACE PEER_1 "Endpoint = [fd00::1]", WG0 ":5: bad Endpoint*" },
		{ INTERFACE PEER_1 "Endpoint = [:1", WG0 ":5: bad Endpoint*" },
		{ INTERFACE PEER_1 "Endpoint = :1", WG0 ":5: bad Endpoint*" },
		{ INTERFACE PEER_1 "Endpoint = udp://a:1", WG0 ":5: bad Endpoint*" },
		{ INTERFACE PEER_1 "Endpoint = a:65536", WG0 ":5: bad Endpoint*" },
		{ INTERFACE PEER_1 "PersistentKeepalive = 25s", WG0 ":5: bad Persistent*" },
		{ INTERFACE PEER_1 "AllowedIPs = 10.0.0.0/8, 10.1/16", WG0 ":5: *'10.1/16'*" },
		{ INTERFACE PEER_1 "AllowedIPs = 10.0.0.0/8 ; 11.0.0.0/8", WG0 ":5: *commas*" },
		{ INTERFACE PEER_1 PEER_2 PEER_1 "MTU = 1300",
		  WG0 ":8: this PublicKey is also at " WG0 ":4;*" },
		{ INTERFACE "Table = 4294967296", WG0 ":3: bad Table*rt_tables*" },
		{ INTERFACE "Table = local", WG0 ":3: bad Table*own addresses*" },
		{ INTERFACE "Table = 7751820", WG0 ":3: bad Table*moonlane uses*" },
		{ INTERFACE "FwMark = 7751820", WG0 ":3: bad FwMark*moonlane uses*" },
		{ INTERFACE "FwMark = 0x100000000", WG0 ":3: bad FwMark*" },
		{ INTERFACE "FwMark = -1", WG0 ":3: bad FwMark*" },
		{ INTERFACE "FwMark = 0x", WG0 ":3: bad FwMark*" },
		{ INTERFACE "FwMark = 254\n" PEER_1 "AllowedIPs = ::/0", WG0 ":3: *kernel's own*" },
		{ INTERFACE "Address = 10.9.0.1/255.0.255.0", WG0 ":3: bad Address*" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		site_write(WG0, "%s", cases[i][0]);
		site_refuses(cases[i][1]);
	}
}

static void one_prefix_has_one_peer(UNUSED void **state)
{
	site_write(WG0, INTERFACE "Table = off\n" PEER_1
				  "AllowedIPs = fd00::/16\nAllowedIPs = 10.0.0.0/8");
	site_write(PEER_FILE, PEER_2 "AllowedIPs = 10.0.0.0/9\n");
	site_accepts();
	site_write(PEER_FILE, PEER_2 "AllowedIPs = FD00:0::/16, fd00::/16\n");
	site_refuses(PEER_FILE ":3: fd00::/16 is also*" WG0 ":6;*");
}

static void the_last_peer_of_a_file_gets_a_prefix(UNUSED void **state)
{
	const struct config_tunnel *tunnel;

	site_write(WG0, INTERFACE PEER_1 "AllowedIPs = 10.0.0.0/8, 11.0.0.0/8\n" PEER_2
					 "AllowedIPs = 10.0.0.0/8\n");
	tunnel = &site_warns(WG0 ":8: warning: 10.0.0.0/8 is taken away*line 5;*")->tunnels[0];
	assert_prefixes(&tunnel->peers[0].allowed_ips, "11.0.0.0/8");
	assert_prefixes(&tunnel->peers[1].allowed_ips, "10.0.0.0/8");
}

static void sections_for_one_key_are_merged(UNUSED void **state)
{
	const struct config_tunnel *tunnel;

	site_write(WG0,
		   INTERFACE PEER_1 "AllowedIPs = 10.0.0.0/8, 11.0.0.0/8\nEndpoint = a.invalid:1\n"
				    "PersistentKeepalive = 5\nPresharedKey = " PRESHARED "\n" PEER_1
				    "AllowedIPs = 11.0.0.0/8\nPersistentKeepalive = 7\n");
	tunnel = &site_warns(WG0 ":10: warning: this PublicKey is also at line 4,*")->tunnels[0];
	assert_int_equal(tunnel->peer_count, 1);
	assert_prefixes(&tunnel->peers[0].allowed_ips, "11.0.0.0/8");
	assert_string_equal(tunnel->peers[0].endpoint_name, "a.invalid");
	assert_string_equal(key_text(tunnel->peers[0].preshared_key).text, PRESHARED);
	assert_int_equal(tunnel->peers[0].persistent_keepalive, 7);

	site_write(WG0, INTERFACE PEER_1);
	site_write(PEER_FILE, PEER_1);
	site_refuses(PEER_FILE ":2: this PublicKey is also at " WG0 ":4;*");
}

static void values_are_read_as_wg_quick_reads_them(UNUSED void **state)
{
	const struct config_tunnel *tunnel;

	site_write(WG0,
		   INTERFACE "Table =\nMTU =\nFwMark = 0xCA6c\nAddress = 10.9.0.1/255.255.254.0\n");
	tunnel = &site_accepts()->tunnels[0];
	assert_true(config_has_full_tunnel_rules(tunnel));
	assert_int_equal(config_full_tunnel_table(tunnel), 51820);
	assert_int_equal(tunnel->mtu, 1420);
	assert_prefixes(&tunnel->addresses, "10.9.0.1/23");

	site_write(WG0, INTERFACE "Table = 0\nFwMark = 010\n");
	tunnel = &site_accepts()->tunnels[0];
	assert_int_equal(tunnel->table_id, 254);
	assert_int_equal(tunnel->fwmark, 10);
	assert_false(config_has_full_tunnel_rules(tunnel));

	site_write(WG0, INTERFACE "Table = 010\nFwMark = off\n");
	assert_int_equal(site_warns("*table 8 *")->tunnels[0].fwmark, 0);
	site_write(WG0, INTERFACE "Table = default\n");
	assert_int_equal(site_warns("*table 253 *")->tunnels[0].table_id, 253);
}

static void tables_may_share_a_prefix(UNUSED void **state)
{
	site_write(WG0, INTERFACE PEER_1 "AllowedIPs = 10.0.0.0/8\n");
	site_write(WG1, INTERFACE "Table = 7\n" PEER_1 "AllowedIPs = 10.0.0.0/8\n");
	site_warns(WG1 ":3: warning: *table 7 *");
}

static void tunnels_share_neither_routes_nor_ports(UNUSED void **state)
{
	site_write(WG0, INTERFACE PEER_1 "AllowedIPs = 10.0.0.0/8\n");
	site_write(WG1, INTERFACE "Table = off\n" PEER_1 "AllowedIPs = 10.0.0.0/8\n");
	site_accepts();
	site_write("tunnels/wg2.conf",
		   INTERFACE "Table = main\n" PEER_1 "AllowedIPs = 10.0.0.0/8\n");
	site_refuses("tunnels/wg2.conf:6: 10.0.0.0/8 *both wg2 and wg0 (" WG0 ":5)*");

	site_write(WG0, INTERFACE "ListenPort = 9\n");
	site_write(WG1, INTERFACE "\nListenPort = 9\n");
	site_refuses(WG1 ":4: ListenPort 9 is also that of " WG0 ":3;*");
}

static void missing_tunnels_draw_a_warning(UNUSED void **state)
{
	assert_int_equal(mkdir("tunnels/wg1.d", 0700), 0);
	site_warns(MAIN ":1: *wg1.d belong to no tunnel*");
	assert_int_equal(rmdir("tunnels/wg1.d") | rmdir("tunnels/wg0.d") | unlink(WG0), 0);
	assert_int_equal(site_warns(MAIN ":1: *there are no tunnels; *")->tunnel_count, 0);
	assert_int_equal(rmdir("tunnels"), 0);
	site_warns(MAIN ":1: *tunnels' does not exist*");
}

static void a_peers_dscp_overrides_its_tunnels(void **state UNUSED)
{
	const struct config_tunnel *tunnel;

	site_write(WG0, INTERFACE PEER_1 PEER_2 "dscp = Copy\n");
	tunnel = site_accepts()->tunnels;
	assert_false(config_copies_dscp(tunnel, &tunnel->peers[0]));
	assert_true(config_copies_dscp(tunnel, &tunnel->peers[1]));
	site_write(WG0, INTERFACE "DSCP = copy\n" PEER_1 PEER_2 "DSCP = hide\n");
	tunnel = site_accepts()->tunnels;
	assert_true(config_copies_dscp(tunnel, &tunnel->peers[0]));
	assert_false(config_copies_dscp(tunnel, &tunnel->peers[1]));
	site_write(WG0, INTERFACE "DSCP = 46\n");
	site_refuses(WG0 ":3: bad DSCP *hide or copy*");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SITE_TEST(every_key_is_read),
		SITE_TEST(mtu_follows_the_smallest_wan_port),
		SITE_TEST(mtu_follows_the_ports_towards_the_endpoints),
		SITE_TEST(endpoints_of_every_form),
		SITE_TEST(peers_are_named_and_tunnels_sorted),
		SITE_TEST(key_files_lie_beside_the_file_that_names_them),
		SITE_TEST(readable_secrets_draw_a_warning),
		SITE_TEST(warnings_name_their_line),
		SITE_TEST(hooks_are_told_apart_by_their_commands),
		SITE_TEST(host_bits_are_masked),
		SITE_TEST(a_peers_dscp_overrides_its_tunnels),
		SITE_TEST(own_key_is_ignored),
		SITE_TEST(errors_name_their_line),
		SITE_TEST(one_prefix_has_one_peer),
		SITE_TEST(the_last_peer_of_a_file_gets_a_prefix),
		SITE_TEST(sections_for_one_key_are_merged),
		SITE_TEST(values_are_read_as_wg_quick_reads_them),
		SITE_TEST(tables_may_share_a_prefix),
		SITE_TEST(tunnels_share_neither_routes_nor_ports),
		SITE_TEST(missing_tunnels_draw_a_warning),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
