# SPDX-License-Identifier: BSD-3-Clause
"""Data messages: what is delivered, what is dropped and under which reason, and what is sent."""

import time

import pytest
from scapy.layers.inet import IP, UDP

from harness.config import KeyPair
from harness.frames import Wire, datagram
from harness.protocol import DATA, INITIATION, Session, kind_of
from harness.wait import wait_for

REJECT_AFTER_MESSAGES = 2**64 - 8130


class Scene:
    """A gateway with a session, its scripted peer, and a socket on the host behind it."""

    def __init__(self, net, mode):
        self.gateway, self.peer = net.with_scripted_peer(mode)
        self.near, self.far = net.a.host_ip[4], net.b.host_ip[4]
        self.sock = net.a.host.udp(self.near, 40000)

    def inbound(self, payload, **fields):
        return datagram(self.far, self.near, payload, **fields)

    def delivered(self):
        """All that reaches the socket before one more packet, which must."""
        self.peer.send_packet(self.inbound(b"the end"))
        return list(iter(lambda: self.sock.recv(2000), b"the end"))


@pytest.fixture
def scene(net, mode):
    return Scene(net, mode)


def flipped(message, position):
    changed = bytearray(message)
    changed[position] ^= 1
    return bytes(changed)


def test_the_replay_window(scene):
    for counter in 0, 0, 5, 3, 5, 3, 4, 20000, 20000 - 8000, 20000 - 8000, 20000 - 9000, 1:
        scene.peer.send_packet(scene.inbound(b"%d" % counter), counter=counter)
    scene.peer.session.counter = 20001
    assert scene.delivered() == [b"0", b"5", b"3", b"4", b"20000", b"12000"]
    scene.gateway.expect_drops(replay=6)


def test_counters_use_all_their_bits_up_to_the_limit(scene):
    scene.peer.send_packet(scene.inbound(b"past 32 bits"), counter=2**32 + 1)
    scene.peer.send_packet(scene.inbound(b"at the limit"), counter=REJECT_AFTER_MESSAGES)
    scene.peer.session.counter = REJECT_AFTER_MESSAGES - 1
    assert scene.delivered() == [b"past 32 bits"]
    assert scene.gateway.new_drops() in ({"replay": 1}, {"key_expired": 1})


def test_a_forgery_is_dropped_and_leaves_the_window_alone(scene):
    message = scene.peer.session.seal(scene.inbound(b"real"))
    counter_high_byte, first_data_byte, last_tag_byte = 14, 16, -1
    for position in counter_high_byte, first_data_byte, last_tag_byte:
        scene.peer.send(flipped(message, position))
    scene.peer.send(message[:-1])
    scene.peer.send(message)
    assert scene.delivered() == [b"real"]
    scene.gateway.expect_drops(bad_tag=4)


def test_what_is_refused_amid_a_flow_is_no_sign_of_life(scene):
    """Once the next hop is known, the fast path sees each first. Timers move with the counts."""
    for _ in range(2):
        assert scene.delivered() == []
    message = scene.peer.send_packet(scene.inbound(b"once"))
    scene.peer.send(message)
    scene.peer.send(flipped(scene.peer.session.seal(scene.inbound(b"forged")), -1))
    assert scene.delivered() == [b"once"]
    scene.gateway.expect_drops(replay=1, bad_tag=1)
    assert scene.gateway.peer()["rx_packets"] == 4


def test_an_unknown_receiver_index_is_dropped(scene):
    real = scene.peer.session
    for bit in 0, 15, 31:
        other = Session(real.index, real.remote_index ^ 1 << bit, real.send_key, real.receive_key)
        scene.peer.send(other.seal(scene.inbound(b"misdirected")))
    assert scene.delivered() == []
    scene.gateway.expect_drops(unknown_session=3)


