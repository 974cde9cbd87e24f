# SPDX-License-Identifier: BSD-3-Clause
"""`moonlane gen` measures real gateways, and finds the faults that a link is made to have."""

import base64
import collections
import contextlib
import itertools
import os
import select
import signal
import socket
import threading
import time
import types

import pytest
from nacl.bindings import crypto_scalarmult_base

from harness.frames import Wire
from harness.gateway import BINARY
from harness.generator import Generator, assert_flawless, rows_of
from harness.peer import ScriptedPeer
from harness.protocol import INITIATION, cookie_reply, with_macs
from harness.wait import wait_for

FIELDS = {"direction", "size", "flows", "peers", "offered_mpps", "mpps", "gbps", "loss",
          "reordered", "latency_p50_us", "latency_p99_us", "latency_p999_us", "jitter_us",
          "generator_limited"}
MARKED = 400  # the size of the packets that a bad link picks on; nothing else is as long


def cabled(lab, *setup):
    """A generator, and a router with a veth to each of its ports."""
    host, router = lab.host("generator"), lab.host("router")
    for name in "lan", "wan":
        lab.link(host, name, router, name)
    return Generator(host, *setup, memif=False), router


@pytest.mark.parametrize("family", [[], ["--ipv6"]], ids=["ipv4", "ipv6"])
def test_moonlane_over_memif_from_the_files_as_written(lab, family):
    generator = Generator(lab.host("generator"), "--peers", "40", *family)
    gateway = lab.host("router").start([BINARY, "run", "-c", generator.directory / "moonlane.conf"])
    gateway.wait_for_log(r"\bready\b")
    rows = generator.run("--directions seal,open,both --sizes 1420,imix --flows 300 --peers 1,40 "
                         "--seconds 0.1 --window 256")
    assert gateway.stop() == 0
    cases = [(row["direction"], row["duplex"], row["size"], row["peers"]) for row in rows]
    assert sorted(cases, key=str) == sorted(
        itertools.product(["seal", "open"], [False, True], [1420, "imix"], [1, 40]), key=str)
    for row in rows:
        assert FIELDS <= row.keys()
        assert_flawless(row)
        if row["size"] == 1420:
            assert row["gbps"] == pytest.approx(row["mpps"] * 1420 * 8 / 1000, rel=1e-3)


def test_its_counts_are_the_gateways(lab):
    generator = Generator(lab.host("generator"))
    gateway = generator.gateway(lab.host("router")).start()
    rows = generator.run("--sizes 1000 --loads 10,50 --seconds 0.2 --window 256 --check 1")
    assert [row["direction"] for row in rows] == ["seal", "seal", "open", "open"]
    for row in rows:
        assert_flawless(row)
        assert row["checked"] == row["received"]
        assert 0 < row["latency_p50_us"] <= row["latency_p99_us"] <= row["latency_p999_us"]
    before = gateway.port("lan0")
    seal, opened = generator.run("--sizes 1000 --rates 0.01 --seconds 0.5 --window 256")
    after = gateway.port("lan0")
    # All else on the port, the warm-up above all, is far smaller.
    for row, counter in (seal, "rx_bytes"), (opened, "tx_bytes"):
        assert row["offered"] <= 5000
        assert 0 <= after[counter] - before[counter] - 1014 * row["received"] < 30000
    assert gateway.new_drops().keys() <= {"port_full"}  # the host's multicast, between two runs


@pytest.mark.parametrize("family, vdev", [([], False), (["--ipv6"], False), ([], True)],
                         ids=["ipv4", "ipv6", "through a driver of DPDK"])
def test_wireguard_go(lab, family, vdev):
    generator, router = cabled(lab, "--peers", "3", *family)
    if vdev:
        generator.devices[1::2] = "net_af_packet0,iface=lan", "net_af_packet1,iface=wan"
        router.run("ethtool -K wan tx off")  # that driver would pass on partial checksums
    generator.wireguard_go(router)
    rows = generator.run("--sizes 64,1420 --flows 4 --seconds 0.2 --window 32 --check 1")
    assert len(rows) == 4
    for row in rows:
        assert row["received"] == row["checked"] == row["offered"] > 0
        assert (row["corrupt"], row["duplicates"]) == (0, 0)


