# SPDX-License-Identifier: BSD-3-Clause
"""
Sends and counts small datagrams, with no system call for each one at either end.

iperf3 makes two, and would be slower than the systems that it is to measure.
"""

import contextlib
import socket
import struct
import time
from collections.abc import Iterator

from .network import Network

PAYLOAD = 18  # in a frame of 64 bytes
BURST = 64  # the most that Linux cuts from one write
UDP_SEGMENT = 103
SO_MEMINFO = 55


class Stream:
    """The sender's kernel cuts each write into datagrams. The receiver's counts and drops them."""

    def __init__(self, sender: socket.socket, receiver: socket.socket) -> None:
        self.sender = sender
        self.receiver = receiver
        self.sent = 0
        self.queued = 0

    def send(self, count: int) -> None:
        self.sender.send(bytes(count * PAYLOAD))
        self.sent += count

    def arrived(self) -> int:
        """Those few that fit into the socket, and those that did not."""
        with contextlib.suppress(BlockingIOError):
            while self.receiver.recv(PAYLOAD):
                self.queued += 1
        *_, drops = struct.unpack("9I", self.receiver.getsockopt(socket.SOL_SOCKET, SO_MEMINFO, 36))
        return self.queued + int(drops)

    def settle(self, silence: float) -> int:
        """Waits until all have arrived, or none for `silence` seconds. Returns how many have."""
        count, last = self.arrived(), time.monotonic()
        while count < self.sent and time.monotonic() - last < silence:
            time.sleep(0.01)
            if (now := self.arrived()) > count:
                count, last = now, time.monotonic()
        return count


@contextlib.contextmanager
def open_stream(network: Network) -> Iterator[Stream]:
    with (network.a.host.socket(socket.SOCK_DGRAM) as sender,
          network.b.host.socket(socket.SOCK_DGRAM) as receiver):
        receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 0)
        receiver.setblocking(False)
        receiver.bind((network.b.host_ip, 0))
        sender.setsockopt(socket.SOL_UDP, UDP_SEGMENT, PAYLOAD)
        sender.connect(receiver.getsockname())
        yield Stream(sender, receiver)
