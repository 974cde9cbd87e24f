# SPDX-License-Identifier: BSD-3-Clause
"""TAPs and TUNs stay until `moonlane down`, with what the operator has put on them."""

import pytest

from harness.edge import AFAR, BRANCH, IN_BRANCH, Edge
from harness.frames import datagram
from harness.wait import wait_for

ATTACH = """
import fcntl, os, struct
tun = open("/dev/net/tun", "r+b", buffering=0)
os.setuid(65534)
fcntl.ioctl(tun, 0x400454ca, struct.pack("16sH22x", b"wg0", 0x1001))
"""


def indexes(edge):
    return {link["ifname"]: link["ifindex"] for link in edge.router.ip_json("link")}


def addresses(edge, name):
    [link] = edge.router.ip_json(f"address show {name}")
    return {f"{each['local']}/{each['prefixlen']}" for each in link["addr_info"]}


def routed_by_hand(net, prefixes):
    edge = Edge(net, ["0.0.0.0/0", "::/0"])
    edge.tunnel.interface["Table"] = "off"
    edge.management_default()
    edge.start()
    edge.router.ip(*(f"route add {prefix} dev wg0" for prefix in prefixes))
    wait_for(lambda: edge.router.run("ip -6 route show type blackhole").stdout.count("\n") == 2)
    return edge


@pytest.mark.parametrize("ignoring", [False, True], ids=["plain", "ignore_routes_with_linkdown"])
@pytest.mark.parametrize("prefixes, target", [(BRANCH.values(), IN_BRANCH),
                                              (["0.0.0.0/0", "::/0"], AFAR)], ids=["site", "whole"])
def test_the_operators_routes_outlast_a_kill(net, prefixes, target, ignoring):
    edge = routed_by_hand(net, prefixes)
    if ignoring:
        edge.ignore_dead_routes()
    edge.router.ip("address add 10.1.0.99/24 dev lan0", "link set wg0 alias mine")
    before = indexes(edge), addresses(edge, "lan0"), addresses(edge, "wg0")
    edge.expect_sealed(target)
    edge.kill()
    edge.expect_dropped(target)
    edge.start()
    edge.expect_sealed(target)
    assert (indexes(edge), addresses(edge, "lan0"), addresses(edge, "wg0")) == before

    edge.gateway.stop()
    edge.gateway.command("down")
    assert not {"lan0", "wan0", "wg0"} & edge.router.interfaces()


def test_their_guards_go_only_by_the_operators_will(net):
    edge = routed_by_hand(net, BRANCH.values())
    routes = [f"{prefix} dev wg0" for prefix in BRANCH.values()]
    edge.router.ip("link set wg0 mtu 1200", "link set wg0 mtu 1420")  # which takes IPv6 away
    wait_for(lambda: edge.gateway.show()["guards"] == [BRANCH[6]])
    edge.router.ip("link set wg0 down")
    wait_for(lambda: "wg0 is set down" in edge.gateway.command("doctor", check=False).stdout)
    edge.router.ip("link set wg0 up")
    wait_for(lambda: edge.gateway.show()["guards"] == list(BRANCH.values()))
    edge.expect_dropped(IN_BRANCH)
    edge.router.ip(*(f"route add {route}" for route in routes))
    edge.await_device(IN_BRANCH, "wg0")
    edge.expect_sealed(IN_BRANCH)

    edge.gateway.stop()
    edge.reboot()
    edge.start()
    edge.expect_dropped(IN_BRANCH)
    edge.router.ip(*(f"route add {route}" for route in routes))
    wait_for(lambda: edge.gateway.show()["guards"] == [])
    edge.router.ip(*(f"route delete {route}" for route in routes))
    edge.await_device(IN_BRANCH, "wan0")
    edge.expect_clear(IN_BRANCH)


def test_what_the_files_no_longer_say_goes_at_the_start(net):
    edge = Edge(net)
    gateway = edge.start()
    gateway.kill()
    gateway.ports[0].update(Name="lan1")
    gateway.ports[1].update(Address=["192.0.2.1/25", "2001:db8::9/64"], Gateway="192.0.2.7")
    edge.tunnel.interface["Address"] = ["10.9.0.5/24", "fd09::1/80"]
    edge.start()
    assert "lan0" not in edge.router.interfaces()
    assert {each for each in addresses(edge, "wan0") | addresses(edge, "wg0")
            if not each.startswith("fe80")} == {"192.0.2.1/25", "2001:db8::9/64", "10.9.0.5/24",
                                                "fd09::1/80"}
    assert [route["gateway"] for version in (4, 6)
            for route in edge.router.ip_json(f"-{version} route show default")] == ["192.0.2.7"]


@pytest.mark.parametrize("cause", ["kill", "cable"])
def test_a_wan_without_carrier_gives_up_the_default_route(net, cause):
    edge = Edge(net)
    edge.management_default()
    edge.start()
    edge.await_device(AFAR, "wan0")
    if cause == "kill":
        edge.gateway.kill()
    else:
        net.b.router.ip("link set eth1 down")
    edge.await_device(AFAR, "eth2")


@pytest.mark.parametrize("cause", ["cable", "ignoring", "down"])
def test_a_lan_without_carrier_lets_no_opened_packet_take_it(net, cause):
    edge = Edge(net)
    if cause == "ignoring":
        edge.ignore_dead_routes()
    edge.start()
    targets = [net.a.host_ip]
    if cause == "down":
        edge.router.ip("link set lan0 down")
    else:
        edge.router.ip(f"route add 10.1.9.0/24 via {net.a.host_ip[4]}",
                       f"route add fd01:9::/64 via {net.a.host_ip[6]}")
        targets.append({4: "10.1.9.2", 6: "fd01:9::2"})
        net.a.host.ip("link set eth0 down")
        wait_for(lambda: "linkdown" in edge.router.run("ip route show dev lan0").stdout)
    edge.reload("--release")  # by which the fast path has caught up
    marks = set()
    for target in targets:
        for version, address in target.items():
            marks.add(mark := edge.mark())
            edge.peer.send_packet(datagram(IN_BRANCH[version], address, mark))
    later = edge.mark()
    edge.peer.send_packet(datagram(IN_BRANCH[4], AFAR[4], later))
    wait_for(lambda: edge.in_clear({later}))
    assert edge.in_clear(marks) == set()


def test_no_other_user_can_attach_to_what_stays(net):
    edge = Edge(net)
    edge.start().stop()
    attempt = edge.router.run(["/usr/bin/python3", "-c", ATTACH], check=False)
    assert "wg0" in edge.router.interfaces() and "PermissionError" in attempt.stderr
