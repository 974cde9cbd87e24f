# SPDX-License-Identifier: BSD-3-Clause
"""A router's ICMP errors, ECN, and the IDs of the packets that it makes."""

import socket
import time

import pytest
from scapy.layers.inet import ICMP, IP, UDP
from scapy.layers.inet6 import ICMPv6DestUnreach, IPv6
from scapy.layers.l2 import Ether

from harness import protocol
from harness.frames import Wire, datagram, payload_of
from harness.networks import (LAYER, NO_HOST, NO_ROUTE, TTL_EXPIRED, is_icmp, provoke,
                              wire_frames)
from harness.topology import LISTEN_PORT

NOT_ECT, ECT1, ECT0, CE = range(4)
# The inner and outer fields that change the inner one: RFC 6040, figure 4.
MARKED = {(ECT0, ECT1): ECT1, (ECT0, CE): CE, (ECT1, CE): CE}
PROHIBITED = {4: (3, 13), 6: (1, 1)}


def test_traceroute_shows_each_hop_from_either_side(net, mode):
    gateway, _ = net.with_wireguard_go(mode)
    for version in 4, 6:
        for site in net.a, net.b:
            other = site.other
            lines = site.host.run(f"traceroute -n -q 1 -N 1 -w 15 {other.host_ip[version]}").stdout
            assert [line.split()[1] for line in lines.splitlines()[1:]] == [
                site.lan_ip[version], other.tunnel_ip[version], other.host_ip[version]]
    gateway.expect_drops(ttl_expired=4)


def test_what_cannot_be_delivered_draws_its_error(net, mode):
    far = net.b.tunnel(calls=False)
    far.peers[0]["AllowedIPs"] += ["10.77.0.0/16", "fd77::/16"]
    net.b.wireguard_go(far)
    near = net.a.tunnel()
    near.peers.append({"Name": "nowhere", "PublicKey": bytes(range(32)),
                       "AllowedIPs": ["10.8.0.0/24", "fd08::/64"]})
    gateway = net.a.gateway(mode, near).start()
    a, b = net.a, net.b
    assert a.host.ping(b.host_ip[4])
    for version, no_peer, no_endpoint, no_route in ((4, "10.9.0.77", "10.8.0.1", "10.77.0.1"),
                                                    (6, "fd09::77", "fd08::1", "fd77::1")):
        for address in no_peer, no_endpoint:
            assert provoke(a.host, a.host_ip[version], address)[:2] == (NO_HOST[version],
                                                                        a.lan_ip[version])
            assert provoke(a.router, a.tunnel_ip[version], address)[0] == NO_HOST[version]
        for address, ttl, error in (no_peer, 64, NO_HOST), (no_route, 64, NO_ROUTE), (
                no_peer, 2, TTL_EXPIRED):
            b.router.ip(f"route replace {address} dev wg0")
            # Not ::/0, which would let the far kernel's multicast reports into the tunnel.
            b.router.run(f"wg set wg0 peer {gateway.show()['tunnels'][0]['public_key']} "
                         "allowed-ips 10.0.0.0/8,fd00::/8")
            assert provoke(b.host, b.host_ip[version], address, ttl=ttl)[:2] == (
                error[version], a.tunnel_ip[version])
    gateway.expect_drops(no_peer=6, no_endpoint=4, unreachable=2, ttl_expired=2)


@pytest.mark.parametrize("router", ["linux", "single", "pipeline"])
def test_a_route_that_refuses_answers_as_in_linux(net, router):
    a, b = net.a, net.b
    cases = [("unreachable", 4, "10.71.0.1", NO_HOST), ("unreachable", 6, "fd71::1", NO_ROUTE),
             ("prohibit", 4, "10.72.0.1", PROHIBITED), ("prohibit", 6, "fd72::1", PROHIBITED)]
    a.router.ip(*(f"route add {kind} {target}" for kind, _, target, _ in cases))
    far = b.tunnel(calls=False)
    far.peers[0]["AllowedIPs"] += [target for _, _, target, _ in cases]
    b.wireguard_go(far)
    gateway = None if router == "linux" else a.gateway(router).start()
    if not gateway:
        a.wireguard_go()
    assert a.host.ping(b.host_ip[4])
    for _, version, target, error in cases:
        for site in a, b:
            assert provoke(site.host, site.host_ip[version], target)[0] == error[version]
    if gateway:
        gateway.expect_drops(unreachable=8)


