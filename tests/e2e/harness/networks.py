# SPDX-License-Identifier: BSD-3-Clause
"""Pieces of real networks to add to the two sites, and ways to see what a router did."""

import contextlib
import socket
import struct
import time

import pytest
from scapy.layers.inet import ICMP, IP
from scapy.layers.inet6 import IPv6

from .config import endpoint
from .frames import Wire, datagram
from .host import family_of
from .topology import LISTEN_PORT, Site, on_link
from .wait import wait_for

HEADERS = {4: 28, 6: 48}  # IP and UDP, or IP and ICMP
IP_MTU_DISCOVER, IPV6_MTU_DISCOVER, PMTUDISC_DONT, PMTUDISC_PROBE = 10, 23, 0, 3
IP_RECVERR, IPV6_RECVERR = 11, 25
EXTENDED_ERROR = struct.Struct("IBBBBII")
# ICMP's type and code, by IP version.
TOO_BIG = {4: (3, 4), 6: (2, 0)}
TTL_EXPIRED = {4: (11, 0), 6: (3, 0)}
NO_ROUTE = {4: (3, 0), 6: (1, 0)}
NO_HOST = {4: (3, 1), 6: (1, 3)}
LAYER = {4: IP, 6: IPv6}

# For a test that takes seconds: only the long run has it in both modes.
slow = pytest.mark.parametrize("mode", ["pipeline", pytest.param("single", marks=pytest.mark.long)])


def wire_frames(host, *interfaces):
    """Has the host send frames as a wire would carry them: cut to size, with their checksums."""
    for interface in interfaces:
        host.run(f"ethtool -K {interface} tx off")


def nft(host, rules):
    host.run("nft -f -", input=rules + "\n")


def bridge(host, *interfaces):
    host.ip("link add br0 type bridge mcast_snooping 0",
            *(f"link set {interface} master br0" for interface in interfaces), "link set br0 up")


def third_site(net):
    """Site c, whose router joins those of a and b on one switch. Call it before they start."""
    lab = net.lab
    site = Site(lab, "c", 3)
    site.other = net.a
    switch = lab.host("switch")
    net.a.router.ip("link delete eth1")
    for each in net.a, net.b, site:
        lab.link(each.router, "eth1", switch, f"to-{each.name}")
    bridge(switch, "to-a", "to-b", "to-c")
    return site


def peer_entry(site, **keys):
    """The [Peer] section that leads to a site."""
    return {"Name": site.name, "PublicKey": site.keys.public,
            "AllowedIPs": [*site.lan_prefix.values(), *site.tunnel_ip.values()],
            "Endpoint": endpoint(site.wan_ip[4], LISTEN_PORT), **keys}


def internet(net, far_mtu=1500):
    """Puts a router between the sites, moves b to another network, and returns that router."""
    lab, middle = net.lab, net.lab.host("internet")
    net.a.router.ip("link delete eth1")
    lab.link(net.a.router, "eth1", middle, "to-a")
    lab.link(net.b.router, "eth1", middle, "to-b", far_mtu)
    net.b.wan_ip = {4: "198.51.100.2", 6: "2001:db8:1::2"}
    near, far = {4: "192.0.2.254", 6: "2001:db8::fe"}, {4: "198.51.100.254", 6: "2001:db8:1::fe"}
    middle.ip(*(f"address add {address} dev to-a" for address in on_link(near)),
              *(f"address add {address} dev to-b" for address in on_link(far)))
    middle.forward()
    net.b.plain_router()
    net.b.router.ip(*(f"route add default via {address}" for address in far.values()))
    ports = net.a.ports()
    ports[1]["Gateway"] = list(near.values())
    net.a.ports = lambda: [dict(port) for port in ports]
    return middle


def sender(host, address, fragments=False):
    """A UDP socket that heeds no path MTU, and keeps the ICMP errors that it draws."""
    sock = host.udp(address)
    if family_of(address) == socket.AF_INET:
        sock.setsockopt(socket.SOL_IP, IP_MTU_DISCOVER,
                        PMTUDISC_DONT if fragments else PMTUDISC_PROBE)
        sock.setsockopt(socket.SOL_IP, IP_RECVERR, 1)
    else:
        sock.setsockopt(socket.IPPROTO_IPV6, IPV6_MTU_DISCOVER, PMTUDISC_PROBE)
        sock.setsockopt(socket.IPPROTO_IPV6, IPV6_RECVERR, 1)
    return sock


