# SPDX-License-Identifier: BSD-3-Clause
"""Data messages leave a kernel interface merged, and Linux cuts them into what a peer expects."""

import os
import re
import socket

import pytest
from scapy.layers.inet import IP, UDP, in4_chksum

from harness.frames import Wire, payload_of
from harness.protocol import DATA, kind_of

UDP_SEGMENT = 103
SIZE = 1000
PAYLOADS = [bytes([number]) * SIZE for number in range(20)] + [b"a short one"]
KERNEL = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))

pytestmark = pytest.mark.skipif(KERNEL < (6, 2), reason="merging UDP takes Linux 6.2")


def burst(net, mode):
    """Sends PAYLOADS through the tunnel at once, and returns the WAN's frames that held them."""
    gateway, peer = net.with_scripted_peer(mode)
    wan = Wire(net.b.router, "eth1")
    sock = net.a.host.udp(net.a.host_ip[4])
    sock.setsockopt(socket.SOL_UDP, UDP_SEGMENT, SIZE)
    sock.sendto(b"".join(PAYLOADS), (net.b.host_ip[4], 40000))
    assert [payload_of(peer.receive_packet()) for _ in PAYLOADS] == PAYLOADS
    gateway.expect_drops()
    return wan.drain(lambda frame: IP in frame and UDP in frame
                     and kind_of(payload_of(frame)) == DATA and frame[UDP].len > 8 + 32)


def test_a_burst_is_one_frame_to_the_kernel(net, mode):
    assert len(burst(net, mode)) == 1


def test_the_wire_sees_sound_datagrams(net, mode):
    net.a.router.run("ethtool -K eth1 tx off")
    packets = [frame[IP] for frame in burst(net, mode)]
    assert len({packet.id for packet in packets}) == len(packets) == len(PAYLOADS)
    for packet in packets:
        assert packet.flags == 0
        assert in4_chksum(socket.IPPROTO_UDP, packet, bytes(packet[UDP])) == 0
