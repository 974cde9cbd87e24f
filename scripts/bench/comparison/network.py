# SPDX-License-Identifier: BSD-3-Clause
"""
The two sites, of which each system gets a copy for each MTU.

   a.host            a.router                  b.router            b.host
    eth0 -------- eth0      eth1 ========= eth1      eth0 -------- eth0
  10.1.0.2    10.1.0.1  192.0.2.1        192.0.2.2  10.2.0.1     10.2.0.2
"""

import contextlib
import os
import socket
import time
from pathlib import Path

from .host import PATIENCE, Daemon, Failure, Host

ETH_P_ALL = 3
PROBE_PORT = 5300


class Site:
    def __init__(self, name: str, number: int, cleanup: contextlib.ExitStack) -> None:
        self.name = name
        self.number = number
        self.host = Host(f"{name}-host", cleanup)
        self.router = Host(f"{name}-router", cleanup)
        self.lan = f"10.{number}.0.0/24"
        self.lan_ip = f"10.{number}.0.1"
        self.host_ip = f"10.{number}.0.2"
        self.wan_ip = f"192.0.2.{number}"
        self.tunnel_ip = f"10.9.0.{number}"

    def route_in_kernel(self) -> None:
        self.router.ip(f"address add {self.lan_ip}/24 dev eth0",
                       f"address add {self.wan_ip}/24 dev eth1")
        with self.router.entered():
            Path("/proc/sys/net/ipv4/ip_forward").write_text("1")


class Network:
    def __init__(self, name: str, mtu: int, inner_mtu: int, offloads: bool,
                 cleanup: contextlib.ExitStack) -> None:
        self.name = name
        self.mtu = mtu
        self.inner_mtu = inner_mtu
        self.a = Site(f"{name}-a", 1, cleanup)
        self.b = Site(f"{name}-b", 2, cleanup)
        self.ends = [(self.a, self.b), (self.b, self.a)]
        self._cable(self.a.router, self.b.router, "eth1", offloads)
        for site in self.a, self.b:
            self._cable(site.host, site.router, "eth0", offloads)
            # So that no measurement waits for path MTU discovery, or depends on a host's default.
            site.host.ip(f"address add {site.host_ip}/24 dev eth0",
                         f"route add default via {site.lan_ip} mtu {inner_mtu} congctl cubic")
        # Datagrams reach the first router one by one, as they would from many hosts.
        self.a.host.run("ethtool --offload eth0 tx-udp-segmentation off")

    def _cable(self, one: Host, other: Host, interface: str, offloads: bool) -> None:
        one.ip(f"link add {interface} mtu {self.mtu} up type veth "
               f"peer {interface} mtu {self.mtu} netns {other.name}")
        other.ip(f"link set {interface} up")
        if not offloads:
            for host in one, other:
                host.run(f"ethtool --offload {interface} tx off")

    def daemons(self) -> list[Daemon]:
        return [daemon for site in (self.a, self.b) for host in (site.host, site.router)
                for daemon in host.daemons]

    def _await_path(self, sender: socket.socket, receiver: socket.socket) -> None:
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            with contextlib.suppress(TimeoutError):
                sender.sendto(b"there?", (self.b.host_ip, PROBE_PORT))
                receiver.sendto(*receiver.recvfrom(100))
                sender.recv(100)
                return
        raise Failure(f"{self.name} carries nothing between the sites\n" +
                      "".join(daemon.output() for daemon in self.daemons()))

    def shows_clear_text(self) -> bool:
        """Waits until the sites reach each other. Is a datagram then readable on the WAN?"""
        marker = os.urandom(16)
        with (self.a.host.socket(socket.SOCK_DGRAM) as sender,
              self.b.host.socket(socket.SOCK_DGRAM) as receiver,
              self.a.router.socket(socket.SOCK_RAW, family=socket.AF_PACKET) as wire):
            receiver.bind((self.b.host_ip, PROBE_PORT))
            sender.settimeout(0.2)
            receiver.settimeout(0.2)
            self._await_path(sender, receiver)

            wire.bind(("eth1", ETH_P_ALL))
            sender.sendto(marker, (self.b.host_ip, PROBE_PORT))
            receiver.settimeout(PATIENCE)
            while receiver.recv(100) != marker:
                pass
            wire.setblocking(False)
            try:
                while marker not in wire.recv(self.mtu):
                    pass
            except BlockingIOError:
                return False
            return True
