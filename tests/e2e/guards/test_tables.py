# SPDX-License-Identifier: BSD-3-Clause
"""Table and FwMark: the routes are wg-quick's, and have their guards in whichever table."""

import pytest

from harness.config import Tunnel
from harness.edge import AFAR, BRANCH, EVERYTHING, IN_BRANCH, OUTSIDE, Edge
from harness.protocol import KeyPair
from harness.stock import wg_quick_up
from harness.wait import wait_for

TABLE = 4000  # too large for the table field of a netlink header


def both(edge, command):
    return "".join(edge.router.run(f"ip -{version} {command}", check=False).stdout
                   for version in (4, 6))


def steered(net, allowed=tuple(BRANCH.values())):
    """The tunnel's routes are in TABLE, where a rule of the operator's looks first."""
    edge = Edge(net, allowed)
    edge.tunnel.interface["Table"] = TABLE
    edge.ignore_dead_routes()
    edge.management_default()
    for prefix in BRANCH.values():
        edge.router.run(f"ip -{6 if ':' in prefix else 4} rule add to {prefix} table {TABLE}")
    return edge


def mark_of(edge):
    return edge.router.run("wg show wg0 fwmark").stdout.strip()


def routing(edge):
    """The mark, each route into wg0 with its table, and the rules that test a mark."""
    routes = {(version, route["dst"], route.get("table", "main"))
              for version in (4, 6)
              for route in edge.router.ip_json(f"-{version} route show table all dev wg0")
              if route.get("table") != "local" and route["dst"] != "fe80::/64"}
    rules = [line.split("\t")[1].removesuffix(" proto 77")
             for line in both(edge, "rule").splitlines() if "fwmark" in line]
    return mark_of(edge), routes, rules


@pytest.mark.parametrize("keys", [
    {"Table": "vpn", "FwMark": 7},
    {"FwMark": "0x1234"},
    pytest.param({"Table": "main"}, marks=pytest.mark.long),
    pytest.param({"Table": "0x10"}, marks=pytest.mark.long),
    pytest.param({"Table": "off", "FwMark": 51820}, marks=pytest.mark.long),
], ids=lambda keys: "-".join(map(str, keys.values())))
def test_routes_rules_and_mark_are_those_of_wg_quick(net, keys):
    edge = Edge(net, [*EVERYTHING, *BRANCH.values()])
    names = edge.router.directory / "iproute2"
    (names / "rt_tables.d").mkdir(parents=True)
    (names / "rt_tables.d/vpn.conf").write_text("# 5 vpn\n0x4d\tvpn # a comment\n")
    edge.router.run(f"mount --bind {names} /etc/iproute2")
    edge.tunnel.interface.update(keys)
    before = edge.snapshot()
    edge.gateway.start()
    ours = routing(edge)
    edge.router.run("wg set wg0 fwmark 9")
    ours_changed = routing(edge)
    edge.gateway.stop()
    edge.gateway.command("down")
    assert edge.snapshot() == before

    wg_quick_up(edge.router, edge.tunnel)
    assert ours == routing(edge)
    edge.router.run("wg set wg0 fwmark 9")
    assert ours_changed == routing(edge)


@pytest.mark.parametrize("allowed", [
    tuple(BRANCH.values()), pytest.param(EVERYTHING, marks=pytest.mark.long),
], ids=["branch", "everything"])
def test_a_table_is_guarded_from_boot_until_down(net, allowed):
    edge = steered(net, allowed)
    before = edge.snapshot()
    edge.gateway.write()
    assert "guarded only while that rule exists" in edge.gateway.command("check").stderr
    edge.gateway.command("guard")
    edge.expect_dropped(IN_BRANCH)
    edge.start()
    edge.expect_sealed(IN_BRANCH)
    edge.expect_clear(AFAR)
    edge.kill()
    edge.expect_dropped(IN_BRANCH)
    edge.router.ip("link del wg0")
    edge.expect_dropped(IN_BRANCH)

    edge.reboot()
    edge.tunnel.interface["Table"] = "no-such-table"
    edge.gateway.write()
    edge.gateway.command("guard", check=False)
    edge.expect_dropped(IN_BRANCH)
    edge.gateway.command("down")
    assert edge.snapshot() == before


def test_a_table_follows_wg_and_reloads_and_keeps_the_guards_of_removed_prefixes(net):
    edge = steered(net)
    gateway = edge.start()
    peer = edge.router.run("wg show wg0 peers").stdout.strip()
    removed = [f"{prefix} table {TABLE}" for prefix in BRANCH.values()]
    edge.router.run(f"wg set wg0 peer {peer} allowed-ips 10.0.0.0/8,fd02::/16")
    assert gateway.show()["guards"] == []
    edge.expect_sealed(IN_BRANCH)
    edge.reload("--release")

    edge.tunnel.interface["Table"] = TABLE + 1
    assert edge.reload().stdout == "wg0: change Table\n"
    assert both(edge, f"route show table {TABLE + 1}").count("dev wg0") == 2
    assert gateway.show()["guards"] == removed
    edge.expect_dropped(IN_BRANCH)
    gateway.stop()
    edge.reboot()
    edge.start()
    edge.expect_dropped(IN_BRANCH)

    for prefix in BRANCH.values():
        edge.router.ip(f"route add {prefix} dev wg0 table {TABLE}")
    edge.await_device(IN_BRANCH, "wg0")
    for prefix in BRANCH.values():
        edge.router.ip(f"route del {prefix} dev wg0 table {TABLE}")
    edge.expect_dropped(IN_BRANCH)
    assert edge.reload("--release").stdout.splitlines() == [
        f"release the guard of {guard}" for guard in removed]
    assert both(edge, f"route show table {TABLE}") == ""
    edge.expect_clear(IN_BRANCH)


