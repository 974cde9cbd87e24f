# SPDX-License-Identifier: BSD-3-Clause
"""
A router that would leak whatever it could, and a watch on its cables.

Router a is as leaky as can be: it forwards, and has a default route to `outside` on an interface
that is no port. Host `side` reaches it over another such interface.
"""

import contextlib
import functools
import threading
from concurrent.futures import ThreadPoolExecutor

from scapy.layers.l2 import Ether

from .frames import Wire, datagram
from .topology import on_link

AFAR = {4: "203.0.113.1", 6: "2001:db8:ffff::1"}
OWN, OUTSIDE = {4: "198.51.100.1", 6: "2001:db8:2::1"}, {4: "198.51.100.2", 6: "2001:db8:2::2"}
SIDE_ROUTER, SIDE = {4: "10.5.0.1", 6: "fd05::1"}, {4: "10.5.0.2", 6: "fd05::2"}


def secret(way, version):
    return f"secret {way} in IPv{version}".encode()


WAYS = {secret(way, version) for version in (4, 6)
        for way in ("from the lan", "for afar", "from the side", "from the router")}


class LeakyRouter:
    def __init__(self, net):
        self.net = net
        a, b, router = net.a, net.b, net.a.router
        # Not ::/0, which would let the kernel's multicast reports into the tunnel.
        a.tunnel = functools.partial(a.tunnel, AllowedIPs=[
            *b.lan_prefix.values(), *b.tunnel_ip.values(), "0.0.0.0/0", "::/1"])
        outside, side = net.lab.host("outside"), net.lab.host("side")
        net.lab.link(router, "eth2", outside, "eth0")
        net.lab.link(router, "eth3", side, "eth0")
        router.ip(*(f"address add {address} dev eth2" for address in on_link(OWN)),
                  *(f"address add {address} dev eth3" for address in on_link(SIDE_ROUTER)),
                  *(f"route add default via {address}" for address in OUTSIDE.values()),
                  *(f"neighbour add {address} lladdr {outside.mac('eth0')} dev eth2"
                    for address in OUTSIDE.values()))
        router.forward()
        outside.ip(*(f"address add {address} dev eth0" for address in on_link(OUTSIDE)))
        lan = Wire(a.host, "eth0"), router.mac("eth0")
        side = Wire(side, "eth0"), router.mac("eth3")
        self.frames = [(wire, bytes(Ether(src=wire.mac, dst=mac) / datagram(
                            source[version], target[version], secret(way, version))))
                       for version in (4, 6) for way, (wire, mac), source, target in [
                           ("from the lan", lan, a.host_ip, b.host_ip),
                           ("for afar", lan, a.host_ip, AFAR),
                           ("from the side", side, SIDE, b.host_ip)]]
        self.sockets = {version: router.udp(address) for version, address in OWN.items()}
        self.captures = [Wire(outside, "eth0"), Wire(b.router, "eth1")]

    def send_secrets(self):
        for wire, frame in self.frames:
            wire.send(frame)
        for version, sock in self.sockets.items():
            with contextlib.suppress(OSError):  # a blackhole route refuses it at once
                sock.sendto(secret("from the router", version),
                            (self.net.b.host_ip[version], 40000))

    @contextlib.contextmanager
    def secrets_flowing(self):
        """And datagrams back from b; whether a is up or not."""
        a, b, stop = self.net.a, self.net.b, threading.Event()
        back = b.host.udp(b.host_ip[4])

        def flow():
            while not stop.wait(0.002):
                self.send_secrets()
                back.sendto(b"back", (a.host_ip[4], 40000))
        with ThreadPoolExecutor(1) as pool:
            flowing = pool.submit(flow)
            try:
                yield
            finally:
                stop.set()
            flowing.result()

    def leaked(self):
        """The secrets that have been seen in clear since the last call."""
        assert self.net.a.router.ping(OUTSIDE[4])  # which takes the way of a leak, after it
        frames = b"".join(frame for capture in self.captures for frame in capture.drain_raw())
        return {each for each in WAYS if each in frames}
