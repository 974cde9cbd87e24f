# SPDX-License-Identifier: BSD-3-Clause
"""Handshakes: which are refused, how keys rotate, and cookies in both roles."""

import os
import time

from harness import protocol
from harness.config import KeyPair
from harness.frames import datagram
from harness.protocol import COOKIE_REPLY, DATA, INITIATION, RESPONSE, Handshake
from harness.wait import wait_for


def responder(net, mode="single"):
    return net.a.gateway(mode, net.a.tunnel(calls=False)).start(), net.b.scripted_peer()


def junk(peer, cookie=None):
    """An initiation that passes mac1, and costs the gateway a Diffie-Hellman to refuse."""
    return protocol.with_macs(b"\1\0\0\0" + os.urandom(112), peer.remote_public, cookie)


def test_bad_handshakes_are_counted_and_get_no_reply(net, mode):
    gateway, peer = responder(net, mode)
    stranger = Handshake(KeyPair(), peer.remote_public)
    for reason, message in [
        ("bad_mac1", protocol.with_macs(peer.handshake().initiate(), KeyPair().public)),
        ("bad_handshake", junk(peer)),
        ("bad_handshake", peer.with_macs(b"\1\0\0\0" + bytes(112))),
        ("unknown_key", peer.with_macs(stranger.initiate())),
        ("unexpected_handshake", peer.with_macs(b"\2\0\0\0" + os.urandom(56))),
        ("unexpected_handshake", b"\3\0\0\0" + os.urandom(60)),
    ]:
        peer.send(message)
        gateway.expect_drops(**{reason: 1})
    assert gateway.peer()["endpoint"] is None
    peer.connect()
    assert peer.poll() is None


def test_an_initiation_needs_a_newer_timestamp(net):
    gateway, peer = responder(net)
    now = time.time_ns()
    peer.finish(peer.initiate(protocol.timestamp(now)))
    for stale in now, now - 10**9:
        peer.initiate(protocol.timestamp(stale))
        gateway.expect_drops(stale_handshake=1)
    peer.finish(peer.initiate(protocol.timestamp(now + 1)))


def test_a_responder_keeps_its_old_key_until_the_new_one_is_confirmed(net, mode):
    gateway, peer = net.with_scripted_peer(mode)
    sock = net.a.host.udp(net.a.host_ip[4], 40000)

    def sealing_session():
        sock.sendto(b"which key?", (net.b.host_ip[4], 40000))
        return peer.receive_data().session

    def arrives(session):
        peer.send(session.seal(datagram(net.b.host_ip[4], net.a.host_ip[4], b"hello")))
        return sock.recv(100) == b"hello"

    first = peer.session
    second = peer.finish(peer.initiate())
    assert sealing_session() is first
    peer.send(second.seal()[:-16] + bytes(16))
    gateway.expect_drops(bad_tag=1)
    assert arrives(first)
    assert sealing_session() is first

    assert arrives(second)
    wait_for(lambda: sealing_session() is second, "the new key to be used")
    assert arrives(first)

    third = peer.connect()
    wait_for(lambda: sealing_session() is third, "the new key to be used")
    assert arrives(second)
    peer.send(first.seal())
    gateway.expect_drops(unknown_session=1)


def test_it_retries_after_5_s_with_a_fresh_key_and_the_cookie_it_was_given(net):
    peer = net.b.scripted_peer()
    started = time.monotonic()
    gateway = net.a.gateway().start()
    first = peer.receive(INITIATION)
    assert first[-16:] == bytes(16)
    cookie = os.urandom(16)
    peer.send(protocol.cookie_reply(first, peer.keys.public, cookie))

    second = peer.receive(INITIATION)
    assert time.monotonic() - started > 5
    assert second == protocol.with_macs(second[:-32], peer.keys.public, cookie)
    assert second[8:40] != first[8:40]
    peer.respond(second)
    assert len(peer.receive(DATA)) == 32
    gateway.expect_drops()


class Load:
    """Keeps a gateway busy with handshakes from another address."""

    def __init__(self, net, peer):
        net.b.router.ip("address add 192.0.2.66/24 dev eth1")
        assert net.b.router.ping(net.a.wan_ip[4], "-I 192.0.2.66")
        self.sock = net.b.router.udp("192.0.2.66")
        self.peer = peer

    def answer_to(self, message):
        """Sends the peer's message in the wake of a flood, and returns the answer, if any."""
        flood = junk(self.peer)
        for _ in range(1000):
            self.sock.sendto(flood, self.peer.remote)
        time.sleep(0.1)  # for room in the queue; the gateway stays wary for a second
        self.peer.send(message)
        while answer := self.peer.poll(timeout=1):
            receiver = answer[4:8] if protocol.kind_of(answer) == COOKIE_REPLY else answer[8:12]
            if receiver == message[4:8]:
                return answer
        return None

    def fetch_cookie(self):
        def attempt():
            message = self.peer.with_macs(self.peer.handshake().initiate())
            answer = self.answer_to(message)
            if answer and protocol.kind_of(answer) == COOKIE_REPLY:
                return protocol.cookie_from(answer, message, self.peer.remote_public)
        return wait_for(attempt, "a cookie reply", timeout=60)


def test_under_load_a_peer_connects_through_a_cookie(net, mode):
    gateway, peer = responder(net, mode)
    load = Load(net, peer)
    peer.cookie = load.fetch_cookie()
    handshake = peer.handshake()
    message = peer.with_macs(handshake.initiate())
    answer = wait_for(lambda: load.answer_to(message), "an answer", timeout=60)
    assert protocol.kind_of(answer) == RESPONSE

    sock = net.a.host.udp(net.a.host_ip[4], 40000)
    peer.send(handshake.finish(answer).seal(datagram(net.b.host_ip[4], net.a.host_ip[4], b"in")))
    assert sock.recv(100) == b"in"
    assert gateway.new_drops()["cookie_needed"] > 0


def test_a_cookie_is_good_for_one_port_and_a_limited_rate(net):
    gateway, peer = responder(net)
    load = Load(net, peer)
    peer.cookie = load.fetch_cookie()

    def limited():
        load.answer_to(protocol.with_macs(peer.handshake().initiate(), peer.remote_public))
        for _ in range(30):
            peer.send(junk(peer, peer.cookie))
        return "handshake_rate" in gateway.new_drops()
    wait_for(limited, "the rate limit", timeout=60)

    peer.socket = net.b.router.udp(net.b.wan_ip[4])
    assert load.fetch_cookie() != peer.cookie
