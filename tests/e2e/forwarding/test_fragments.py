# SPDX-License-Identifier: BSD-3-Clause
"""Outer fragments: those that peers send, and those that the gateway must send itself."""

import itertools
import os
import struct

import pytest
from scapy.layers.inet import IP, UDP, fragment
from scapy.layers.inet6 import IPv6, IPv6ExtHdrFragment, fragment6
from scapy.layers.l2 import Ether

from harness.frames import Wire, datagram
from harness.networks import carries, slow, wire_frames
from harness.topology import LISTEN_PORT
from harness.traffic import transfer
from harness.wait import wait_for

IDS = itertools.count(1)
NOT_ECT, ECT1, ECT0, CE = range(4)


def pieces(net, outer, message, port=LISTEN_PORT):
    """The frames that carry a datagram from b to a, in fragments of 400 bytes."""
    source, destination = net.b.wan_ip[outer], net.a.wan_ip[outer]
    udp = UDP(sport=LISTEN_PORT, dport=port) / message
    if outer == 4:
        packets = fragment(IP(src=source, dst=destination, id=next(IDS)) / udp, 400)
    else:
        packets = fragment6(IPv6(src=source, dst=destination) / IPv6ExtHdrFragment(id=next(IDS))
                            / udp, 448)
    ether = Ether(src=net.b.router.mac("eth1"), dst=net.a.router.mac("wan0"))
    return [bytes(ether / packet) for packet in packets]


def sealed(net, peer, payload):
    return peer.session.seal(datagram(net.b.host_ip[4], net.a.host_ip[4], payload))


@pytest.mark.parametrize("outer", [4, 6])
def test_both_ends_have_too_high_an_mtu(net, mode, outer):
    for site in net.a, net.b:
        site.host.ip("link set eth0 mtu 9000")
        wire_frames(site.router, "eth1")
    net.b.router.ip("link set eth0 mtu 9000")
    far, near = net.b.tunnel(calls=False), net.a.tunnel(outer=outer)
    far.interface["MTU"] = near.interface["MTU"] = 9000
    net.b.wireguard_go(far)
    gateway = net.a.gateway(mode, near)
    gateway.ports[0]["MTU"] = 9000
    gateway.start()
    wan = Wire(net.b.router, "eth1", outgoing=True)
    for site, version, size in itertools.product((net.a, net.b), (4, 6),
                                                 (1421, 1441, 1500, 2000, 2100, 9000)):
        carries(site, site.other, version, size)
    transfer(net.a.host, net.b.host, net.b.host_ip[6], 200_000)
    assert max(map(len, wan.drain_raw())) <= 1514
    gateway.expect_drops()


@pytest.mark.parametrize("outer", [4, 6])
def test_fragments_come_in_any_order(net, mode, outer):
    gateway, peer = net.with_scripted_peer(mode, outer)
    wan, sock = Wire(net.b.router, "eth1"), net.a.host.udp(net.a.host_ip[4], 40000)
    for order in itertools.permutations(range(3)):
        payloads = [os.urandom(1000), os.urandom(1001)]
        first, second = (pieces(net, outer, sealed(net, peer, payload)) for payload in payloads)
        for index in order:
            wan.send(first[index])
            wan.send(second[index])
        assert [sock.recv(2000), sock.recv(2000)] == payloads
    gateway.expect_drops()

    frames = pieces(net, outer, sealed(net, peer, bytes(1000)))
    for index in 0, 0, 2, 1:
        wan.send(frames[index])
    assert sock.recv(2000) == bytes(1000)
    gateway.expect_drops(reassembly=1)

    # A datagram that is not for a tunnel is the kernel's.
    own, payload = net.a.router.udp(net.a.wan_ip[outer], 5000), os.urandom(3000)
    for frame in reversed(pieces(net, outer, payload, port=5000)):
        wan.send(frame)
    assert own.recv(4000) == payload
    gateway.expect_drops()


@pytest.mark.parametrize("outer", [4, 6])
def test_a_mark_on_any_fragment_reaches_the_inner_packet(net, mode, outer):
    gateway, peer = net.with_scripted_peer(mode, outer)
    wan, lan = Wire(net.b.router, "eth1"), Wire(net.a.host, "eth0")
    net.a.host.udp(net.a.host_ip[4], 40000)

    def send(*marks):
        inner = datagram(net.b.host_ip[4], net.a.host_ip[4], bytes(1000), tos=ECT0)
        for raw, mark in zip(pieces(net, outer, peer.session.seal(inner)), marks, strict=True):
            frame = Ether(raw)
            setattr(frame.payload, "tos" if outer == 4 else "tc", mark)
            if outer == 4:
                del frame[IP].chksum
            wan.send(frame)

    for marks, expected in [((ECT1, ECT1, ECT1), ECT1), ((ECT1, ECT0, ECT0), ECT1),
                            ((ECT0, ECT0, ECT1), ECT1), ((ECT0, CE, ECT1), CE),
                            ((ECT0, ECT0, ECT0), ECT0), ((NOT_ECT, NOT_ECT, NOT_ECT), ECT0)]:
        send(*marks)
        assert lan.expect(lambda frame: UDP in frame)[IP].tos == expected
    send(NOT_ECT, NOT_ECT, CE)
    send(ECT0, ECT0, NOT_ECT)
    gateway.expect_drops(reassembly=6)


@slow
def test_a_flood_of_orphans_is_bounded_and_harms_nothing(net, mode):
    gateway, peer = net.with_scripted_peer(mode)
    wan, sock = Wire(net.b.router, "eth1"), net.a.host.udp(net.a.host_ip[4], 40000)
    free = gateway.show()["buffers"]["free"]
    orphans, most = pieces(net, 6, bytes(2000))[:4], 0
    for batch in range(40):
        for number in range(100 * batch, 100 * batch + 100):
            for frame in orphans:
                wan.send(frame[:58] + struct.pack("!I", number) + frame[62:])
        peer.send(sealed(net, peer, b"whole"))
        assert sock.recv(2000) == b"whole"
        for frame in pieces(net, 4, sealed(net, peer, bytes(1000))):
            wan.send(frame)
        assert sock.recv(2000) == bytes(1000)
        if batch % 10 == 9:
            most = max(most, gateway.show()["buffers"]["held"])
    assert 0 < most <= 1024
    gateway.expect_drops(reassembly=16_000)
    wait_for(lambda: gateway.show()["buffers"]["free"] >= free, "all buffers to come back")
