# SPDX-License-Identifier: BSD-3-Clause
"""
BGP, BFD and ECMP with BIRD. Run with -s to see the outages.

No test asserts a time. BGP alone would take 4 minutes to notice a loss, which no test waits for.
"""

import itertools
import socket
import struct
import time

import pytest

from harness.flows import Flows
from harness.frames import Wire
from harness.networks import nft, wire_frames
from harness.routed import Routed
from harness.traffic import transfer
from harness.wait import wait_for

IP_RECVTTL, UDP_SEGMENT = 12, 103
BFD_ECHO = 3785
BULK = 1 << 18


def sealed_by(nodes, action):
    """The bytes that each of them seals meanwhile."""
    before = [node.gateway.peer()["tx_bytes"] for node in nodes]
    action()
    return [node.gateway.peer()["tx_bytes"] - count for node, count in zip(nodes, before)]


def check_sharing(net, routed, version):
    """Between the same two hosts, each gateway gets some flows, and each flow one gateway."""
    for side, site in enumerate([net.a, net.b]):
        receiver = site.other.host.udp(site.other.host_ip[version], 40000)
        wires = [Wire(site.other.router, lane[side].far.name) for lane in routed.lanes]
        for flow in range(40):
            sender = site.host.udp(site.host_ip[version])
            for _ in range(3):
                sender.sendto(b"flow %02d" % flow, receiver.getsockname())
                assert receiver.recv(100) == b"flow %02d" % flow
        first, second = ({frame[-7:] for frame in wire.drain_raw() if frame[-7:-2] == b"flow "}
                         for wire in wires)
        assert first and second and not first & second and len(first | second) == 40


def check_replies_by_the_other_way(net, routed, version):
    (a1, b1), (a2, b2) = routed.lanes
    pins = [(net.a.router, f"{net.b.host_ip[version]} via {a1.lan_ip[version]}"),
            (net.b.router, f"{net.a.host_ip[version]} via {b2.lan_ip[version]}")]
    for router, route in pins:
        router.ip(f"route add {route}")
    counts = sealed_by([a1, b2, a2, b1],
                       lambda: transfer(net.a.host, net.b.host, net.b.host_ip[version], BULK))
    assert [count >= BULK for count in counts] == [True, True, False, False]
    for router, route in pins:
        router.ip(f"route delete {route}")


def test_two_gateways_share_the_flows_and_take_over_from_each_other(net):
    routed = Routed(net, 2)
    first, second = routed.lanes
    for version in 4, 6:
        check_sharing(net, routed, version)
        check_replies_by_the_other_way(net, routed, version)
    flows = Flows(net.lab, net.a, net.b, 8)

    with flows.outage("a gateway is killed"):
        first[0].gateway.kill()
        routed.await_lanes([second])
    first[0].gateway.start()
    routed.await_lanes([first, second])

    with flows.outage("a tunnel is black-holed"):
        routed.switch.ip("link set a2 nomaster")  # its link stays up
        routed.await_lanes([first])
    assert second[0].bird.losses() and not second[0].gateway.show()["problem"]


@pytest.mark.long
def test_a_gateway_is_drained_and_a_tunnel_comes_back(net):
    routed = Routed(net, 2, "pipeline")
    first, second = routed.lanes
    flows = Flows(net.lab, net.a, net.b, 8)
    with flows.outage("a gateway is drained"):
        first[0].bird.ask("disable wg0")
        routed.await_lanes([second])
    with flows.outage("it returns"):
        first[0].bird.ask("enable wg0")
        routed.await_lanes([first, second])
    routed.switch.ip("link set a2 nomaster")
    routed.await_lanes([first])
    with flows.outage("a black hole ends"):
        routed.switch.ip("link set a2 master br0")
        routed.await_lanes([first, second])


