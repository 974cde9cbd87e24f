# SPDX-License-Identifier: BSD-3-Clause
"""Each kind of flood, on the WAN, while a tunnel carries traffic and a new peer calls."""

import contextlib
import os
import random
import socket
import time

import pytest
from scapy.layers.inet import ICMP, TCP, fragment
from scapy.layers.l2 import ARP, Ether

from harness import protocol
from harness.config import KeyPair
from harness.frames import datagram, ip
from harness.peer import ScriptedPeer
from harness.protocol import COOKIE_REPLY, RESPONSE
from harness.vitals import await_buffers, kibibytes

TICK = 0.002
FLOOD_A_TICK, LOAD_A_TICK = 100, 8  # at most 50,000 and 4,000 packets a second
WARM_UP, MEASURED = 1000, 3000  # ticks; the first touches every page of the queues
VARIETY = 512
RETRY = 5.34  # the longest that a stock peer waits
STRAYS = 30  # ARP, neighbour discovery and the newcomer's handshake


class Flood:
    """Each method makes some packets of one kind. `counted` says where they must show."""

    counted = {
        "garbage": ["bad_message", "bad_mac1", "unknown_session", "unexpected_handshake"],
        "forgery": ["bad_tag"],
        "replay": ["replay"],
        "handshake": ["cookie_needed", "bad_handshake", "handshake_queue_full"],
        "fragments": ["reassembly"],
        "arp": None,  # these two are the kernel's to answer
        "host": None,
    }

    def __init__(self, net, peer):
        self.peer = peer
        self.target = net.a.wan_ip[4]
        self.delivered = peer.send_packet(b"")

    def stranger(self):
        return f"198.18.{random.randrange(256)}.{random.randrange(256)}"

    def message(self, content):
        return [datagram(self.stranger(), self.target, content, dport=self.peer.remote[1])]

    def garbage(self):
        kind, length = random.choice([*protocol.LENGTHS.items(), (protocol.DATA, 96),
                                      (random.getrandbits(32), random.randrange(4, 1400))])
        return self.message(kind.to_bytes(4, "little") + os.urandom(length - 4))

    def forgery(self):
        return self.message(self.delivered[:8] + os.urandom(random.choice([24, 104, 1400])))

    def replay(self):
        return self.message(self.delivered)

    def handshake(self):
        return self.message(self.peer.with_macs(b"\1\0\0\0" + os.urandom(112)))

    def fragments(self):
        [whole] = self.message(os.urandom(4000))
        whole.id = random.getrandbits(16)
        return random.sample(fragment(whole, 1400), 2)  # of three

    def arp(self):
        return [ARP(hwsrc=b"\2" + os.urandom(5), psrc=f"192.0.2.{random.randrange(100, 200)}",
                    pdst=self.target)]

    def host(self):
        return [ip(self.stranger(), self.target) / random.choice([TCP(dport=179), TCP(), ICMP()])]


class Load:
    """The established tunnel's traffic, both ways."""

    def __init__(self, net, peer):
        self.peer = peer
        self.lan = net.a.host.udp(net.a.host_ip[4], 40000)
        self.lan.connect((net.b.host_ip[4], 40000))
        self.lan.setblocking(False)
        peer.socket.setblocking(False)
        self.inner = bytes(datagram(net.b.host_ip[4], net.a.host_ip[4], bytes(100)))
        self.sent = self.inward = self.outward = 0

    def send(self):
        self.lan.send(bytes(100))
        self.peer.send_packet(self.inner)
        self.sent += 1

    def receive(self):
        with contextlib.suppress(BlockingIOError):
            while self.lan.recv(200):
                self.inward += 1
        with contextlib.suppress(BlockingIOError):
            while message := self.peer.socket.recv(300):
                self.outward += bool(self.peer.session.open(message))

    def loss(self):
        return 1 - min(self.inward, self.outward) / self.sent


class Newcomer:
    """Calls as a stock peer does, from an address that the gateway has never seen."""

    def __init__(self, net, keys, remote):
        net.b.router.ip("address add 192.0.2.77/24 dev eth1")
        self.peer = ScriptedPeer(net.b.router.udp("192.0.2.77"), keys, remote, net.a.keys.public)
        self.first = self.took = None
        self.due = 0

    def step(self):
        peer, now = self.peer, time.monotonic()
        self.first = self.first or now
        if reply := peer.poll(COOKIE_REPLY):
            peer.cookie = protocol.cookie_from(reply, self.message, peer.remote_public)
        if response := peer.poll(RESPONSE):
            self.handshake.finish(response)
            self.took = now - self.first
        if self.took is None and now >= self.due:
            assert now - self.first < 11, "the newcomer does not get through"
            self.handshake = peer.handshake()
            self.message = peer.with_macs(self.handshake.initiate())
            peer.send(self.message)
            self.due = now + RETRY


@pytest.mark.long
@pytest.mark.parametrize("kind", Flood.counted)
def test_a_tunnel_outlasts_a_flood(net, mode, kind):
    peer, keys = net.b.scripted_peer(), KeyPair()
    net.b.router.ip("route add blackhole 198.18.0.0/15")
    gateway = net.a.gateway(mode)
    gateway.ports[1]["Gateway"] = net.b.wan_ip[4]  # so that a reply could leave
    gateway.tunnels["wg0"].peers.append({"PublicKey": keys.public, "AllowedIPs": ["10.3.0.0/24"]})
    gateway.start()
    peer.accept()
    assert net.a.host.ping(net.a.lan_ip[4])

    make = getattr(Flood(net, peer), kind)
    ether = Ether(src=net.b.router.mac("eth1"), dst=net.a.router.mac("wan0"))
    frames = [bytes(ether / packet) for _ in range(VARIETY) for packet in make()]
    wan = net.b.router.socket(socket.AF_PACKET, socket.SOCK_RAW)
    wan.bind(("eth1", 0))
    wan.setblocking(True)
    load, newcomer = Load(net, peer), Newcomer(net, keys, peer.remote)
    lines, sent_before = gateway.log().count("\n"), gateway.port("wan0")["tx_packets"]

    ticks, start = 0, time.monotonic()
    while ticks < WARM_UP + MEASURED or newcomer.took is None:
        due = time.monotonic() + TICK
        for _ in range(LOAD_A_TICK):
            load.send()
        for frame in random.choices(frames, k=FLOOD_A_TICK):
            wan.send(frame)
        load.receive()
        ticks += 1
        if ticks == WARM_UP:
            memory = kibibytes(gateway)
        if ticks >= WARM_UP:
            newcomer.step()
        time.sleep(max(due - time.monotonic(), 0))
    flooded, seconds = ticks * FLOOD_A_TICK, time.monotonic() - start
    growth = kibibytes(gateway) - memory
    await_buffers(gateway)
    load.receive()
    lines = gateway.log().count("\n") - lines
    replies = gateway.port("wan0")["tx_packets"] - sent_before - load.outward
    print(f"{kind}, {mode}: {flooded / seconds:.0f} packets a second, loss {load.loss():.3%}, "
          f"{growth} KiB more, {lines} lines, {replies} replies, handshake {newcomer.took:.2f} s")

    assert load.loss() < 0.01
    assert growth < 1024
    assert lines <= 5
    assert newcomer.took < 11 and bool(newcomer.peer.cookie) == (kind == "handshake")
    if Flood.counted[kind]:
        drops = gateway.new_drops()
        assert sum(drops.get(reason, 0) for reason in Flood.counted[kind]) > 0.99 * flooded
    if kind in ("handshake", "arp", "host"):
        assert STRAYS < replies <= flooded + STRAYS
    else:
        assert replies <= STRAYS