def test_an_error_goes_to_the_peer_wherever_its_source_is_routed(net, mode):
    peer = net.b.scripted_peer()
    gateway = net.a.gateway(mode)
    gateway.ports[1]["Gateway"] = net.b.wan_ip[4]
    gateway.tunnels["wg0"].interface["Table"] = "off"
    gateway.start()
    peer.accept()
    wan = Wire(net.b.router, "eth1")
    for target in net.a.host_ip[4], "10.9.0.77":  # tx refuses the one, and rx the other
        peer.send_packet(datagram(net.b.host_ip[4], target, b"quoted", ttl=1))
        error = peer.receive_packet()
        assert (error.dst, error[ICMP].type) == (net.b.host_ip[4], TTL_EXPIRED[4][0])
        assert b"quoted" in bytes(error)
    assert not any(b"quoted" in frame for frame in wan.drain_raw())


def test_errors_are_rate_limited_and_never_answer_errors(net, mode):
    gateway, _ = net.with_wireguard_go(mode)
    lan, mac = Wire(net.a.host, "eth0"), net.a.router.mac("lan0")
    near, far = net.a.host_ip, net.b.host_ip
    for packet in (IP(src=near[4], dst=far[4], ttl=1) / ICMP(type=3) / datagram(far[4], near[4]),
                   IP(src=near[4], dst=far[4], ttl=1, frag=100, proto=17) / bytes(8),
                   IPv6(src=near[6], dst=far[6], hlim=1) / ICMPv6DestUnreach()
                   / datagram(far[6], near[6])):
        lan.send_ip(mac, packet)
    lan.send_ip(mac, datagram(near[4], far[4], b"answer this", ttl=1))
    assert b"answer this" in bytes(lan.expect(is_icmp))
    gateway.expect_drops(ttl_expired=4)

    frame = bytes(Ether(src=lan.mac, dst=mac) / datagram(near[4], far[4], b"flood", ttl=1))
    start = time.monotonic()
    for _ in range(1000):
        lan.send(frame)
    gateway.expect_drops(ttl_expired=1000)
    answers = sum(b"flood" in frame for frame in lan.drain_raw())
    assert 49 <= answers <= 50 + 1000 * (time.monotonic() - start)


def ecn_field(version, ecn):
    return {"tos" if version == 4 else "tc": ecn}


def class_of(packet):
    return packet.tos if packet.version == 4 else packet.tc


@pytest.mark.parametrize("outer", [4, 6])
def test_ecn_is_copied_outward_and_congestion_inward(net, mode, outer):
    gateway, peer = net.with_scripted_peer(mode, outer)
    lan, wan = Wire(net.a.host, "eth0"), Wire(net.b.router, "eth1")
    net.a.host.udp("::", 40000)
    for inner in 4, 6:
        near, far = net.a.host_ip[inner], net.b.host_ip[inner]
        for ecn in NOT_ECT, ECT1, ECT0, CE:
            marked = ecn_field(inner, 0xb8 | ecn)
            lan.send_ip(net.a.router.mac("lan0"), datagram(near, far, **marked))
            assert class_of(peer.receive_packet()) == 0xb8 | ecn
            sealed = wan.expect(lambda frame: UDP in frame and len(payload_of(frame)) > 32)
            assert class_of(sealed[LAYER[outer]]) == (ECT0 if ecn == CE else ecn)

            for outer_ecn in NOT_ECT, ECT1, ECT0, CE:
                wan.send_ip(net.a.router.mac("wan0"), datagram(
                    net.b.wan_ip[outer], net.a.wan_ip[outer],
                    peer.session.seal(datagram(far, near, b"in", **marked)), LISTEN_PORT,
                    LISTEN_PORT, **ecn_field(outer, outer_ecn)))
                expected = datagram(far, near, b"in", **ecn_field(
                    inner, 0xb8 | MARKED.get((ecn, outer_ecn), ecn)))
                setattr(expected, "ttl" if inner == 4 else "hlim", 63)
                assert bytes(lan.expect(lambda frame: UDP in frame).payload) == bytes(expected)
    gateway.expect_drops()


def test_ecn_crosses_a_stock_peer(net, mode):
    net.with_wireguard_go(mode)
    for site in net.a, net.b:
        wire = Wire(site.other.host, "eth0")
        sock = site.host.udp(site.host_ip[4])
        sock.setsockopt(socket.SOL_IP, socket.IP_TOS, 0xb8 | ECT1)
        sock.sendto(b"marked", site.other.host.udp(site.other.host_ip[4]).getsockname())
        assert wire.expect(lambda frame: b"marked" in bytes(frame))[IP].tos == 0xb8 | ECT1


def test_outer_packets_differ_in_their_ids(net, mode):
    wire_frames(net.a.router, "eth1")
    gateway, peer = net.with_scripted_peer(mode)
    wan = Wire(net.b.router, "eth1")
    for _ in range(4):
        peer.connect()
    responses = wan.drain(lambda frame: UDP in frame
                          and protocol.kind_of(payload_of(frame)) == protocol.RESPONSE)
    assert len(responses) == 4
    assert len({frame[IP].id for frame in responses}) >= 3  # they are random
