# SPDX-License-Identifier: BSD-3-Clause
"""IPv6 inside the tunnel and outside it."""

import pytest
from scapy.layers.inet import UDP
from scapy.layers.inet6 import (IPv6, IPv6ExtHdrDestOpt, IPv6ExtHdrFragment, IPv6ExtHdrHopByHop,
                                IPv6ExtHdrRouting, PadN)

from harness.frames import Wire, datagram
from harness.networks import carries, kernel_packets
from harness.topology import LISTEN_PORT
from harness.traffic import transfer


@pytest.mark.parametrize("outer", [4, 6])
def test_both_families_cross_either_in_the_fast_path(net, mode, outer):
    gateway, stock = net.with_wireguard_go(mode, outer)
    assert net.a.wan_ip[outer] in stock.show("endpoints")
    for inner in 4, 6:
        transfer(net.a.host, net.b.host, net.b.host_ip[inner], 300_000)
        for site in net.a, net.b:
            carries(site, site.other, inner, 1420)
    assert gateway.peer()["tx_packets"] > 400
    # The kernel has seen little more than neighbour discovery, which the transfers needed.
    assert sum(kernel_packets(net.a.router, name) for name in ("lan0", "wan0", "wg0")) < 80
    [neighbour] = net.a.router.ip_json(f"neighbour show {net.a.host_ip[6]}")
    assert (neighbour["dev"], neighbour["lladdr"]) == ("lan0", net.a.host.mac("eth0"))
    gateway.expect_drops()


def test_a_tunnel_has_a_link_local_address_that_works(net, mode):
    far = net.b.tunnel(calls=False)
    far.interface["Address"].append("fe80::b/64")
    far.peers[0]["AllowedIPs"].append("fe80::/64")
    net.b.wireguard_go(far)
    near = net.a.tunnel()
    near.peers[0]["AllowedIPs"].append("fe80::b/128")
    net.a.gateway(mode, near).start()
    [link] = net.a.router.ip_json("address show wg0")
    [own] = [address["local"] for address in link["addr_info"] if address["scope"] == "link"]
    assert net.a.router.ping("fe80::b%wg0")
    assert net.b.router.ping(f"{own}%wg0", "-I fe80::b%wg0")


def test_extension_headers_pass_unchanged(net, mode):
    gateway, _ = net.with_wireguard_go(mode)
    options = IPv6ExtHdrDestOpt(options=[PadN(optdata=bytes(4))])
    chains = [IPv6ExtHdrHopByHop(), options, IPv6ExtHdrFragment(id=7),
              IPv6ExtHdrHopByHop() / options / IPv6ExtHdrRouting(type=253) / options]
    for site in net.a, net.b:
        here, there = Wire(site.host, "eth0"), Wire(site.other.host, "eth0")
        sock = site.other.host.udp(site.other.host_ip[6], 40000)
        for chain in chains:
            packet = (IPv6(src=site.host_ip[6], dst=site.other.host_ip[6], tc=0xb8, fl=0x12345)
                      / chain / UDP(sport=40000, dport=40000) / b"behind headers")
            here.send_ip(site.router.mac("eth0"), packet)
            arrived = there.expect(lambda frame: b"behind headers" in bytes(frame))
            packet.hlim -= 2
            assert bytes(arrived[IPv6]) == bytes(packet)
            assert sock.recv(100) == b"behind headers"
    gateway.expect_drops()


def test_a_message_is_taken_from_behind_outer_extension_headers(net, mode):
    gateway, peer = net.with_scripted_peer(mode, outer=6)
    sock = net.a.host.udp(net.a.host_ip[4], 40000)
    message = peer.session.seal(datagram(net.b.host_ip[4], net.a.host_ip[4], b"uncovered"))
    Wire(net.b.router, "eth1").send_ip(
        net.a.router.mac("wan0"),
        IPv6(src=net.b.wan_ip[6], dst=net.a.wan_ip[6]) / IPv6ExtHdrHopByHop() / IPv6ExtHdrDestOpt()
        / UDP(sport=LISTEN_PORT, dport=LISTEN_PORT) / message)
    assert sock.recv(100) == b"uncovered"
    gateway.expect_drops()
