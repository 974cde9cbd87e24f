# SPDX-License-Identifier: BSD-3-Clause
"""The harness against wireguard-go alone. If these fail, the fault is not moonlane's."""

import os

import pytest
from scapy.layers.inet import UDP
from scapy.layers.l2 import Dot1Q, Ether

from harness import protocol
from harness.frames import Wire, datagram, payload_of
from harness.traffic import transfer


@pytest.mark.parametrize("version", [4, 6])
def test_the_sites_carry_traffic(net, version):
    net.a.wireguard_go(net.a.tunnel(outer=version))
    net.b.wireguard_go(net.b.tunnel(calls=False))
    assert net.a.host.ping(net.b.host_ip[version])
    transfer(net.a.host, net.b.host, net.b.host_ip[version])


def test_a_capture_sees_clear_text(net):
    for site in net.a, net.b:
        site.plain_router()
        site.router.ip(f"route add default via {site.other.wan_ip[4]}")
    wan = Wire(net.b.router, "eth1")
    transfer(net.a.host, net.b.host, net.b.host_ip[4], size=10000, marker=b"in the clear")
    assert any(b"in the clear" in frame for frame in wan.drain_raw())


def test_a_capture_keeps_vlan_tags(net):
    near, far = Wire(net.a.router, "eth1"), Wire(net.b.router, "eth1")
    frame = Ether(src=near.mac, dst=far.mac) / Dot1Q(vlan=7) / datagram("10.7.0.1", "10.7.0.2")
    near.send(frame)
    assert bytes(far.expect(lambda seen: UDP in seen)) == bytes(frame)


def test_the_scripted_peer_initiates(net):
    key = os.urandom(32)
    net.a.wireguard_go(net.a.tunnel(calls=False, PresharedKey=key))
    peer = net.b.scripted_peer(preshared_key=key)
    sock = net.a.host.udp(net.a.host_ip[4], 40000)
    for _ in range(2):
        session = peer.connect()
        peer.send_packet(datagram(net.b.host_ip[4], net.a.host_ip[4], b"question"))
        question, source = sock.recvfrom(100)
        sock.sendto(b"answer", source)
        answer = peer.receive_data()
        assert (question, payload_of(answer.packet)) == (b"question", b"answer")
        assert answer.session is session


def test_the_scripted_peer_responds_and_gives_cookies(net):
    peer = net.b.scripted_peer()
    net.a.wireguard_go()
    net.a.host.udp(net.a.host_ip[4]).sendto(b"first", (net.b.host_ip[4], 40000))
    cookie = os.urandom(16)
    peer.send(protocol.cookie_reply(peer.receive(protocol.INITIATION), peer.keys.public, cookie))
    retry = peer.receive(protocol.INITIATION)
    assert retry == protocol.with_macs(retry[:-32], peer.keys.public, cookie)
    peer.respond(retry)
    assert payload_of(peer.receive_packet()) == b"first"