def test_an_authentic_message_must_hold_an_ip_packet(scene):
    packet = bytes(scene.inbound(bytes(100)))
    for plain in b"\x45", packet[:19], packet[:-20], b"\x75" + packet[1:], b"\x60" + bytes(20):
        scene.peer.send_packet(plain, pad=False)
    assert scene.delivered() == []
    scene.gateway.expect_drops(bad_inner=5)


def test_an_inner_source_must_be_the_peers_by_longest_match(net, mode):
    tunnel = net.a.tunnel()
    tunnel.peers.append({"Name": "c", "PublicKey": KeyPair().public, "AllowedIPs": "10.2.0.128/25"})
    peer = net.b.scripted_peer()
    gateway = net.a.gateway(mode, tunnel).start()
    peer.accept()
    sock = net.a.host.udp(net.a.host_ip[4], 40000)
    for _ in range(3):  # once the next hop is known, the fast path sees each first
        for source in "10.3.0.2", "10.1.0.9", "10.2.0.128", "10.2.0.127":
            peer.send_packet(datagram(source, net.a.host_ip[4]))
        assert sock.recvfrom(100)[1][0] == "10.2.0.127"
    gateway.expect_drops(source_not_allowed=9)


def test_it_pads_with_zeros_to_16_but_not_past_the_mtu(scene):
    for length in *range(28, 66), 1407, 1408, 1409, 1419, 1420:
        scene.sock.sendto(b"\xff" * (length - 28), (scene.far, 40000))
        plain = scene.peer.receive_data().plain
        assert len(plain) == min(length + -length % 16, 1420)
        assert plain[28:] == b"\xff" * (length - 28) + bytes(len(plain) - length)


def test_it_takes_any_padding_and_trims_it(net, scene):
    lan = Wire(net.a.host, "eth0")
    packet = bytes(scene.inbound(b"x" * 45))
    for padding in b"", bytes(7), b"\xff" * 100:
        scene.peer.send_packet(packet + padding, pad=False)
        assert len(lan.expect(lambda frame: UDP in frame)[IP]) == len(packet)
    scene.gateway.expect_drops()


def test_the_outer_header(net, scene):
    wan = Wire(net.b.router, "eth1")
    lan = Wire(net.a.host, "eth0")
    lan.send_ip(net.a.router.mac("lan0"), datagram(scene.near, scene.far, tos=0xb8, flags="DF"))
    data = wan.expect(lambda frame: UDP in frame)
    scene.peer.connect()
    response = wan.expect(lambda frame: UDP in frame)
    assert (data[IP].tos, data[IP].flags) == (0, 0)
    assert (response[IP].tos, response[IP].flags) == (0x88, 0)


def test_a_keepalive_is_neither_delivered_nor_a_drop(scene):
    scene.peer.send_packet(b"")
    assert scene.delivered() == []
    scene.gateway.expect_drops()


def test_unanswered_data_draws_a_keepalive_after_10_s(net):
    scene = Scene(net, "single")
    sent = time.monotonic()
    assert scene.delivered() == []
    assert scene.peer.receive_data(timeout=30).plain == b""
    assert time.monotonic() - sent > 9.9


@pytest.mark.long
def test_forgeries_and_replays_move_no_timer(net):
    """Authentic data would put off the new handshake, and draw a keepalive before it is due."""
    scene = Scene(net, "single")
    peer = scene.peer
    replayed = peer.send_packet(scene.inbound(b"once"))
    assert scene.sock.recv(100) == b"once"
    scene.sock.sendto(b"unanswered", (scene.far, 40000))
    assert peer.receive_data().plain

    def pester():
        peer.send(replayed)
        peer.send(flipped(peer.session.seal(scene.inbound(b"forged")), -1))
        return peer.poll()
    assert kind_of(wait_for(pester, "a new handshake", timeout=30)) == INITIATION


def test_persistent_keepalives(net, mode):
    peer = net.b.scripted_peer()
    net.a.gateway(mode, net.a.tunnel(PersistentKeepalive=1)).start()
    peer.accept()
    assert [len(peer.receive(DATA)) for _ in range(2)] == [32, 32]
