# SPDX-License-Identifier: BSD-3-Clause
"""PostUp finds the routes that wg-quick would have made, and the guards let it change them."""

import pytest

from harness.config import KeyPair
from harness.hooks import Hooked
from harness.wait import wait_for

PROBES = "10.2.0.2 10.9.0.2 10.9.0.7 172.16.0.1 fd02::2 fd09::2 fd09::7"
EDITS = {
    "network-again": ("auto", "ip -6 route add fd09::/64 dev %i"),
    "network-again-off": ("off", "ip -6 route add fd09::/64 dev %i"),
    "network-anew": ("auto", "ip -6 route del fd09::/64 dev %i",
                     "ip -6 route add fd09::/64 dev %i mtu 1300"),
    "network-deleted": ("auto", "ip route del fd09::/64 dev %i", "ip route del 10.9.0.0/24"),
    "network-replaced": ("auto", "ip route replace 10.9.0.0/24 dev %i mtu 1300",
                         "ip -6 route replace fd09::/64 dev %i metric 256 mtu 1300"),
    "in-network": ("auto", "ip route add 10.9.0.2/32 dev %i metric 100 mtu 1300",
                   "ip route add fd09::2/128 dev %i metric 2000 mtu 1300"),
    "in-network-main": ("main", "ip route change 10.9.0.2/32 dev %i mtu 1300",
                        "ip route change fd09::2/128 dev %i mtu 1300"),
    "loop": ("main", "for each in $(wg show %i allowed-ips | cut -f2); do "
             "ip route change $each dev %i mtu 1300; done"),
    "backup": ("auto", "ip route add 10.2.0.0/24 via 192.0.2.2 metric 1; sleep 0.2",
               "ip route get 10.2.0.2"),
    "backup-appended": ("auto", "ip route append 10.2.0.0/24 via 192.0.2.2; sleep 0.2"),
}


def ways_into_the_tunnel(router):
    """The probes that are routed into wg0, each with its route's MTU."""
    script = f"for each in {PROBES}; do ip -o route get $each; done"
    lines = [line.split() for line in router.run(["sh", "-c", script], check=False)
             .stdout.splitlines()]
    return {words[0]: "mtu" in words and words[words.index("mtu") + 1]
            for words in lines if "wg0" in words}


@pytest.mark.parametrize("case", EDITS)
def test_edits_give_the_routes_that_they_give_under_wg_quick(net, case):
    site = Hooked(net)
    router, gateway, (table, *lines) = site.router, site.gateway, EDITS[case]
    del site.tunnel.peers[0]["Name"]
    site.tunnel.peers[0]["AllowedIPs"] = ["10.9.0.2/32", "fd09::2/128", "10.2.0.0/24", "fd02::/64"]
    site.wg0.update(Address="10.9.0.1/24, fd09::1/64", Table=table, PostUp=tuple(lines),
                    PreDown="ip route del 10.2.0.0/24 via 192.0.2.2 || true")
    router.ip("link set eth1 up", "address add 192.0.2.1/24 dev eth1")
    with site.under_wg_quick():
        expected = ways_into_the_tunnel(router)
    router.ip("address del 192.0.2.1/24 dev eth1")
    assert expected

    for end in gateway.kill, gateway.stop:
        gateway.start()
        assert site.down_reason() is None and ways_into_the_tunnel(router) == expected
        site.reload()
        assert ways_into_the_tunnel(router) == expected
        end()


@pytest.mark.parametrize("change", [{"Table": "main"}, {"Address": "10.9.0.1/32"}],
                         ids=["table", "address"])
def test_a_peer_is_routed_again_once_it_does_not_depend_on_a_deleted_network(net, change):
    site = Hooked(net)
    site.wg0["PostUp"] = "ip route del 10.9.0.0/24 dev %i"
    site.gateway.start()
    assert "10.9.0.2" not in ways_into_the_tunnel(site.router)
    site.wg0.update(change)
    site.reload()
    assert "10.9.0.2" in ways_into_the_tunnel(site.router)


def test_a_later_peer_takes_the_route_that_a_hook_has_given_its_network(net):
    site = Hooked(net)
    site.wg0["PostUp"] = "ip route replace 10.9.0.0/24 dev %i mtu 1300"
    site.gateway.start()
    site.tunnel.peers.append({"PublicKey": KeyPair().public, "AllowedIPs": "10.9.0.7/32"})
    site.reload()
    assert ways_into_the_tunnel(site.router)["10.9.0.7"] == "1300"


def test_an_ipv4_edit_does_not_weaken_the_ipv6_routes(net):
    site = with_yielding_guards(net, edit="172.17.0.0/24")
    site.gateway.kill()
    site.router.ip("link set eth1 up", f"route add {net.b.lan_prefix[6]} dev eth1 metric 100")
    assert "eth1" not in site.router.run(f"ip route get {net.b.host_ip[6]}", check=False).stdout


def test_the_guard_of_a_default_route_does_not_yield(net):
    site = Hooked(net)
    site.tunnel.peers[0]["AllowedIPs"] = "0.0.0.0/0"
    site.wg0.update(Table="main", PostUp=("ip route add 172.17.0.0/24 dev %i", site.pause("up")))
    site.launch()
    site.reached("up")
    site.gateway.kill()
    site.router.ip("link delete wg0", "link set eth1 up", "route add default dev eth1 metric 100")
    assert site.router.run("ip route get 203.0.113.1", check=False).returncode


