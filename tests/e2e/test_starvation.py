# SPDX-License-Identifier: BSD-3-Clause
"""A flood fills only its own queue. A frozen thread stands for one that cannot keep up."""

import os

from scapy.layers.l2 import Ether

from harness.frames import Wire, datagram
from harness.vitals import frozen

STRANGER = "198.18.0.1"


def frame(net, wan, packet):
    return bytes(Ether(src=wan.mac, dst=net.a.router.mac("wan0")) / packet)


def pile_up(net, send, items):
    """Without `show`, which needs the control thread: a ping follows them through the port."""
    for start in range(0, len(items), 2000):
        for item in items[start:start + 2000]:
            send(item)
        assert net.b.router.ping(net.a.wan_ip[4])


def test_handshakes_of_strangers_do_not_push_out_a_peers(net):
    gateway, peer = net.with_scripted_peer()
    wan = Wire(net.b.router, "eth1")
    junk = datagram(STRANGER, net.a.wan_ip[4], b"\1\0\0\0" + os.urandom(144), dport=peer.remote[1])
    with frozen(gateway, "control"):
        pile_up(net, wan.send, [frame(net, wan, junk)] * 6000)
        handshake = peer.initiate()
        assert net.b.router.ping(net.a.wan_ip[4])
    peer.finish(handshake)
    assert gateway.new_drops()["handshake_queue_full"] > 0