class Relay:
    """One way of a link. `faults` says what happens to the marked frames, by their number."""

    def __init__(self, source, sink):
        self.source, self.sink = source, sink
        self.arm({})

    def arm(self, faults, delay=0):
        self.faults, self.delay, self.number, self.held = faults, delay, 0, []

    def step(self):
        for frame in self.source.drain_raw():
            if len(frame) < MARKED:
                self.sink.send(frame)
                continue
            self.number += 1
            fault = self.faults.get(self.number)
            time.sleep(self.delay)
            if fault == "corrupt":
                frame = frame[:200] + bytes([frame[200] ^ 1]) + frame[201:]
            if fault == "shorten":  # by the UDP length
                frame = frame[:38] + (len(frame) - 34 - 16).to_bytes(2, "big") + frame[40:]
            if fault == "echo":
                self.sink.send(frame)
                time.sleep(0.05)
            if fault == "reorder":
                self.held = [frame]
            elif fault != "drop":
                for each in [frame] * (2 if fault == "duplicate" else 1) + self.held:
                    self.sink.send(each)
                self.held = []


@contextlib.contextmanager
def relayed(lab):
    """moonlane behind links of our own. Yields the generator, and the relays by name."""
    host, middle, router = lab.host("generator"), lab.host("middle"), lab.host("router")
    relays, stop = {}, threading.Event()
    for name in "lan", "wan":
        for end in host, router:
            lab.link(end, name, middle, f"{name}-{end.name}")
            end.run(f"ethtool -K {name} tx off")  # or a burst would cross as one frame
        near, far = Wire(middle, f"{name}-generator"), Wire(middle, f"{name}-router")
        relays[f"{name} in"], relays[f"{name} out"] = Relay(near, far), Relay(far, near)

    def relay():
        by_socket = {relay.source.socket: relay for relay in relays.values()}
        while not stop.is_set():
            for ready in select.select(by_socket, [], [], 0.05)[0]:
                by_socket[ready].step()
    generator = Generator(host, memif=False)
    generator.gateway(router).start()
    thread = threading.Thread(target=relay)
    thread.start()
    try:
        yield generator, relays
    finally:
        stop.set()
        thread.join()


# Each is a place where the packets of that direction pass, and whether all are opened.
@pytest.mark.parametrize("places, check", [({"wan out": "seal", "lan out": "open"}, 1),
                                           ({"lan in": "seal"}, 1),
                                           ({"wan out": "seal"}, 1000000)],
                         ids=["behind", "before the cipher", "by counters alone"])
def test_each_fault_of_a_link_is_counted(lab, places, check):
    kinds = ["drop"] * 5 + ["reorder"] * 4 + ["duplicate"] * 3 + ["corrupt"] * 2 * (check == 1)
    kinds.append("shorten")
    count = collections.Counter(kinds)
    corrupt = count["corrupt"] + count["shorten"]
    with relayed(lab) as (generator, relays):
        for place in places:
            relays[place].arm(dict(zip(itertools.count(3, 3), kinds)))
        rows = generator.run(f"--directions both --sizes {MARKED} --rates 0.0005 --window 128 "
                             f"--check {check} --wait 1500")
    for row in rows:
        if row["direction"] not in places.values():
            assert_flawless(row)
            continue
        lost = count["drop"] + corrupt
        assert row["offered"] - row["received"] == lost
        assert row["loss"] == pytest.approx(lost / row["offered"], rel=1e-3)
        assert (row["reordered"], row["duplicates"], row["corrupt"]) == (
            count["reorder"], count["duplicate"], corrupt)


def test_a_duplicate_after_the_last_packet_is_counted(lab):
    """The one that is sealed has a counter of its own, and is not opened."""
    with relayed(lab) as (generator, relays):
        for place in "lan in", "lan out":
            relays[place].arm({1: "echo"})
        rows = generator.run(f"--directions both --sizes {MARKED} --rates 0.001 --seconds 0.001 "
                             "--check 1000000 --wait 40000")
    assert [(row["offered"], row["received"], row["duplicates"]) for row in rows] == [(1, 1, 1)] * 2


