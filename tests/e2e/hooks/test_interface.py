# SPDX-License-Identifier: BSD-3-Clause
"""What hooks do to a tunnel's interface: it is kept while they are up, and undone for the next."""

import os

import pytest

from harness.config import KeyPair, Tunnel, encode
from harness.hooks import Hooked
from harness.wait import wait_for


def routes(router):
    """The IPv4 routes into wg0, but for metrics and who made them."""
    return {(route["dst"], route.get("table"), route.get("gateway"))
            for route in router.ip_json("-4 route show table all")
            if route.get("dev") == "wg0" and route.get("table") != "local"}


def state(router):
    addresses = router.ip_json("address show dev wg0 scope global")[0]["addr_info"]
    dump = router.run("wg show wg0 dump").stdout.splitlines()
    return (routes(router), {each["local"] for each in addresses if each}, dump[0],
            {tuple(line.split()[:4]) for line in dump[1:]})


def guards(router, table="main"):
    return {route["dst"] for route in router.ip_json("route show table all type blackhole")
            if route.get("table", "main") == table}


@pytest.mark.parametrize("table", ["main", pytest.param("77", marks=pytest.mark.long)])
def test_what_they_set_and_delete_is_kept(net, table):
    site = Hooked(net)
    router, gone, added = site.router, KeyPair().public, KeyPair().public
    del site.tunnel.peers[0]["Name"]
    site.tunnel.peers[0]["AllowedIPs"] = ["10.2.0.0/24", "10.3.0.0/24", "10.4.0.0/24"]
    site.tunnel.peers.append({"PublicKey": gone, "AllowedIPs": "10.5.0.0/24"})
    site.wg0.update(
        PrivateKey=None, Table=table, Address="10.9.0.1/24, 10.8.0.1/24, 10.7.0.1/24, fd09::1/64",
        PostUp=(f"wg set %i private-key {site.key_file('key', bytes([64] * 32))} fwmark 9",
                "ip address del 10.8.0.1/24 dev %i; ip address del fd09::1/64 dev %i",
                "ip address add 10.6.0.1/24 dev %i; ip route del 10.7.0.0/24 dev %i",
                f"ip route del 10.3.0.0/24 table {table}; ip route del 10.4.0.0/24 table {table}",
                f"wg set %i peer {encode(gone)} remove peer {encode(added)} allowed-ips "
                f"10.10.0.0/24,10.11.0.0/24 preshared-key {site.key_file('psk', os.urandom(32))}",
                f"sleep 0.1; ip route add 10.4.0.0/24 via 10.9.0.2 table {table}",
                f"ip route add 10.10.0.0/24 dev %i table {table}"))
    with site.under_wg_quick():
        expected = state(router)

    gateway = site.gateway.start()
    assert state(router) == expected
    assert "10.3.0.0/24" in guards(router, table)
    site.wg0["MTU"] = 1300
    site.reload()
    assert state(router) == expected
    assert "restored" not in gateway.log()
    router.ip(f"route del 10.2.0.0/24 table {table}")
    gateway.process.wait_for_log("restored routes")
    assert state(router) == expected
    gateway.kill()
    gateway.start()
    assert state(router) == expected and site.down_reason() is None


def test_only_a_tunnel_with_up_hooks_is_reset(net):
    site = Hooked(net, peer=True)
    router, gateway = site.router, site.gateway
    router.forward()  # the qdisc sends the traffic through the kernel
    site.wg0.update(Table="off", Address=None, PostUp=(
        "ip address add 10.9.0.1/32 peer 10.9.0.2/32 dev %i", "ip route add 10.2.0.0/24 dev %i",
        "ip route add default dev %i table 200", "tc qdisc add dev %i ingress"))
    gateway.tunnels["wg1"] = Tunnel({"PrivateKey": KeyPair().private, "PostDown": "true"})
    gateway.start()
    router.ip("route add 10.20.0.0/24 dev wg1")
    expected = routes(router)

    for end in gateway.kill, gateway.stop:
        end()
        gateway.start()
        assert routes(router) == expected and site.down_reason() is None
        assert router.ip_json("route show 10.20.0.0/24 dev wg1")
        assert gateway.show()["guards"] == []
    assert site.forwards()

    gateway.stop()
    assert routes(router) == set()
    assert "10.2.0.0/24" in guards(router) and guards(router, "200") == {"default"}


def test_a_removed_tunnel_leaves_guards_for_the_routes_of_its_hooks(net):
    site = Hooked(net)
    site.wg0["PostUp"] = "ip route add 10.30.0.0/16 dev %i table 200"
    site.gateway.start().tunnels.clear()
    site.reload()
    assert guards(site.router, "200") == {"10.30.0.0/16"}
    site.reload("--release")
    assert guards(site.router, "200") == set()


def test_a_tunnel_is_guarded_before_its_first_hook(net):
    site = Hooked(net)
    gateway = site.gateway.start()
    gateway.tunnels["wg1"] = Tunnel(
        {"PrivateKey": KeyPair().private, "PreUp": f"ip route >{site.trace_path}; false"},
        [{"PublicKey": KeyPair().public, "AllowedIPs": "10.40.0.0/16"}])
    assert site.reload(check=False).returncode == 1
    assert [line.split()[0] for line in site.trace() if "10.40." in line] == ["blackhole"]
    site.router.ip("route del blackhole 10.40.0.0/16")
    wait_for(lambda: "10.40.0.0/16" in guards(site.router), "the repair")


def test_a_full_tunnels_rules_go_first_at_each_start_and_do_not_creep(net):
    site = Hooked(net)
    site.tunnel.peers[0]["AllowedIPs"] = "0.0.0.0/0"

    def tables():
        return {rule.get("table"): rule["priority"] for rule in site.router.ip_json("rule")}

    site.gateway.start().stop()
    site.router.ip("rule add table 7 priority 1000")
    site.gateway.start()
    assert tables()["51820"] < 1000
    places = set()
    site.wg0.update(PreUp="ip rule add table 8", PostDown="ip rule delete table 8")
    for _ in range(3):
        site.gateway.stop()
        site.gateway.start()
        assert tables()["51820"] < tables()["8"]
        places.add(tables()["51820"])
    assert len(places) == 1


def test_a_default_route_that_a_hook_deletes_returns_with_the_hooks_end(net):
    site = Hooked(net)
    site.gateway.ports[1].update(Gateway=net.b.wan_ip[4])
    site.wg0.update(PostUp="ip route delete default")
    site.gateway.start()
    site.router.ip(f"address delete {net.a.lan_ip[4]}/24 dev lan0")
    wait_for(lambda: site.router.ip_json("-4 address show dev lan0"), "a repair")
    assert not site.router.ip_json("route show default")
    site.wg0.update(PostUp="true")
    site.reload()
    assert site.router.ip_json("route show default")
