# SPDX-License-Identifier: BSD-3-Clause
"""A peer's endpoint follows its authentic, fresh messages, and nothing else."""

import os

import pytest

from harness import protocol
from harness.frames import payload_of
from harness.wait import wait_for

ELSEWHERE = "192.0.2.77"


def move(net, peer):
    net.b.router.ip(f"address add {ELSEWHERE}/24 dev eth1")
    peer.socket = net.b.router.udp(ELSEWHERE, 40001)


def check_endpoint(net, gateway, peer):
    """The gateway must show the peer's socket as its endpoint, and send there."""
    expected = "%s:%d" % peer.socket.getsockname()
    wait_for(lambda: gateway.peer()["endpoint"] == expected, f"the endpoint to be {expected}")
    net.a.host.udp(net.a.host_ip[4]).sendto(b"found you", (net.b.host_ip[4], 40000))
    assert payload_of(peer.receive_packet()) == b"found you"


@pytest.mark.parametrize("message", ["data", "initiation"])
def test_an_authentic_message_moves_the_endpoint(net, mode, message):
    gateway, peer = net.with_scripted_peer(mode)
    move(net, peer)
    if message == "data":
        peer.send_packet(b"")
    else:
        peer.finish(peer.initiate())
    check_endpoint(net, gateway, peer)
    gateway.expect_drops()


def test_a_response_moves_the_endpoint(net):
    peer = net.b.scripted_peer()
    gateway = net.a.gateway().start()
    initiation = peer.receive(protocol.INITIATION)
    move(net, peer)
    peer.respond(initiation)
    check_endpoint(net, gateway, peer)


def test_nothing_else_moves_the_endpoint(net, mode):
    gateway, peer = net.with_scripted_peer(mode)
    stamp = protocol.timestamp()
    peer.finish(peer.initiate(stamp))
    replayed = peer.send_packet(b"")
    wait_for(lambda: gateway.peer()["handshakes"] == 2, "the second handshake")

    home = peer.socket
    move(net, peer)
    peer.send(replayed)
    peer.send(peer.session.seal()[:-16] + os.urandom(16))
    peer.initiate(stamp)
    gateway.expect_drops(replay=1, bad_tag=1, stale_handshake=1)
    assert peer.poll() is None

    # A move would show within a tick of the timers, which is a quarter of a second.
    with pytest.raises(TimeoutError):
        wait_for(lambda: ELSEWHERE in gateway.peer()["endpoint"], timeout=0.6)
    peer.socket = home
    check_endpoint(net, gateway, peer)