def test_a_crash_in_post_up_leaves_guards_that_beat_a_lease(net):
    site = Hooked(net)
    site.wg0["PostUp"] = site.pause("up")
    site.launch()
    site.reached("up")
    site.gateway.kill()
    site.router.ip("link delete wg0", "link set eth1 up")
    for version, prefix in net.b.lan_prefix.items():
        site.router.ip(f"route add {prefix} dev eth1 metric 100")
        assert site.router.run(f"ip route get {net.b.host_ip[version]}", check=False).returncode


def with_yielding_guards(net, edit="fd77::/64"):
    """PostUp waits at "up", and 172.16.0.0/24 is a removed prefix."""
    site = Hooked(net)
    site.wg0["PostUp"] = "ip route add 172.16.0.0/24 dev %i"
    site.gateway.start().stop()
    site.wg0["PostUp"] = (f"ip route add {edit} dev %i", site.pause("up"))
    site.launch()
    site.reached("up")
    return site


@pytest.mark.parametrize("end", ["stop", "crash"])
def test_guards_that_have_yielded_to_post_up_return(net, end):
    site = with_yielding_guards(net)
    if end == "stop":
        site.gateway.stop()
    else:
        site.gateway.kill()
        site.gateway.command("guard")
    site.router.ip("link delete wg0", "link set eth1 up")
    for prefix in *net.b.lan_prefix.values(), "172.16.0.0/24":
        site.router.ip(f"route add {prefix} dev eth1 metric 100")
        assert site.router.run(f"ip route get {prefix.split('/')[0]}", check=False).returncode


def test_guards_that_yield_to_post_up_still_move_ahead_of_a_lease(net):
    site = with_yielding_guards(net)
    site.router.ip("route add 172.16.0.0/24 dev wan0 metric 100",
                   f"route add {net.b.lan_prefix[6]} dev wan0 metric 100")
    wait_for(lambda: site.router.run("ip route get 172.16.0.1", check=False).returncode)
    wait_for(lambda: "wan0" not in site.router.run(f"ip route get {net.b.host_ip[6]}",
                                                   check=False).stdout)
    site.resume("up")
    wait_for(lambda: site.down_reason() is None)
    assert site.router.ip_json(f"route get {net.b.host_ip[6]}")[0]["dev"] == "wg0"


@pytest.mark.parametrize("hook", [
    "ip route add 172.16.0.0/24 dev %i metric 50; ip route get 172.16.0.1",
    "ip address add fd77::1/64 dev %i; ip route add fd78::/64 via fd77::2",
    "ip route add fd77::/64 dev %i table 9; ip route get fd77::2 mark 9"],
    ids=["metric", "next-hop", "table"])
def test_a_hook_can_use_its_route_at_once_at_each_start(net, hook):
    site = Hooked(net)
    site.router.run("ip -6 rule add fwmark 9 table 9")
    site.wg0.update(Table="off", PostUp=hook)
    for end in site.gateway.stop, site.gateway.kill, site.gateway.stop:
        site.gateway.start()
        assert site.down_reason() is None
        guarded = site.router.run(["sh", "-c", "ip route show table all type blackhole"]).stdout
        assert guarded and "4294967294" not in guarded
        end()


def test_a_hook_can_add_its_route_just_ahead_of_a_lease_at_each_start(net):
    site = Hooked(net)
    site.wg0.update(Table="off", PostUp="ip route add 172.16.0.0/24 dev %i metric 99")
    site.gateway.start()
    site.router.ip("route add 172.16.0.0/24 dev wan0 metric 100")
    site.gateway.stop()
    site.gateway.start()
    assert site.router.ip_json("route get 172.16.0.1")[0]["dev"] == "wg0"


def test_a_prefix_stays_the_tunnels_when_a_hooks_second_route_goes(net):
    site = Hooked(net)
    routes = (f"{net.b.lan_prefix[6]} dev wg0 metric 100", "10.9.0.2/32 dev wg0 metric 0")
    site.gateway.ports[1]["Gateway"] = list(net.b.wan_ip.values())
    site.wg0["PostUp"] = tuple(f"ip route add {route}" for route in routes)
    site.gateway.start()
    site.router.ip(*(f"route del {route}" for route in routes))
    site.reload()
    assert site.router.ip_json(f"route get {net.b.host_ip[6]}")[0]["dev"] == "wg0"
    wait_for(lambda: "wg0" in site.router.run("ip route get 10.9.0.2", check=False).stdout)


def test_a_hook_finds_the_halves_in_the_main_table(net):
    site = Hooked(net)
    site.tunnel.peers[0]["AllowedIPs"] = ["0.0.0.0/1", "128.0.0.0/1"]
    site.wg0.update(PostUp=("ip route del 0.0.0.0/1 dev %i",
                            "ip route replace 128.0.0.0/1 dev %i mtu 1300"))
    site.gateway.start()
    site.reload()
    assert site.down_reason() is None and site.gateway.show()["guards"] == ["0.0.0.0/1"]
    assert site.router.run("ip route get 100.64.0.1", check=False).returncode != 0
    way, = site.router.ip_json("route get 203.0.113.1")
    assert (way["dev"], way["metrics"]) == ("wg0", [{"mtu": 1300}])
