/* SPDX-License-Identifier: BSD-3-Clause */
/* The fast path's routing table, after each kind of change that ip(8) can make. */
#include "kernel_rig.h"

#define DEFAULT_V4 "port 1 via 192.0.2.254 default"
#define DEFAULT_V6 "port 1 via 2001:db8::fe default"

static void fixed_prefixes_hold(UNUSED void **state)
{
	static const char *const martians[] = { "0.0.0.0",	   "0.1.2.3", "127.0.0.1",
						"127.255.255.255", "::",      "::1",
						"::ffff:10.0.0.1" };
	static const char *const links[] = { "224.0.0.5",  "239.1.1.1",	  "255.255.255.255",
					     "10.1.0.255", "169.254.1.1", "ff02::1",
					     "fe80::99",   "febf::1" };

	sh("ip route add 239.1.0.0/16 dev lan0; ip route add 0.1.0.0/16 dev lan0;"
	   "ip route add 169.254.7.0/24 dev lan0");
	await_route("169.254.7.1", "port 0");
	await_route("fe80::ff:fe00:1", "local");
	await_route("fd01::1", "local");
	assert_route("10.1.0.1", "local");
	assert_route("172.16.0.1", "local");
	assert_route("172.16.0.2", "kernel");
	for (size_t i = 0; i < ARRAY_SIZE(martians); i++)
		assert_route(martians[i], "martian");
	for (size_t i = 0; i < ARRAY_SIZE(links); i++)
		assert_route(links[i], "link");
	sh("ip route add 169.254.0.0/16 dev wan0");
	await_route("169.254.1.1", "port 1");
}

static void secondary_address_goes_with_its_link(UNUSED void **state)
{
	sh("ip link add d0 up type veth; ip address add 32.1.0.1/24 dev d0;"
	   "ip address add 32.1.0.2/24 dev d0");
	await_route("32.1.0.2", "local");
	assert_int_equal(kernel_sync(rig.kernel), 0);
	sh("ip link delete d0");
	await_route("32.1.0.2", DEFAULT_V4);
}

static void unannounced_ipv6_routes_go(UNUSED void **state)
{
	sh("echo 1 >/proc/sys/net/ipv6/route/skip_notify_on_dev_down;"
	   "ip route add 2a00:3::/32 dev eth0");
	await_route("2a00:3::1", "kernel");
	assert_int_equal(kernel_sync(rig.kernel), 0);
	sh("echo 1 >/proc/sys/net/ipv6/conf/eth0/disable_ipv6");
	await_route("2a00:3::1", DEFAULT_V6);
	await_route("fd16::1", DEFAULT_V6);
}

static void kinds_and_attributes(UNUSED void **state)
{
	sh("ip -batch - <<END\n"
	   "route add blackhole 10.10.0.0/16\nroute add unreachable fd10::/16\n"
	   "route add prohibit 10.11.0.0/16\nroute add throw 10.12.0.0/16\n"
	   "route add 10.13.0.0/16 via 10.1.0.2 mtu 1300 src 10.1.0.1\n"
	   "route add 10.14.0.0/16 via inet6 fe80::2 dev lan0 mtu 9000\n"
	   "route add 10.15.0.0/16 encap ip id 1 dst 10.0.0.1 dev lan0\n"
	   "route add 10.16.0.0/16 tos 0x10 dev lan0\nroute add 10.16.0.0/16 dev lan0 table 9\n"
	   "route add fd11::/16 from fd01::/64 dev lan0\n"
	   "route add local 10.17.0.0/16 dev lo\nroute add 10.17.1.0/24 dev lan0\n"
	   "route add 10.18.0.0/16 dev wg1\nEND");
	await_route("10.18.0.1", "tunnel 1 secret");
	assert_route("10.10.0.1", "blackhole");
	assert_route("fd10::1", "unreachable");
	assert_route("10.11.0.1", "prohibit");
	assert_route("10.12.0.1", "kernel");
	assert_route("10.13.0.1", "port 0 via 10.1.0.2 src 10.1.0.1 mtu 1300");
	assert_route("10.14.0.1", "port 0 via fe80::2");
	assert_route("10.15.0.1", "kernel");
	assert_route("10.16.0.1", DEFAULT_V4);
	assert_route("fd11::1", DEFAULT_V6);
	assert_route("10.17.1.1", "local");
	assert_outer("10.10.0.1", DEFAULT_V4);
	assert_outer("10.18.0.1", DEFAULT_V4);
	sh("ip link set lan0 mtu 1400");
	await_route("fd01::5", "port 0 mtu 1400");
}

static void best_route_wins(UNUSED void **state)
{
	sh("ip route add 10.5.0.0/16 via 10.1.0.2 metric 20");
	await_route("10.5.0.1", "port 0 via 10.1.0.2");
	sh("ip route add 10.5.0.0/16 via 10.1.0.3 metric 10");
	await_route("10.5.0.1", "port 0 via 10.1.0.3");
	sh("ip route replace 10.5.0.0/16 via 10.1.0.4 metric 10");
	await_route("10.5.0.1", "port 0 via 10.1.0.4");
	sh("ip route prepend 10.5.0.0/16 via 10.1.0.5 metric 10;"
	   "ip route append 10.5.0.0/16 via 10.1.0.6 metric 10");
	await_route("10.5.0.1", "port 0 via 10.1.0.5");
	sh("ip route delete 10.5.0.0/16 via 10.1.0.5");
	await_route("10.5.0.1", "port 0 via 10.1.0.4");
	sh("ip route delete 10.5.0.0/16 via 10.1.0.4; ip route delete 10.5.0.0/16 via 10.1.0.6");
	await_route("10.5.0.1", "port 0 via 10.1.0.2");
}