def test_a_packet_that_is_sealed_for_another_peer_is_corrupt(lab):
    generator = Generator(lab.host("generator"), "--peers", "3")
    gateway = generator.gateway(lab.host("router"))
    _, second, third = gateway.tunnels["gen0"].peers
    second["AllowedIPs"], third["AllowedIPs"] = third["AllowedIPs"], second["AllowedIPs"]
    gateway.start()
    [row] = generator.run("--directions seal --sizes 46 --rates 0.003 --seconds 0.1 --check 1 "
                          "--wait 700")
    assert row["corrupt"] == row["offered"] - row["received"] > 0
    assert row["corrupt"] == pytest.approx(2 * row["received"], abs=2)


def test_what_its_own_port_cannot_send_is_the_generators_limit(lab):
    generator, router = cabled(lab)
    generator.gateway(router).start()
    generator.host.run("nft -f -", input="table netdev full { chain out { type filter hook egress "
                       "device lan priority 0; ip length >= 100 drop; }; }")
    [row] = generator.run("--directions seal --sizes 100 --rates 0.0001 --seconds 0.3 --wait 300")
    assert row["loss"] == 1 and row["generator_limited"]


def test_a_slow_link_shows_as_latency_and_not_as_the_generators_limit(lab):
    with relayed(lab) as (generator, relays):
        relays["wan out"].arm({}, delay=0.02)
        [row] = generator.run(f"--directions seal --sizes {MARKED} --window 1 --check 1")
    assert_flawless(row)
    assert 19800 <= row["latency_p50_us"] <= 1e6 * row["seconds"] * 2 / (row["received"] - 1)
    assert row["jitter_us"] > 0
    assert not row["generator_limited"]


def test_a_rate_out_of_reach_is_the_generators_limit(lab):
    generator, router = cabled(lab)
    generator.gateway(router).start()
    [row] = generator.run("--directions seal --sizes 46 --rates 1000 --seconds 0.1 --wait 100")
    assert row["generator_limited"] and row["offered_mpps"] < 100


def test_the_search_stays_under_a_policer(lab):
    generator, router = cabled(lab)
    generator.wireguard_go(router)
    router.run("nft -f -", input="table ip police { chain out { type filter hook forward priority "
               "0; ip length 100 limit rate over 1000/second burst 50 packets drop; }; }")
    [row] = generator.run("--directions seal --sizes 100 --zero-loss --rates 0.008 --seconds 0.25 "
                          "--wait 200")
    assert row["trial"] == "zero_loss" and row["loss"] == 0
    assert 0 < row["offered"] <= 50 + 1000 * (row["seconds"] + 0.2)


def test_as_a_peer_it_counts_what_another_tool_sends(lab):
    generator, router = cabled(lab)
    gateway = generator.gateway(router).start()
    peer = generator.host.start(generator.argv("", "peer"))
    far = peer.wait_for_log(r"^ready: .* has (\S+) behind it")[1]
    generator.host.ip("address add 198.18.1.1/16 dev lan", f"route add {far} via 198.18.0.1")
    sock = generator.host.socket(socket.AF_INET, socket.SOCK_DGRAM)
    sock.sendto(b"first", (far, 9))  # which waits for ARP, where few others could
    wait_for(lambda: sum(row["received"] for row in rows_of(peer.log())), "the first packet")
    for _ in range(99):
        sock.sendto(b"load", (far, 9))
    wait_for(lambda: sum(row["received"] for row in rows_of(peer.log())) >= 100, "all packets")
    assert peer.stop(signal.SIGINT) == 0
    for field, total in dict(received=100, checked=100, missing=0, reordered=0, corrupt=0).items():
        assert sum(row[field] for row in rows_of(peer.log())) == total
    assert gateway.peer()["handshakes"] >= 1


def scripted(lab):
    """A scripted gateway, its router, and `gen peer`, which calls it."""
    generator, router = cabled(lab)
    generator.follow_advice(router)
    tunnel = generator.tunnel()
    private = base64.b64decode(tunnel.interface["PrivateKey"])
    keys = types.SimpleNamespace(private=private, public=crypto_scalarmult_base(private))
    gateway = ScriptedPeer(router.udp("192.0.2.1", 51820), keys, ("203.0.113.1", 1024),
                           base64.b64decode(tunnel.peers[0]["PublicKey"]))
    return gateway, router, generator.host.start(generator.argv("", "peer"))


