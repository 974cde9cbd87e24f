# SPDX-License-Identifier: BSD-3-Clause
"""
The set-up of docs/benchmarking.md for Pktgen, on veth pairs. $PKTGEN names a real one, with Lua.

  load: eth0, Pktgen ------- eth0, lan0 :gateway
        eth1, far-end ------ eth1, wan0
"""

import csv
import os
import re
import signal
import subprocess
import time

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from harness.config import KeyPair, Tunnel, encode
from harness.frames import Wire, datagram
from harness.gateway import BINARY, ROOT, Gateway
from harness.wait import wait_for

SCRIPTS = ROOT / "scripts/pktgen"
ENV = {**os.environ, "MOONLANE": str(BINARY)}


class Bench:
    def __init__(self, lab):
        self.load, self.router = lab.host("load"), lab.host("gateway")
        for name in "eth0", "eth1":
            lab.link(self.load, name, self.router, name)
        # As on a wire. A veth would carry merged datagrams, and a missed one would count once.
        self.router.run("ethtool -K eth1 tx off")
        near, far = KeyPair(), KeyPair()
        self.gateway = Gateway(
            self.router,
            [{"Name": "lan0", "Role": "lan", "Device": "eth0", "Address": "10.1.0.1/16"},
             {"Name": "wan0", "Role": "wan", "Device": "eth1", "Address": "192.0.2.1/24",
              "MTU": 1580}],
            {"wg0": Tunnel({"PrivateKey": near.private, "ListenPort": 51820},
                           [{"PublicKey": far.public, "AllowedIPs": "10.2.0.0/16"}])}).start()
        key = self.load.directory / "far.key"
        key.touch(0o600)
        key.write_text(encode(far.private))
        self.command = [SCRIPTS / "far-end", "run", "eth1", key, encode(near.public)]
        self.far_end = self.load.start(self.command, env=ENV)
        wait_for(lambda: self.gateway.peer()["up"], "a session")
        self.mac = self.router.mac("lan0")
        self.wire = Wire(self.load, "eth0")

    def frame(self, size):
        packet = datagram("10.1.3.7", "10.2.0.2", bytes(size - 46))
        return bytes(Ether(src=self.wire.mac, dst=self.mac) / packet)

    def count(self):
        """As in the manual, Pktgen asks from another network namespace than the far end's."""
        return int(self.load.run(["unshare", "--net", SCRIPTS / "far-end", "count"],
                                 env=ENV).stdout)

    def expect_count(self, expected):
        wait_for(lambda: self.count() >= expected, f"a count of {expected}")
        assert self.count() == expected


@pytest.fixture
def bench(lab):
    return Bench(lab)


def test_the_far_end_counts_sealed_packets_alone_and_cleans_up(bench):
    assert bench.count() == 0
    for size in [64, 1518] * 50:
        bench.wire.send(bench.frame(size))
    bench.expect_count(100)
    assert bench.gateway.port("wan0")["tx_packets"] < 200, "the long frames left in fragments"
    assert bench.gateway.peer()["rx_bytes"] == 32 * bench.gateway.peer()["rx_packets"]

    assert "runs already" in bench.load.run(bench.command, check=False, env=ENV).stderr
    assert bench.count() == 100
    assert bench.far_end.stop() == 0
    assert bench.load.run("ip route show type blackhole").stdout == ""
    assert "bpf" not in bench.load.run("tc filter show dev eth1 ingress").stdout
    done = bench.load.run([SCRIPTS / "far-end", "count"], check=False, env=ENV)
    assert done.returncode == 1 and done.stdout == ""


def test_the_far_end_counts_what_it_is_too_slow_for(bench):
    [daemon] = open(f"/proc/{bench.far_end.pid}/task/{bench.far_end.pid}/children").read().split()
    frame = bench.frame(1518)
    before = bench.gateway.peer()["tx_packets"]
    os.kill(int(daemon), signal.SIGSTOP)
    for sent in range(500, 20001, 500):
        for _ in range(500):
            bench.wire.send(frame)
        wait_for(lambda: bench.gateway.peer()["tx_packets"] >= before + sent)
    os.kill(int(daemon), signal.SIGCONT)
    wait_for(lambda: bench.count() >= sent, "the count")
    # The card cannot tell what it missed, so a few frames of the gateway's own may be among them.
    assert bench.count() < sent + 20
    shown = bench.load.run([SCRIPTS / "far-end", "show"], env=ENV).stdout
    assert re.search(r"\b[1-9]\d* missed", shown), "the far end had room for all"


