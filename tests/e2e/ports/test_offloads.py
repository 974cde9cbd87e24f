# SPDX-License-Identifier: BSD-3-Clause
"""
Whatever GRO or a sender's offloads have merged on a kernel interface arrives in pieces.

Each test also checks that the kernel did hand the gateway a merged frame.
"""

import os
import socket
import struct

import pytest
from scapy.layers.inet import TCP, UDP
from scapy.layers.l2 import GRE, Ether
from scapy.layers.vxlan import VXLAN

from harness.frames import Wire, ip
from harness.traffic import receive_many, tcp_pair, transfer
from harness.wait import wait_for

MSS = 1000
OVERLAY = {4: ("172.16.0.1", "172.16.0.2"), 6: ("fd16::1", "fd16::2")}
VXLAN_PORT = 4789
UDP_SEGMENT = 103
FAMILIES = [(4, 4), (4, 6), (6, 4), (6, 6)]


def ethernet():
    return Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")


def vxlan(**udp):
    return UDP(sport=50000, dport=VXLAN_PORT, **udp) / VXLAN(flags=8, vni=7) / ethernet()


# What lies between the two IP headers.
CARRIERS = {
    "ip": lambda: None,
    "gre": GRE,
    "gre-key-checksum": lambda: GRE(key_present=1, key=0x45000000, chksum_present=1),
    "gre-ethernet": lambda: GRE(proto=0x6558) / ethernet(),
    "vxlan": vxlan,
    "vxlan-no-checksum": lambda: vxlan(chksum=0),
}


def needs_linux(*release):
    running = tuple(int(part) for part in os.uname().release.split(".")[:2])
    if running < release:
        pytest.skip(f"needs Linux {release[0]}.{release[1]}")


def longest(wire):
    return max(map(len, wire.drain_raw()))


def merge_on_arrival(site, features=""):
    """Makes the gateway's veth merge as a NIC does. With no interrupts to moderate, it waits."""
    site.host.run("ethtool -K eth0 tx off")
    site.router.run(f"ethtool -K eth0 gro on {features}")
    site.router.path("/sys/class/net/eth0/gro_flush_timeout").write_text("5000000")


def link_set(host, interface, **attributes):
    """Sets limits of BIG TCP through netlink, since Debian 12's `ip` knows only IPv6's."""
    numbers = {"gso6": 41, "gro6": 58, "gso4": 63, "gro4": 64}
    index = int(host.path(f"/sys/class/net/{interface}/ifindex").read_text())
    body = struct.pack("4xi8x", index) + b"".join(
        struct.pack("HHI", 8, numbers[name], value) for name, value in attributes.items())
    sock = host.socket(socket.AF_NETLINK, socket.SOCK_RAW)
    sock.send(struct.pack("IHH8x", 16 + len(body), 19, 5) + body)  # RTM_SETLINK, with an answer
    assert struct.unpack_from("i", sock.recv(4096), 16) == (0,)


def stream(net, outer, inner, carrier, count, udp=False):
    """The packets of one flow from site a to site b. Without `outer` they are in no tunnel."""
    def header(version, source, destination, number):
        return ip(source, destination, **({"id": number, "flags": "DF"} if version == 4 else {}))

    for number in range(count):
        transport = UDP(sport=1, dport=2) if udp else TCP(seq=number * MSS, flags="A")
        packet = transport / os.urandom(MSS)
        if outer:
            packet = header(inner, *OVERLAY[inner], 100 + number) / packet
            between = CARRIERS[carrier]()
            packet = packet if between is None else between / packet
        version = outer or inner
        yield header(version, net.a.host_ip[version], net.b.host_ip[version], number) / packet


def expect_forwarded(net, peer, packets):
    """Sends them on the LAN. The peer must get the same bytes, one hop older."""
    wire, arrivals = Wire(net.a.host, "eth0"), Wire(net.a.router, "eth0")
    link = Ether(src=wire.mac, dst=net.a.router.mac("eth0"))
    frames, expected = [], []
    for packet in packets:
        frames.append(bytes(link / packet))
        setattr(packet, "ttl" if packet.version == 4 else "hlim", 63)
        expected.append(bytes(packet))

    def merged():  # GRO gives up on a sender that is held up
        for frame in frames:
            wire.send(frame)
        for packet in expected:
            assert peer.receive_data().plain[:len(packet)] == packet
        return longest(arrivals) > 2 * MSS

    wait_for(merged, "GRO to merge the frames")


def expect_none_refused(net, gateway):
    """TCP hides losses. A device's counters are read now and then, along with its link state."""
    net.a.host.ip("link set eth0 down")
    wait_for(lambda: not gateway.port("lan0")["link"], "fresh counters")
    port = gateway.port("lan0")
    assert port["rx_errors"] == port["rx_missed"] == 0


def own_vxlan(host):
    """GRO looks into VXLAN only on a host that has such a device."""
    host.ip(f"link add vx up type vxlan external dstport {VXLAN_PORT} udp6zerocsumrx")


