# SPDX-License-Identifier: BSD-3-Clause
"""Routes through the management interface, which wait for a better one to fail."""

from harness.edge import BRANCH, HALVES, IN_BRANCH, OUTSIDE, Edge
from harness.frames import datagram
from harness.wait import wait_for


def add_fallbacks(edge, prefixes):
    edge.router.ip(*(f"route add {prefix} via {OUTSIDE[6 if ':' in prefix else 4]} metric 2000"
                     for prefix in prefixes))


def test_none_takes_over_from_the_operators_route(net):
    edge = Edge(net)
    edge.tunnel.interface["Table"] = "off"
    edge.ignore_dead_routes()
    add_fallbacks(edge, BRANCH.values())
    edge.start()
    edge.router.ip(*(f"route add {prefix} dev wg0" for prefix in BRANCH.values()))
    wait_for(lambda: BRANCH[6] in edge.router.run("ip -6 route show type blackhole").stdout)
    edge.expect_sealed(IN_BRANCH)
    edge.kill()
    edge.expect_dropped(IN_BRANCH)


def test_half_a_default_route_takes_no_removed_prefix(net):
    edge = Edge(net)
    add_fallbacks(edge, HALVES)
    edge.start()
    edge.tunnel.peers = []
    edge.reload()
    edge.expect_dropped(IN_BRANCH)


def test_half_a_default_route_takes_no_packet_for_a_dead_lan(net):
    """Only in IPv4 does the host's ignore_routes_with_linkdown override that of the TAP."""
    edge = Edge(net)
    edge.ignore_dead_routes()
    add_fallbacks(edge, HALVES)
    net.a.host.ip("link set eth0 down")
    gateway = edge.start()
    edge.await_device({4: net.a.host_ip[4]}, "eth2")

    def refused():
        edge.peer.send_packet(datagram(IN_BRANCH[4], net.a.host_ip[4], b"opened"))
        return gateway.new_drops().get("unreachable")
    wait_for(refused, "an opened packet to be refused")
    assert not edge.in_clear([b"opened"])