@pytest.mark.long
@pytest.mark.timeout(240)
def test_the_session_outlives_a_rekey_without_loss(bench):
    frame, sent = bench.frame(64), 0
    began = time.monotonic()
    while bench.gateway.peer()["handshakes"] < 2:
        assert time.monotonic() - began < 170, "no rekey"
        for _ in range(500):
            bench.wire.send(frame)
            time.sleep(0.002)
        sent += 500
    assert time.monotonic() - began > 100, "the session broke"
    bench.wire.send(frame)
    bench.expect_count(sent + 1)


@pytest.fixture
def pktgen(bench):
    """Runs the real Pktgen on a file, and returns the CompletedProcess."""
    if "PKTGEN" not in os.environ:
        pytest.skip("PKTGEN does not name a Pktgen-DPDK with Lua")
    first, *_, last = sorted(os.sched_getaffinity(0))

    def run(file, **given):
        command = [os.environ["PKTGEN"], f"--lcores=0@{first},1@{last}", "--no-huge", "-m", "3000",
                   "--no-pci", "--no-shconf", "--no-telemetry", "--vdev=net_af_packet0,iface=eth0",
                   "--", "-m", "1.0", "-f", file]
        # It does not start without a terminal.
        master, terminal = os.openpty()
        with open(master), open(terminal):
            return subprocess.run(bench.load.argv(command), stdin=terminal, timeout=80,
                                  env={**ENV, "DST_MAC": bench.mac, **given},
                                  capture_output=True, text=True, errors="replace",
                                  start_new_session=True)
    return run


def shapes(frames):
    """How many sources each size of frame has. All else must be as the defaults say."""
    sources = {}
    for frame in frames:
        assert (frame[IP].dst, frame[UDP].sport, frame[UDP].dport) == ("10.2.0.2", 40000, 40000)
        sources.setdefault(len(frame) + 4, set()).add(frame[IP].src)
    return {size: len(addresses) for size, addresses in sources.items()}


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.long
def test_real_pktgen_runs_the_matrix(bench, pktgen, tmp_path):
    wire = Wire(bench.router, "eth0")
    done = pktgen(SCRIPTS / "matrix.lua", FRAMES="64,256", FLOWS="4", LOADS="0.01", DURATION="1",
                  MAX_LOAD="0.01", CSV=tmp_path / "out.csv")
    assert done.returncode == 0, done.stderr
    rows = rows_of(tmp_path / "out.csv")
    assert [row["frame"] for row in rows] == ["64", "256"]
    assert all(0 < int(row["sent"]) == int(row["forwarded"]) for row in rows)
    assert shapes(wire.drain(lambda frame: IP in frame)) == {64: 4, 256: 4}


@pytest.mark.long
def test_real_pktgen_runs_the_search(pktgen, tmp_path):
    done = pktgen(SCRIPTS / "rfc2544.lua", FRAMES="1518", MAX_LOAD="20", PRECISION="50",
                  DURATION="1", CSV=tmp_path / "out.csv")
    assert done.returncode == 0, done.stderr
    *trials, found = rows_of(tmp_path / "out.csv")
    assert found["test"] == "zero-loss" and 0 < int(found["sent"]) <= int(found["forwarded"])
    assert {**found, "test": "search"} in trials


@pytest.mark.long
def test_real_pktgen_runs_a_command_file(bench, pktgen, tmp_path):
    wire = Wire(bench.router, "eth0")
    given = {"DST_MAC": bench.mac, "FRAMES": "64,1518", "FLOWS": "16", "LOADS": "0.02",
             "DURATION": "2"}
    text = bench.load.run([SCRIPTS / "commands"], env={**ENV, **given}).stdout
    (tmp_path / "run.pkt").write_text(text + "quit\n")
    assert pktgen(tmp_path / "run.pkt").returncode == 0
    frames = wire.drain(lambda frame: IP in frame)
    assert shapes(frames) == {64: 16, 1518: 16}
    bench.expect_count(len(frames))
