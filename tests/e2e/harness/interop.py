# SPDX-License-Identifier: BSD-3-Clause
"""What a tunnel must do, whichever WireGuard is at its other end."""

import socket

from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from . import protocol
from .frames import payload_of
from .topology import LISTEN_PORT
from .traffic import transfer

MARKER = b"this is clear text"
IPV4 = b"\x08\x00"


def check_tunnel(net, wan, caller, size=1 << 20):
    """`wan` has captured both directions since before the handshake, which `caller` makes."""
    for site in caller, caller.other:
        assert site.host.ping(site.other.host_ip[4])
    for site in caller, caller.other:
        transfer(site.host, site.other.host, site.other.host_ip[4], size, MARKER)

    frames = wan.drain_raw()
    assert sum(map(len, frames)) > 4 * size
    hosts = [socket.inet_aton(site.host_ip[4]) for site in (net.a, net.b)]
    for secret in MARKER, hosts[0] + hosts[1], hosts[1] + hosts[0]:
        assert not any(secret in frame for frame in frames)

    # Parsing is slow, so it is spent on the first few, which hold the handshake.
    packets = [frame for frame in frames if frame[12:14] == IPV4]
    assert {frame[23] for frame in packets} == {socket.IPPROTO_UDP}
    first = [Ether(frame) for frame in packets[:20]]
    assert {(frame[UDP].sport, frame[UDP].dport) for frame in first} == {(LISTEN_PORT,) * 2}
    messages = [(protocol.kind_of(payload_of(frame)), frame[IP].src) for frame in first]
    assert messages[0] == (protocol.INITIATION, caller.wan_ip[4])
    assert (protocol.RESPONSE, caller.other.wan_ip[4]) in messages
