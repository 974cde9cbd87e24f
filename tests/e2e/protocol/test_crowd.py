# SPDX-License-Identifier: BSD-3-Clause
"""A thousand peers start at once, with traffic waiting, and later all rekey at once."""

import contextlib
import random
import resource
import select
import time

import pytest

from harness import protocol
from harness.config import KeyPair
from harness.frames import datagram
from harness.peer import ScriptedPeer
from harness.protocol import COOKIE_REPLY, DATA_HEADER, INITIATION, RESPONSE
from harness.topology import LISTEN_PORT
from harness.vitals import await_buffers

PEERS = 1000
REKEY_AFTER = 120
ROUND = 1  # seconds between a member's packets


class Member:
    """A peer with the timers and cookies of a stock one. It echoes each packet."""

    def __init__(self, net, number):
        self.outer, self.inner = (f"{prefix}.{number // 250}.{number % 250 + 1}"
                                  for prefix in ("198.18", "10.100"))
        self.peer = ScriptedPeer(net.b.router.udp(self.outer, LISTEN_PORT), KeyPair(),
                                 (net.a.wan_ip[4], LISTEN_PORT), net.a.keys.public)
        self.echo = bytes(datagram(self.inner, net.a.host_ip[4], number.to_bytes(2, "big")))
        self.call_at = float("inf")
        self.used = set()

    def send_handshake(self, body):
        self.last = self.peer.with_macs(body)
        self.peer.send(self.last)

    def call(self):
        self.handshake = self.peer.handshake()
        self.send_handshake(self.handshake.initiate())
        self.call_at = time.monotonic() + 5 + random.random() / 3

    def take(self):
        peer = self.peer
        message = peer.socket.recv(256)
        kind = protocol.kind_of(message)
        if kind == INITIATION:
            response, session = peer.handshake().respond(message)
            peer.adopt(session)
            self.send_handshake(response)
        elif kind == RESPONSE:
            peer.adopt(self.handshake.finish(message))
            peer.send_packet(b"")
            self.call_at = time.monotonic() + REKEY_AFTER
        elif kind == COOKIE_REPLY:
            peer.cookie = protocol.cookie_from(message, self.last, peer.remote_public)
        else:
            session = peer.sessions[DATA_HEADER.unpack_from(message)[1]]
            if session.open(message):
                self.used.add(session)
                peer.send(session.seal(self.echo))


class Crowd:
    def __init__(self, net):
        resource.setrlimit(resource.RLIMIT_NOFILE,
                           (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        net.b.plain_router()
        net.b.router.ip("route add local 198.18.0.0/16 dev lo")
        self.members = [Member(net, number) for number in range(PEERS)]
        self.by_descriptor = {member.peer.socket.fileno(): member for member in self.members}
        self.poll = net.lab.enter_context(select.epoll())
        for descriptor in self.by_descriptor:
            self.poll.register(descriptor, select.EPOLLIN)
        self.lan = net.a.host.udp(net.a.host_ip[4], 40000)
        self.lan.setblocking(False)
        self.offered, self.echoes = 0, [0] * PEERS

    def offer(self):
        for member in self.members:
            self.lan.sendto(b"hello", (member.inner, 40000))
        self.offered += 1

    def serve(self, done):
        while not done():
            for member in self.members:
                if time.monotonic() >= member.call_at:
                    member.call()
            for descriptor, _ in self.poll.poll(0.02):
                self.by_descriptor[descriptor].take()
            with contextlib.suppress(BlockingIOError):
                while True:
                    self.echoes[int.from_bytes(self.lan.recv(2), "big")] += 1

    def run(self, done, limit):
        """Offers traffic until done(), and returns the seconds that took."""
        start = time.monotonic()
        while not done():
            assert time.monotonic() - start < limit
            self.offer()
            end = time.monotonic() + ROUND
            self.serve(lambda: time.monotonic() >= end)
        return time.monotonic() - start


@pytest.mark.long
@pytest.mark.timeout(300)
@pytest.mark.parametrize("caller", ["gateway", "peers"])
def test_a_thousand_peers_come_up_cold_and_survive_their_rekey_wave(net, caller):
    crowd, gateway = Crowd(net), net.a.gateway("pipeline")
    gateway.ports[1]["Gateway"] = net.b.wan_ip[4]
    gateway.tunnels["wg0"].peers = [
        {"PublicKey": member.peer.keys.public, "AllowedIPs": [member.inner],
         "Endpoint": f"{member.outer}:{LISTEN_PORT}" if caller == "gateway" else None}
        for member in crowd.members]
    net.a.host.ip(f"neighbour add {net.a.lan_ip[4]} lladdr {net.a.router.mac('eth0')} dev eth0")
    gateway.start()
    if caller == "peers":
        for member in crowd.members:
            member.call_at = 0
    cold = crowd.run(lambda: all(crowd.echoes), 15)

    # What was held has left by the end of another round. From then on, nothing may be lost.
    settled = time.monotonic() + 2 * ROUND
    crowd.serve(lambda: time.monotonic() >= settled)
    crowd.offered, crowd.echoes = 0, [0] * PEERS
    crowd.run(lambda: all(len(member.used) > 1 for member in crowd.members), REKEY_AFTER + 20)
    settled = time.monotonic() + 2 * ROUND
    crowd.serve(lambda: time.monotonic() >= settled)
    lines = gateway.log().count("\n")
    print(f"{caller} calling: all up within {cold:.1f} s, {lines} lines, {gateway.new_drops()}")
    assert cold < 15
    assert crowd.echoes == [crowd.offered] * PEERS
    assert lines < PEERS / 2
    await_buffers(gateway)