static void addresses_take_their_routes_along(UNUSED void **state)
{
	const struct prefix_list *addresses;

	sh("ip address add 10.1.0.9/24 dev lan0; ip address add 10.7.0.1/24 dev lan0;"
	   "ip route add 10.5.0.0/16 via 10.7.0.2 src 10.7.0.1");
	await_route("10.5.0.1", "port 0 via 10.7.0.2 src 10.7.0.1");
	addresses = &rig.routes->port_addresses[0];
	assert_string_equal(addr_text(&addresses->items[1].addr).text, "10.7.0.1");
	assert_string_equal(addr_text(&addresses->items[3].addr).text, "10.1.0.9");
	sh("ip -4 address flush dev lan0");
	await_route("10.5.0.1", DEFAULT_V4);
	await_route("10.7.0.1", DEFAULT_V4);
	await_route("10.1.0.1", "local"); /* which is configured */
}

static void multipath_has_weights_and_live_hops(UNUSED void **state)
{
	sh("ip route add 10.6.0.0/16 nexthop dev wg0 nexthop dev wg1;"
	   "ip route add 10.7.0.0/16 nexthop dev wg0 nexthop via 10.1.0.2;"
	   "ip route add 10.5.0.0/16 nexthop via 10.1.0.2 weight 4 nexthop via 192.0.2.2 weight 2");
	await_route("10.5.0.1",
		    "multipath, port 0 via 10.1.0.2, port 0 via 10.1.0.2, port 1 via 192.0.2.2");
	assert_route("10.6.0.1", "multipath secret, tunnel 0 secret, tunnel 1 secret");
	assert_route("10.7.0.1", "multipath, tunnel 0 secret, port 0 via 10.1.0.2");
	assert_outer("10.6.0.1", DEFAULT_V4);
	assert_outer("10.7.0.1", "port 0 via 10.1.0.2");

	sh("ip route add fd05::/16 via fd01::2; ip route append fd05::/16 via 2001:db8::2");
	await_route("fd05::1", "multipath, port 0 via fd01::2, port 1 via 2001:db8::2");
	kernel_port_carrier(rig.kernel, 0, false);
	await_route("10.5.0.1", "port 1 via 192.0.2.2");
	await_route("fd05::1", "port 1 via 2001:db8::2");
	kernel_port_carrier(rig.kernel, 0, true);
	await_route("fd05::1", "multipath, port 0 via fd01::2, port 1 via 2001:db8::2");
	sh("ip route delete fd05::/16 via 2001:db8::2");
	await_route("fd05::1", "port 0 via fd01::2");
}

static void nexthop_objects(UNUSED void **state)
{
	sh("ip nexthop add id 1 via 10.1.0.2 dev lan0; ip nexthop add id 2 via 192.0.2.2 dev wan0;"
	   "ip nexthop add id 3 group 1/2,2; ip nexthop add id 4 blackhole;"
	   "ip route add 10.6.0.0/16 nhid 4; ip route add 10.5.0.0/16 nhid 3");
	await_route("10.5.0.1",
		    "multipath, port 0 via 10.1.0.2, port 1 via 192.0.2.2, port 1 via 192.0.2.2");
	assert_route("10.6.0.1", "blackhole");
	sh("ip nexthop replace id 1 via 10.1.0.3 dev lan0; ip nexthop delete id 2");
	await_route("10.5.0.1", "port 0 via 10.1.0.3");
	sh("ip nexthop delete id 3");
	await_route("10.5.0.1", DEFAULT_V4);
}

static void nexthop_objects_by_id_alone(void **state)
{
	sh("echo 0 >/proc/sys/net/ipv4/nexthop_compat_mode");
	nexthop_objects(state);
}

static void tunnels_stand_in_for_the_default(UNUSED void **state)
{
	assert_int_equal(tunnel_set(0, 1420, "", "0.0.0.0/0 ::/0"), 0);
	await_route("8.0.0.1", "tunnel 0 default");
	assert_int_equal(tunnel_set(1, 1420, "", "128.0.0.0/1 8000::/1"), 0);
	await_route("203.0.113.1", "tunnel 1 default");
	assert_route("8.0.0.1", "tunnel 0 default");
	assert_route("2001:db8:9::1", "tunnel 0 default");
	assert_route("fd77::1", "tunnel 1 default");
	assert_route("10.1.0.5", "port 0 src 10.1.0.1");
	assert_route("0.0.0.1", "martian");
	assert_outer("8.0.0.1", DEFAULT_V4);
	assert_true(prints("ip route get 8.0.0.1", "dev wg0 table 51820"));
	assert_true(prints("ip route get fd77::1", "dev wg1 table 51820"));

	sh("ip route prepend 128.0.0.0/1 via 10.1.0.2");
	assert_int_equal(kernel_sync(rig.kernel), 0);
	assert_route("203.0.113.1", "tunnel 1 default");
	assert_true(prints("ip route get 203.0.113.1", "dev wg1"));
	assert_int_equal(tunnel_set(1, 1420, "", ""), 0);
	assert_route("203.0.113.1", "port 0 via 10.1.0.2");
	assert_true(prints("ip route get 203.0.113.1", "dev lan0"));
	assert_route("fd77::1", "tunnel 0 default");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(fixed_prefixes_hold),
		RIG_TEST(secondary_address_goes_with_its_link),
		RIG_TEST(unannounced_ipv6_routes_go),
		RIG_TEST(kinds_and_attributes),
		RIG_TEST(best_route_wins),
		RIG_TEST(addresses_take_their_routes_along),
		RIG_TEST(multipath_has_weights_and_live_hops),
		RIG_TEST(nexthop_objects),
		RIG_TEST(nexthop_objects_by_id_alone),
		RIG_TEST(tunnels_stand_in_for_the_default),
	};

	rig_require();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
