# SPDX-License-Identifier: BSD-3-Clause
"""One peer's traffic is neither lost nor reordered while all else about the gateway changes."""

import contextlib
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.config import KeyPair
from harness.frames import datagram
from harness.peer import ScriptedPeer
from harness.protocol import INITIATION, RESPONSE, kind_of
from harness.pump import Pump
from harness.topology import LISTEN_PORT
from harness.vitals import await_buffers, kibibytes
from harness.wait import wait_for

SOAK_SECONDS = int(os.environ.get("SOAK_SECONDS", 1800))
REKEY_AFTER = 120
# What a peer's packets can meet while it is being removed.
REMOVAL_DROPS = {"unknown_session", "source_not_allowed", "no_peer", "no_session", "unreachable",
                 "blackhole"}


class Churn:
    """In each round a peer is added, and removed amid its own traffic; so are 50 routes."""

    def __init__(self, net, gateway):
        self.net, self.gateway = net, gateway
        self.lan = net.a.host.udp(net.a.host_ip[4], 40001)
        self.inner = bytes(datagram("10.3.0.2", net.a.host_ip[4], b"guest", dport=40001))
        self.rounds = 0

    def reload(self, peers):
        self.gateway.tunnels["wg0"].peers[1:] = peers
        self.gateway.write()
        self.gateway.command("reload")

    def routes(self, verb):
        self.net.a.router.ip(*(f"route {verb} 10.50.{number}.0/24 via {self.net.a.host_ip[4]}"
                               for number in range(50)))

    def round(self):
        net, keys = self.net, KeyPair()
        self.routes("add")
        self.reload([{"PublicKey": keys.public, "AllowedIPs": ["10.3.0.0/24"]}])
        with net.b.router.udp(net.b.wan_ip[4]) as sock:
            guest = ScriptedPeer(sock, keys, (net.a.wan_ip[4], LISTEN_PORT), net.a.keys.public)
            guest.connect()
            guest.send_packet(self.inner)
            assert self.lan.recv(100) == b"guest"
            with repeating(lambda: self.chatter(guest), 0.001):
                self.reload([])
        self.routes("delete")
        self.gateway.show()
        self.rounds += 1

    def chatter(self, guest):
        guest.send_packet(self.inner)
        self.lan.sendto(b"guest", ("10.3.0.2", 40001))


@contextlib.contextmanager
def repeating(step, pause):
    """Yields a future that is done early only if a step has failed."""
    stop = threading.Event()

    def repeat():
        while not stop.wait(pause):
            step()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(repeat)
        try:
            yield future
        finally:
            stop.set()
        future.result()


def finish(gateway, pump):
    assert not pump.run(max(pump.outward.sent, pump.inward.sent), drain=True)
    assert pump.outward.received == pump.inward.received > 0
    assert gateway.new_drops().keys() <= REMOVAL_DROPS
    await_buffers(gateway)


def test_reloads_rekeys_and_removals_under_traffic(net):
    gateway = net.a.gateway("pipeline", net.a.tunnel(calls=False), Workers=3).start()
    peer, churn = net.b.scripted_peer(), Churn(net, gateway)
    assert net.a.host.ping(net.a.lan_ip[4])
    pump = Pump(net, peer)
    pump.add(peer.connect())
    wait_for(lambda: gateway.peer()["handshakes"], "the first session")
    with repeating(churn.round, 0) as churning:
        while churn.rounds < 5 and not churning.done():
            assert not pump.run(pump.outward.sent + 1000)
            if pump.session_count < 4 * (churn.rounds + 1):
                handshake = peer.initiate()
                response = pump.run(2**63)
                assert kind_of(response) == RESPONSE
                pump.add(peer.adopt(handshake.finish(response)))
    finish(gateway, pump)


class Responder:
    """Answers the gateway's rekeys. A new session seals only once the gateway has used it."""

    def __init__(self, pump, peer):
        self.pump, self.peer = pump, peer
        self.unconfirmed = False

    def swap(self):
        sessions, last = self.pump.sessions, self.pump.session_count - 1
        older, newer = (type(session).from_buffer_copy(session)
                        for session in sessions[last - 1:last + 1])
        sessions[last - 1], sessions[last] = newer, older
        self.unconfirmed = not self.unconfirmed

    def run(self, limit, drain=False):
        while message := self.pump.run(limit, drain):
            assert kind_of(message) == INITIATION and not self.unconfirmed
            self.pump.add(self.peer.respond(message))
            self.swap()
        if self.unconfirmed and self.pump.sessions[self.pump.session_count - 2].received:
            self.swap()


@pytest.mark.long
@pytest.mark.timeout(SOAK_SECONDS + 120)
def test_a_soak(net):
    """At 80% of the rate that the same pump reaches in 5 s without a limit."""
    gateway, peer = net.with_scripted_peer("pipeline", Workers=2)
    assert net.a.host.ping(net.a.lan_ip[4])
    pump, churn = Pump(net, peer), Churn(net, gateway)
    pump.add(peer.session)
    pump.sessions[0].received = 1  # the keepalive that confirmed it
    responder, start = Responder(pump, peer), time.monotonic()
    while time.monotonic() < start + 5:
        responder.run(pump.outward.sent + 1000)
    rate = 0.8 * pump.outward.sent / (time.monotonic() - start)

    before, start, memory = pump.outward.sent, time.monotonic(), None
    with repeating(churn.round, 1) as churning:
        while (elapsed := time.monotonic() - start) < SOAK_SECONDS and not churning.done():
            responder.run(min(before + int(rate * elapsed), pump.outward.sent + 1000))
            if pump.outward.sent >= before + rate * (time.monotonic() - start) - 100:
                time.sleep(0.001)
            if not memory and elapsed > SOAK_SECONDS / 6:
                memory = kibibytes(gateway)
        loads = {stage["name"]: stage["load"] for stage in gateway.show()["stages"]}
    responder.run(pump.outward.sent, drain=True)
    finish(gateway, pump)
    growth = kibibytes(gateway) - memory
    print(f"{SOAK_SECONDS} s: {(pump.outward.sent - before) / SOAK_SECONDS:.0f} of {rate:.0f} "
          f"packets a second each way, loads {loads}, {2 * churn.rounds} reloads, "
          f"{pump.session_count - 1} rekeys, {growth} KiB more")
    assert pump.session_count - 1 >= SOAK_SECONDS // (REKEY_AFTER + 1)
    assert churn.rounds >= SOAK_SECONDS // 10
    assert growth < 2048
