# SPDX-License-Identifier: BSD-3-Clause
"""scripts/bench/compare: that it measures, fails clearly and leaves nothing. Not the speeds."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from harness.gateway import BINARY, ROOT
from harness.wait import wait_for

COMPARE = ROOT / "scripts/bench/compare"
BRIEFLY = ["--rounds", "1", "--seconds", "1", "--file", "1"]
ENVIRONMENT = {**os.environ, "MOONLANE": str(BINARY)}
USER_SPACE = ["plain", "moonlane", "wireguard-go", "openvpn-aes", "openvpn-chacha"]


@pytest.fixture
def machine(lab):
    return lab.host("machine")


def compare(host, *arguments, check=True):
    return host.run([COMPARE, *BRIEFLY, *arguments], check, timeout=100, env=ENVIRONMENT)


def test_every_figure_is_measured(machine):
    output = compare(machine, "--systems", "moonlane", "--mtus", "9000", "--rate", "200", "--json")
    row = json.loads(output.stdout)
    assert (row["system"], row["mtu"], row["inner_mtu"]) == ("moonlane", 9000, 8920)
    for figure in "tcp_gbps", "udp_mpps", "rtt_us", "jitter_us", "transfer_s", "cpu":
        assert row[figure] > 0, figure
    assert row["udp_mpps"] <= row["udp_offered_mpps"]
    assert row["loss"] == 0


def test_a_rate_beyond_the_sender_draws_a_note(machine):
    done = compare(machine, "--systems", "plain", "--mtus", "1500", "--measure", "loss",
                   "--rate", "10000000")
    assert "the sender managed no more; lower --rate" in done.stderr


@pytest.mark.skipif(not shutil.which("openvpn"), reason="needs openvpn")
@pytest.mark.parametrize("mtu, offloads", [("1500", "on"),
                                           pytest.param("9000", "off", marks=pytest.mark.long)])
def test_every_system_carries_the_file(machine, mtu, offloads):
    done = compare(machine, "--mtus", mtu, "--offloads", offloads, "--measure", "transfer")
    measured = re.findall(r"^(\S+) +\d+\.\d\d$", done.stdout, re.M)
    left_out = re.findall(r"^Leaving out (\S+),", done.stderr, re.M)
    assert measured[:len(USER_SPACE)] == USER_SPACE
    assert sorted(measured[len(USER_SPACE):] + left_out) == ["ipsec-kernel", "wireguard-kernel"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_an_interrupted_run_leaves_nothing(machine, number):
    files = set(machine.path("/run").rglob("*"))
    run = machine.start([COMPARE, "--systems", "moonlane,wireguard-go", "--mtus", "1500",
                         "--measure", "latency", "--seconds", "600"], ENVIRONMENT)
    run.wait_for_log("Round 1", timeout=60)
    children = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()
    assert len(children) == 6  # two gateways and iperf3, twice
    assert run.stop(number) == (130 if number == signal.SIGINT else -number)
    wait_for(lambda: not any(Path(f"/proc/{pid}/ns/net").exists() for pid in children),
             "its programs to end")
    assert "Traceback" not in run.log()
    assert set(machine.path("/run").rglob("*")) == files and machine.interfaces() == {"lo"}


def test_a_system_that_does_not_start_fails_the_run(machine):
    done = compare(machine, "--systems", "wireguard-go", "--wireguard-go", "false", check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert "compare: wireguard-go on wireguard-go-1500-a-router did not get to" in done.stderr


@pytest.mark.parametrize("option, value", [("--systems", "moonlane,tinc"), ("--mtus", "70000"),
                                           ("--rounds", "0")])
def test_wrong_usage_is_named(machine, option, value):
    done = compare(machine, option, value, check=False)
    assert done.returncode == 2
    assert f"{option}: '{value.split(',')[-1]}' is no" in done.stderr
