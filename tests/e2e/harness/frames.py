# SPDX-License-Identifier: BSD-3-Clause
"""Raw frames on an interface. Scapy builds and parses them, and never touches the network."""

import select
import socket
import struct
import time

from scapy.config import conf
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

from .wait import PATIENCE

ETH_P_ALL = 3
SOL_PACKET, PACKET_STATISTICS, PACKET_AUXDATA, PACKET_IGNORE_OUTGOING = 263, 6, 8, 23
AUXDATA = struct.Struct("IIIHHHH")
TP_STATUS_VLAN_VALID = 0x10

# Scapy would send ARP requests of its own for a frame that lacks a destination.
conf.neighbor.resolvers.clear()


def ip(source, destination, **fields):
    """An IPv4 or IPv6 header, as the addresses are."""
    return (IPv6 if ":" in source else IP)(src=source, dst=destination, **fields)


def datagram(source, destination, payload=b"", sport=40000, dport=40000, **fields):
    return ip(source, destination, **fields) / UDP(sport=sport, dport=dport) / payload


def parse_ip(data):
    return (IPv6 if data[0] >> 4 == 6 else IP)(data)


def payload_of(packet):
    """What a parsed UDP packet carries, without any padding."""
    return bytes(packet[UDP])[8:packet[UDP].len]


class Wire:
    """Sends frames from a host's interface, and captures those that arrive there from now on."""

    def __init__(self, host, interface, outgoing=False):
        self.mac = host.mac(interface)
        self.socket = host.socket(socket.AF_PACKET, socket.SOCK_RAW)
        self.socket.setsockopt(SOL_PACKET, PACKET_IGNORE_OUTGOING, not outgoing)
        self.socket.setsockopt(SOL_PACKET, PACKET_AUXDATA, 1)
        self.socket.bind((interface, ETH_P_ALL))

    def send(self, frame):
        self.socket.send(bytes(frame))

    def send_ip(self, mac, packet):
        self.send(Ether(src=self.mac, dst=mac) / packet)

    def _read(self, timeout):
        waiting = select.poll()
        waiting.register(self.socket, select.POLLIN)
        if not waiting.poll(max(timeout, 0) * 1000):
            return None
        frame, [(_, _, aux)], _, _ = self.socket.recvmsg(1 << 17, socket.CMSG_SPACE(AUXDATA.size))
        status, *_, tag, tag_type = AUXDATA.unpack(aux)
        if status & TP_STATUS_VLAN_VALID:  # Linux has taken the tag out
            frame = frame[:12] + struct.pack("!HH", tag_type, tag) + frame[12:]
        return frame

    def drain_raw(self):
        """All that has arrived, as bytes. A capture with gaps proves nothing, and fails."""
        frames = list(iter(lambda: self._read(0), None))
        _, missed = struct.unpack("II", self.socket.getsockopt(SOL_PACKET, PACKET_STATISTICS, 8))
        if missed:
            raise AssertionError(f"the capture missed {missed} frames")
        return frames

    def drain(self, wanted=lambda frame: True):
        """All wanted frames that have arrived, parsed."""
        return [frame for frame in map(Ether, self.drain_raw()) if wanted(frame)]

    def expect(self, wanted, timeout=PATIENCE):
        """Skips to the next wanted frame, and returns it parsed."""
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            raw = self._read(deadline - time.monotonic())
            if raw and wanted(frame := Ether(raw)):
                return frame
        raise TimeoutError(f"waited {timeout} s for a frame")