def totals(peer, *fields):
    rows = rows_of(peer.log())
    return tuple(sum(row[field] for row in rows) for field in fields)


def test_faults_that_no_data_counter_shows(lab):
    gateway, router, peer = scripted(lab)
    router.ip("address add 192.0.2.9/24 dev wan", "route add 203.0.113.9 via 192.0.2.2")
    old = gateway.accept()
    peer.wait_for_log("^ready")
    new = gateway.connect()
    gateway.send(new.seal(bytes(48), 1))
    gateway.send(old.seal(bytes(48), 0))  # overtaken by the next session
    gateway.send(new.seal(b"", 4))  # a gap that ends with a keepalive
    stray = new.seal(bytes(48), 5)
    gateway.socket.sendto(stray, ("203.0.113.9", 1024))
    gateway.socket.sendto(stray, ("203.0.113.1", 1025))
    router.udp("192.0.2.9", 51820).sendto(stray, gateway.remote)
    router.udp("192.0.2.1", 51821).sendto(stray, gateway.remote)
    gateway.send(stray)
    wait_for(lambda: totals(peer, "received") == (3,), "the packets")
    assert peer.stop(signal.SIGINT) == 0
    assert totals(peer, "reordered", "missing", "corrupt", "duplicates") == (1, 2, 4, 0)


@pytest.mark.long
def test_it_takes_a_cookie_and_answers_a_rekey(lab):
    gateway, _, peer = scripted(lab)
    keys, cookie = gateway.keys, os.urandom(16)
    gateway.send(cookie_reply(gateway.receive(INITIATION), keys.public, cookie))
    retry = gateway.receive(INITIATION)
    assert retry == with_macs(retry[:-32], keys.public, cookie)
    old = gateway.respond(retry)
    peer.wait_for_log("^ready")

    new = gateway.connect()
    for session, counter in (old, 0), (new, 1), (new, 4), (old, 1):
        gateway.send(session.seal(bytes(48), counter))
    wait_for(lambda: totals(peer, "received") == (4,), "the packets")
    assert totals(peer, "missing") == (2,)
    wait_for(lambda: gateway.receive_data().session is new, "a keepalive with the new key")


def refusal(generator, options, status):
    done = generator.host.run(generator.argv(options), check=False, timeout=60)
    assert (done.returncode, done.stdout) == (status, "")
    return done.stderr


def test_mistakes_are_explained(lab):
    generator, router = cabled(lab)
    for options, words in [("--sizes 35", "from 36 to 1420"), ("--peers 2", "knows only 1"),
                           ("--rates nan", "--rates takes"), ("--directions up", "seal, open"),
                           ("--sweep --zero-loss", "neither"), ("--seconds 0", "--seconds takes")]:
        assert words in refusal(generator, options, 2)
    assert "absent0" in refusal(generator, "--lan absent0", 1)
    again = generator.host.run([BINARY, "gen", "setup", generator.directory], check=False)
    assert again.returncode == 1 and "name a new directory" in again.stderr
    for name in "a,b", "a#b", "long" * 30:
        odd = generator.host.run([BINARY, "gen", "setup", generator.directory / name], check=False)
        assert odd.returncode == 1 and "cannot hold a memif's socket" in odd.stderr
    for path in generator.directory, *generator.directory.rglob("*"):
        assert not path.stat().st_mode & 0o077, path

    generator.wireguard_go(router)
    router.sysctl({"net.ipv4.ip_forward": 0})
    assert "nothing comes out on the WAN port" in refusal(generator, "--wait 50", 1)
    generator.host.forward()
    assert "would forward the load" in refusal(generator, "", 1)
    (generator.directory / "generator").write_text("junk")
    assert "is damaged" in refusal(generator, "", 1)


@pytest.mark.long
@pytest.mark.parametrize("addressed, words", [(False, "nobody answers for 198.18.0.1"),
                                              (True, "answers no handshake")])
def test_a_missing_gateway_is_explained(lab, addressed, words):
    generator, router = cabled(lab)
    if addressed:
        generator.follow_advice(router)
    assert words in refusal(generator, "", 1)
