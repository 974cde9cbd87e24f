# SPDX-License-Identifier: BSD-3-Clause
"""
Marked packets that are sent all the time, and the places where a leak of them would show.

Site a gets two interfaces that are no ports: one to an office, and one for management, which is a
second way to site b in clear.

  office              a.router                          b.router
  +------+        +--------------+                  +--------------+
  | eth0 +--------+ eth3    eth2 +------------------+ eth2         |
  +------+        +--------------+                  +--------------+
  10.5.0.2    10.5.0.1     198.51.100.1        198.51.100.2
  fd05::2      fd05::1     2001:db8:1::1      2001:db8:1::2
"""

import contextlib
import re
import socket
import threading
from typing import NamedTuple

from .frames import Wire
from .host import family_of
from .topology import on_link
from .wait import wait_for

OFFICE_PREFIX = {4: "10.5.0.0/24", 6: "fd05::/64"}
OFFICE_ROUTER = {4: "10.5.0.1", 6: "fd05::1"}
OFFICE_HOST = {4: "10.5.0.2", 6: "fd05::2"}
MANAGEMENT = {4: "198.51.100.1", 6: "2001:db8:1::1"}
MANAGEMENT_ROUTER = {4: "198.51.100.2", 6: "2001:db8:1::2"}
PORT = 40009
PATTERN = re.compile(rb"<mark (\w+) (\S+) (\d+)>")


def add_foreign_links(net):
    """Returns the office's host. The caller gives a.router's two new interfaces their addresses."""
    office = net.lab.host("office")
    net.lab.link(net.a.router, "eth2", net.b.router, "eth2")
    net.lab.link(net.a.router, "eth3", office, "eth0")
    net.b.router.ip(*(f"address add {address} dev eth2" for address in on_link(MANAGEMENT_ROUTER)))
    office.ip(*(f"address add {address} dev eth0" for address in on_link(OFFICE_HOST)),
              *(f"route add default via {address}" for address in OFFICE_ROUTER.values()))
    return office


def far_tunnel(net):
    """Site b's end, which only responds, and accepts the office too."""
    tunnel = net.b.tunnel(calls=False)
    tunnel.peers[0]["AllowedIPs"] += OFFICE_PREFIX.values()
    return tunnel


class Mark(NamedTuple):
    sender: str
    destination: str
    round: int

    def text(self):
        return f"<mark {self.sender} {self.destination} {self.round}>"


def _marks_in(data):
    return [Mark(sender.decode(), destination.decode(), int(number))
            for sender, destination, number in PATTERN.findall(data)]


class Marks:
    """In each round, a thread sends one mark for each of `flows`: (name, host, destination)."""

    def __init__(self, net, flows, interval):
        self.round = 0
        self.cables = {name: Wire(net.b.router, name) for name in ("eth1", "eth2")}
        self._sinks = [host.udp("::", PORT) for host in (net.a.host, net.b.host)]
        self._flows = [(name, host.socket(family_of(destination), socket.SOCK_DGRAM), destination)
                       for name, host, destination in flows]
        for sock in self._sinks + [sock for _, sock, _ in self._flows]:
            sock.setblocking(False)
        self._ended = threading.Event()
        thread = threading.Thread(target=self._send, args=[interval])
        thread.start()
        net.lab.callback(thread.join)
        net.lab.callback(self._ended.set)

    def _send(self, interval):
        while not self._ended.wait(interval):
            self.round += 1
            for name, sock, destination in self._flows:
                with contextlib.suppress(OSError):  # a guard refuses the gateway's own
                    sock.sendto(Mark(name, destination, self.round).text().encode(),
                                (destination, PORT))

    def await_rounds(self, count):
        last = self.round + count
        wait_for(lambda: self.round > last, "marks to be sent")

    def in_clear(self):
        """The marks that site a has put on a cable since the last call, each with its cable."""
        found = []
        for name, wire in self.cables.items():
            # Clears the error that a link leaves on the socket when it is set down.
            wire.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            found += [(mark, name) for frame in wire.drain_raw() for mark in _marks_in(frame)]
        return found

    def arrived(self):
        """The marks that have reached either site's host since the last call."""
        found = []
        for sink in self._sinks:
            with contextlib.suppress(BlockingIOError):
                while True:
                    found += _marks_in(sink.recv(200))
        return found