def provoke(host, source, destination, size=100, ttl=64):
    """Sends an IP packet of that size. Returns the error: (type, code), its sender, its MTU."""
    sock = sender(host, source)
    ipv4 = sock.family == socket.AF_INET
    sock.setsockopt(*((socket.SOL_IP, socket.IP_TTL) if ipv4 else
                      (socket.IPPROTO_IPV6, socket.IPV6_UNICAST_HOPS)), ttl)
    sock.sendto(bytes(size - HEADERS[4 if ipv4 else 6]), (destination, 40000))
    _, [(_, _, error)], _, _ = sock.recvmsg(2000, 512, socket.MSG_ERRQUEUE)
    _, _, kind, code, _, mtu, _ = EXTENDED_ERROR.unpack_from(error)
    offender = error[EXTENDED_ERROR.size:][slice(4, 8) if ipv4 else slice(8, 24)]
    return (kind, code), socket.inet_ntop(sock.family, offender), mtu


def carries(source, destination, version, size, fragments=False):
    """Demands that one IP packet of that size goes intact from one site's host to another's."""
    receiver = destination.host.udp(destination.host_ip[version])
    payload = bytes(i % 251 for i in range(size - HEADERS[version]))
    sender(source.host, source.host_ip[version], fragments).sendto(payload, receiver.getsockname())
    assert receiver.recv(65536) == payload


def is_icmp(frame):
    """Whether it is an ICMP error, of either family."""
    if IPv6 in frame:
        return frame[IPv6].nh == socket.IPPROTO_ICMPV6 and bytes(frame[IPv6].payload)[0] < 128
    return ICMP in frame and frame[ICMP].type not in (0, 8)


def kernel_packets(host, interface):
    """How many packets the kernel has sent and received on an interface."""
    return sum(int(host.path(f"/sys/class/net/{interface}/statistics/{way}_packets").read_text())
               for way in ("rx", "tx"))


def eventually_pings(host, address, timeout=30):
    wait_for(lambda: host.ping(address, timeout=0.3), f"an answer from {address}", timeout)


def lossless_flow(source, destination, going_on, version=4):
    """Sends datagrams to and fro, one at a time, while going_on(). None may be lost."""
    near, far = (site.host.udp(site.host_ip[version]) for site in (source, destination))
    count = 0
    while going_on() or not count:
        for here, there in (near, far), (far, near):
            here.sendto(b"%d" % count, there.getsockname())
            assert there.recv(100) == b"%d" % count
        count += 1
        time.sleep(0.002)


def for_seconds(seconds):
    end = time.monotonic() + seconds
    return lambda: time.monotonic() < end


class NextHops:
    """Shows to which MAC on a's LAN the gateway sends what site b sends to an address."""

    def __init__(self, net):
        self.net = net
        self.wire = Wire(net.a.host, "eth0")
        self.serial = 0

    def pin(self, *numbers):
        """Makes routers 10.1.0.N and fd01::N, with the MAC 02:00:00:00:00:N, that never speak."""
        self.net.a.router.ip(*(f"neighbour replace {prefix}{n} lladdr 02:00:00:00:00:{n} dev lan0"
                               for n in numbers for prefix in ("10.1.0.", "fd01::")))

    def probe(self, addresses, ports=(40000,)):
        """For each address and source port: the last byte of that MAC, as text; or None."""
        a, b = self.net.a, self.net.b
        self.serial += 1
        mark = b"probe %d:" % self.serial
        probes = [(address, port) for address in addresses for port in ports]
        with contextlib.ExitStack() as stack:
            sockets = {(version, port): stack.enter_context(b.host.udp(b.host_ip[version], port))
                       for version in (4, 6) for port in ports}
            seen = {}
            for start in range(0, len(probes), 100):
                for index, (address, port) in enumerate(probes[start:start + 100], start):
                    sockets[6 if ":" in address else 4, port].sendto(mark + b"%d" % index,
                                                                     (address, 40000))
                for version in 4, 6:  # these follow all the others through the tunnel
                    carries(b, a, version, 100)
        for frame in self.wire.drain_raw():
            if mark in frame:
                seen[int(frame.split(mark)[1])] = "%02x" % frame[5]
        return [seen.get(index) for index in range(len(probes))]

    def expect(self, addresses, hops):
        with contextlib.suppress(TimeoutError):
            wait_for(lambda: self.probe(addresses) == hops)
        assert self.probe(addresses) == hops


def send_frame(wire, mac, source, destination, payload=b"", **fields):
    wire.send_ip(mac, datagram(source, destination, payload, **fields))