def test_a_table_is_repaired_and_a_route_in_it_does_not_expose_a_removed_prefix(net):
    edge = steered(net)
    edge.start()
    whole = both(edge, f"route show table {TABLE}")
    both(edge, f"route flush table {TABLE}")
    wait_for(lambda: both(edge, f"route show table {TABLE}") == whole, "the repair")
    for verb in ("replace", "prepend"):
        edge.router.ip(f"route {verb} {BRANCH[4]} via {OUTSIDE[4]} table {TABLE}")
        edge.await_device(IN_BRANCH, "wg0")
        edge.router.ip(f"route del {BRANCH[4]} via {OUTSIDE[4]} table {TABLE}")
    edge.router.ip(f"route append {BRANCH[4]} via {OUTSIDE[4]} table {TABLE}",
                   f"route add fd02::/24 via {OUTSIDE[6]} table {TABLE}")
    edge.expect_sealed(IN_BRANCH)
    edge.tunnel.peers[0]["AllowedIPs"] = EVERYTHING
    edge.reload()
    edge.expect_dropped(IN_BRANCH)


def test_two_tunnels_may_have_one_prefix_in_different_tables(net):
    edge = Edge(net, EVERYTHING)
    other = Tunnel({"PrivateKey": KeyPair().private, "Table": TABLE},
                   [{"PublicKey": KeyPair().public, "AllowedIPs": EVERYTHING}])
    edge.gateway.tunnels["wg1"] = other
    edge.start()
    assert mark_of(edge) == hex(51820)
    other.interface["Table"] = 51820
    edge.reload("--release")
    assert mark_of(edge) == hex(51821)
    assert "wg0" not in both(edge, "route show table 51820")
    assert both(edge, "route show table 51820").count("default dev wg1") == 2
    edge.expect_sealed(AFAR)

    edge.gateway.tunnels["wg2"] = Tunnel({**other.interface}, other.peers)
    assert "routed into both wg2 and wg1" in edge.reload(check=False).stderr


def test_a_full_tunnel_changes_its_mark_without_a_leak(net):
    edge = Edge(net, EVERYTHING)
    edge.management_default()
    edge.tunnel.interface["FwMark"] = 1234
    edge.gateway.write()
    edge.gateway.command("guard")
    assert both(edge, "rule").count("not from all fwmark 0x4d2 lookup 1234") == 2
    edge.expect_dropped(AFAR)
    edge.start()

    monitor = edge.router.start(["ip", "monitor", "rule", "route"])
    wait_for(lambda: edge.router.ip("route replace 192.0.2.99 dev lo table 9",
                                    "route del 192.0.2.99 table 9") or "table 9" in monitor.log())
    edge.tunnel.interface["FwMark"] = 77
    assert edge.reload().stdout == "wg0: change FwMark\n"
    wait_for(lambda: monitor.log().count("fwmark 0x4d2") == 2, "the old rules to go")
    events = [line for line in monitor.log().splitlines() if "proto 77" in line]
    assert [line.startswith("Deleted") for line in events] == [False] * 6 + [True] * 6
    assert mark_of(edge) == hex(77) and both(edge, "route show table 1234") == ""
    edge.expect_sealed(AFAR)

    edge.router.run("wg syncconf wg0 /dev/stdin", input=edge.tunnel.stripped().text().replace(
        "FwMark = 77\n", ""))
    assert mark_of(edge) == hex(77)
    edge.expect_sealed(AFAR)

    edge.gateway.kill()
    del edge.tunnel.interface["FwMark"]
    edge.start()
    assert mark_of(edge) == hex(51820) and both(edge, "route show table 77") == ""
    assert both(edge, "rule").count("fwmark") == 2
    edge.expect_sealed(AFAR)


def test_a_default_route_in_the_main_table_is_guarded(net):
    edge = Edge(net, EVERYTHING)
    edge.ignore_dead_routes()
    edge.management_default(metric=100)
    edge.tunnel.interface["Table"] = "main"
    edge.gateway.write()
    edge.gateway.command("guard")
    edge.expect_dropped(AFAR)
    edge.start()
    for table in ("auto", "main"):
        edge.tunnel.interface["Table"] = table
        edge.reload()
        assert ("proto 77" in both(edge, "rule")) == (table == "auto")
        edge.expect_sealed(AFAR)
    edge.kill()
    edge.expect_dropped(AFAR)
    edge.tunnel.peers[0]["AllowedIPs"] = list(BRANCH.values())
    edge.start()
    edge.expect_dropped(AFAR)
    edge.reload("--release")
    edge.expect_clear(AFAR)