@pytest.mark.parametrize("carrier", CARRIERS)
def test_tcp_in_a_tunnel_that_gro_has_merged_arrives(net, carrier):
    own_vxlan(net.a.router)
    merge_on_arrival(net.a)
    _, peer = net.with_scripted_peer()
    for outer, inner in FAMILIES:
        expect_forwarded(net, peer, stream(net, outer, inner, carrier, 20))


@pytest.mark.parametrize("feature", ["rx-gro-list", "rx-udp-gro-forwarding"])
@pytest.mark.parametrize("carrier", ["gre", "vxlan"])
def test_flows_that_gro_has_merged_for_forwarding_arrive(net, carrier, feature):
    needs_linux(6, 2)
    own_vxlan(net.a.router)
    merge_on_arrival(net.a, f"{feature} on")
    _, peer = net.with_scripted_peer()
    for outer, inner in [(None, 4), (None, 6), *FAMILIES]:
        for udp in False, True:
            expect_forwarded(net, peer, stream(net, outer, inner, carrier, 10, udp))


@pytest.mark.parametrize("feature", ["rx-gro-list", "rx-udp-gro-forwarding"])
def test_a_tunnel_that_gro_took_for_plain_udp_is_cut_as_such(net, feature):
    needs_linux(6, 2)
    merge_on_arrival(net.a, f"{feature} on")
    _, peer = net.with_scripted_peer()
    expect_forwarded(net, peer, stream(net, 4, 4, "vxlan", 20, udp=True))


@pytest.mark.parametrize("merger", ["sender", "gro"])
@pytest.mark.parametrize("version", [4, 6])
def test_big_tcp_arrives(net, version, merger):
    needs_linux(6, 3)
    if merger == "gro":
        merge_on_arrival(net.a)
        link_set(net.a.router, "eth0", gro6=524280, gro4=524280)
    link_set(net.a.host, "eth0", gso6=524280, gso4=524280)
    gateway, _ = net.with_wireguard_go()
    # With a wide window from the start, the sender need not be fast to make long frames.
    buffers = "4096 4000000 4000000"
    net.a.host.sysctl({"net.ipv4.tcp_min_tso_segs": 255, "net.ipv4.tcp_wmem": buffers})
    net.b.host.sysctl({"net.ipv4.tcp_rmem": buffers})
    net.a.host.ip(f"route add {net.b.lan_prefix[version]} via {net.a.lan_ip[version]} "
                  "initcwnd 500 congctl reno")
    arrivals = Wire(net.a.router, "eth0")
    data = os.urandom(1 << 20)

    def merged():
        near, far = tcp_pair(net.a.host, net.b.host, net.b.host_ip[version])
        near.sendall(data)
        assert far.makefile("rb").read(len(data)) == data
        return longest(arrivals) > 70000

    wait_for(merged, "a frame over 64 KB")
    expect_none_refused(net, gateway)


def overlay(net, outer, options):
    """Joins the two hosts by VXLAN, through the gateway's tunnel."""
    for end, site in (1, net.b), (0, net.a):
        site.host.ip(f"link add vx mtu 1300 up type vxlan id 7 dstport {VXLAN_PORT} {options} "
                     f"local {site.host_ip[outer]} remote {site.other.host_ip[outer]}",
                     f"address add {OVERLAY[4][end]}/24 dev vx",
                     f"address add {OVERLAY[6][end]}/64 dev vx")


@pytest.mark.parametrize("merger, outer, options", [
    ("sender", 4, "udpcsum"), ("sender", 4, "noudpcsum"), ("sender", 6, ""),
    ("sender", 6, "udp6zerocsumtx udp6zerocsumrx"),
    ("gro", 4, "udpcsum"), ("gro", 6, "")])
def test_a_connection_in_vxlan_loses_nothing(net, merger, outer, options):
    if merger == "gro":
        own_vxlan(net.a.router)
        merge_on_arrival(net.a)
    gateway, _ = net.with_wireguard_go()
    net.b.router.run("ethtool -K eth0 tx off")  # so that the far host verifies all checksums
    overlay(net, outer, options)
    arrivals = Wire(net.a.router, "eth0")

    def merged(address):
        transfer(net.a.host, net.b.host, address, size=200000)
        return longest(arrivals) > 2 * MSS

    for _, far in OVERLAY.values():
        wait_for(lambda: merged(far), "a merged frame")
    expect_none_refused(net, gateway)
    counters = net.b.host.run("nstat -asz TcpInCsumErrors UdpInCsumErrors Udp6InCsumErrors")
    assert counters.stdout.split()[2::3] == ["0"] * 3


@pytest.mark.parametrize("outer", [4, 6])
def test_udp_segmentation_in_vxlan_arrives(net, outer):
    needs_linux(6, 2)
    net.with_wireguard_go()
    overlay(net, outer, "udpcsum")
    for near, far in OVERLAY.values():
        assert net.a.host.ping(far)
        arrivals = Wire(net.a.router, "eth0")
        sender, receiver = net.a.host.udp(near), net.b.host.udp(far)
        sender.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, MSS)
        datagrams = [os.urandom(size) for size in [MSS] * 20 + [77]]
        sender.sendto(b"".join(datagrams), receiver.getsockname())
        assert receive_many(receiver, len(datagrams)) == datagrams
        assert longest(arrivals) > 2 * MSS