def ttl_on_arrival(sender, receiver, address, port, ttl):
    level, send_with, report = (
        (socket.IPPROTO_IPV6, socket.IPV6_UNICAST_HOPS, socket.IPV6_RECVHOPLIMIT)
        if ":" in address else (socket.IPPROTO_IP, socket.IP_TTL, IP_RECVTTL))
    with receiver.udp(address, port) as far, sender.socket(far.family, far.type) as near:
        far.setsockopt(level, report, 1)
        near.setsockopt(level, send_with, ttl)
        near.sendto(b"from next door", far.getsockname())
        [(_, _, value)] = far.recvmsg(100, socket.CMSG_SPACE(4))[1]
    return struct.unpack("i", value)[0]


def check_ttls(net, near, far):
    """To BFD's echo port, which is urgent and which BIRD leaves free, and to any port."""
    for version, port, ttl in itertools.product([4, 6], [BFD_ECHO, 0], [1, 255]):
        for sender, receiver, address in [(near.host, far.host, far.tunnel_ip),
                                          (net.a.router, near.host, near.lan_ip),
                                          (near.host, net.a.router, near.router_ip)]:
            assert ttl_on_arrival(sender, receiver, address[version], port, ttl) == ttl


def test_the_fast_path_follows_bird_and_leaves_its_ttl_alone(net):
    routed = Routed(net, 1)
    [(near, far)] = routed.lanes
    check_ttls(net, near, far)
    for version, address, length in (4, "10.77.0.1", 24), (6, "fd77::1", 64):
        sender = net.a.host.udp(net.a.host_ip[version])

        def blackholed():
            near.gateway.forget_drops()
            sender.sendto(b"for nobody", (address, 9))
            return "blackhole" in near.gateway.new_drops()

        net.b.router.ip(f"address add {address}/{length} dev eth0")
        # The gateways' kernels do not forward, so only the fast path can carry this.
        wait_for(lambda: net.a.host.ping(address, timeout=1), "the new route")
        net.a.router.ip(f"route add {address} via {near.lan_ip[version]}")
        assert not blackholed()
        net.b.router.ip(f"address delete {address}/{length} dev eth0")
        wait_for(blackholed, "the recipe's guard to take the place of the route")

    near.bird.process.stop()
    assert near.host.ip_json("route show 10.0.0.0/8")[0]["type"] == "blackhole"


@pytest.mark.parametrize("mode", ["pipeline", pytest.param("single", marks=pytest.mark.long)])
def test_bgp_and_bfd_stay_up_while_the_data_path_is_overloaded(net, mode):
    """The switch discards the sealed flood, by its length, or the far end would shed too."""
    routed = Routed(net, 1, mode, Crypto="libsodium")
    [(near, far)] = routed.lanes
    wire_frames(near.host, "eth1")
    nft(routed.switch, """table netdev flood { chain sink {
        type filter hook ingress device a1 priority 0; udp length 280 drop; }; }""")
    flood = net.a.host.udp(net.a.host_ip[4])
    flood.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, 200)
    lan = net.a.router.udp(near.router_ip[4], BFD_ECHO), near.host.udp(near.lan_ip[4], BFD_ECHO)
    tunnel = tuple(node.host.udp(node.tunnel_ip[4], BFD_ECHO) for node in (near, far))
    ways = [lan, lan[::-1], tunnel, tunnel[::-1]]

    def burst():
        """
        BFD bears some loss, so probes take its ways to show that there is none. Waiting for them
        also keeps the port's own ring from overflowing, which would drop blindly.
        """
        for _ in range(500):
            flood.sendto(bytes(12000), ("10.2.0.99", 9))
        for sender, receiver in ways:
            sender.sendto(b"echo", receiver.getsockname())
        assert [receiver.recv(100) for _, receiver in ways] == [b"echo"] * len(ways)

    def sheds_for_half_a_second():
        near.gateway.forget_drops()
        end = time.monotonic() + 0.5
        while time.monotonic() < end:
            burst()
        return "overload" in near.gateway.new_drops()

    for _ in range(4):
        wait_for(sheds_for_half_a_second, "an overload")
    assert [bird.losses() for bird in routed.birds()] == [0] * 4
    nft(routed.switch, "flush ruleset")
    transfer(net.a.host, net.b.host, net.b.host_ip[4], BULK)
