# SPDX-License-Identifier: BSD-3-Clause
"""The gateway as a host on its links, and as one hop of a route."""

from scapy.layers.inet import IP
from scapy.layers.l2 import ARP, Ether

from harness.frames import Wire, datagram, payload_of
from harness.traffic import transfer


def test_it_answers_arp_once_with_the_devices_mac(net, mode):
    net.a.gateway(mode, net.a.tunnel(calls=False)).start()
    mac = net.a.router.mac("eth0")
    assert net.a.router.mac("lan0") == mac

    lan = Wire(net.a.host, "eth0")
    for asker in "10.1.0.77", "10.1.0.78":
        lan.send(Ether(src=lan.mac, dst="ff:ff:ff:ff:ff:ff")
                 / ARP(hwsrc=lan.mac, psrc=asker, pdst=net.a.lan_ip[4]))
        reply = lan.expect(lambda frame: ARP in frame)[ARP]
        assert (reply.op, reply.hwsrc, reply.psrc, reply.pdst) == (2, mac, net.a.lan_ip[4], asker)


def test_it_is_reached_on_each_link_and_through_the_tunnel(net, mode):
    gateway, _ = net.with_wireguard_go(mode)
    assert net.a.host.ping(net.a.lan_ip[4])
    assert net.b.router.ping(net.a.wan_ip[4])
    assert net.b.host.ping(net.a.tunnel_ip[4])
    assert net.a.router.ping(net.b.host_ip[4])
    gateway.expect_drops()
    transfer(net.a.host, net.a.router, net.a.lan_ip[4], size=100_000)


def test_it_forwards_as_a_router(net, mode):
    _, peer = net.with_scripted_peer(mode)
    near, far = net.a.host_ip[4], net.b.host_ip[4]
    lan = Wire(net.a.host, "eth0")

    lan.send_ip(net.a.router.mac("lan0"), datagram(near, far, b"out", ttl=9))
    assert peer.receive_data().plain == bytes(datagram(near, far, b"out", ttl=8)) + bytes(1)

    peer.send_packet(datagram(far, near, b"in", ttl=9))
    frame = lan.expect(lambda frame: IP in frame)
    assert (frame.src, frame.dst) == (net.a.router.mac("lan0"), lan.mac)
    assert bytes(frame[IP])[:30] == bytes(datagram(far, near, b"in", ttl=8))
    assert payload_of(frame) == b"in"
