# SPDX-License-Identifier: BSD-3-Clause
"""The scripts of scripts/pktgen, against a stand-in for Pktgen that has its traps."""

import csv
import itertools
import os
import re
import subprocess

import pytest

from harness.gateway import ROOT

SCRIPTS = ROOT / "scripts/pktgen"
MAC = "02:00:00:00:00:01"
both_layouts = pytest.mark.parametrize("layout", ["25.08", "26.02"])


def line_mpps(frame):
    return 40e3 / (8 * (frame + 20))


@pytest.fixture
def pktgen(tmp_path):
    """Runs a script. The result has `rows`, its CSV, and `traffic`, what each start sent."""
    def run(script, status=0, **given):
        env = {"PATH": os.environ["PATH"], "LAYOUT": "25.08", "GATEWAY": 5, "DST_MAC": MAC, **given}
        done = subprocess.run(
            ["lua5.4", ROOT / "tests/e2e/bench/pktgen_stand_in.lua", SCRIPTS / f"{script}.lua"],
            env={name: str(value) for name, value in env.items()}, cwd=tmp_path,
            stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60)
        assert done.returncode == status, done.stderr
        done.traffic = [line.split()[1:] for line in done.stdout.splitlines()
                        if line.startswith("traffic")]
        if status == 0:
            done.rows = [
                {name: float(cell) if cell[0].isdigit() else cell for name, cell in row.items()}
                for row in csv.DictReader((tmp_path / f"{script}.csv").read_text().splitlines())]
        return done
    return run


@both_layouts
@pytest.mark.parametrize("rx_port", ["", "1"])
def test_the_matrix(pktgen, layout, rx_port):
    done = pktgen("matrix", LAYOUT=layout, RX_PORT=rx_port)
    cases = list(itertools.product([64, 128, 256, 512, 1024, 1280, 1518], [1, 4, 64, 256, 1024],
                                   [1, 2, 5, *range(10, 101, 10)]))
    assert [(row["frame"], row["flows"], row["load"]) for row in done.rows] == cases
    assert done.traffic[1:] == [
        ["udp", "own", MAC, "10.1.0.2", "10.2.0.2", "40000", "40000", str(frame), str(flows)]
        for frame, flows, _ in cases]
    for row in done.rows:
        offered = line_mpps(row["frame"]) * row["load"] / 100
        forwarded = min(offered, 5)
        assert row["size"] == row["frame"] - 18
        assert row["offered_mpps"] == pytest.approx(offered, rel=0.005)
        assert row["mpps"] == pytest.approx(forwarded, rel=0.005)
        assert row["gbps"] == pytest.approx(forwarded * row["size"] * 8e-3, rel=0.005)
        assert row["loss"] == pytest.approx(1 - forwarded / offered, rel=0.005, abs=0)
        assert row["generator_limited"] == "false"


def test_addresses_are_parameters(pktgen):
    done = pktgen("matrix", DST_MAC="3c:fd:fe:00:00:0A", SRC_MAC=MAC, SRC_IP="172.16.0.250",
                  DST_IP="172.17.0.9", SRC_PORT=7, DST_PORT=9, FRAMES=100, FLOWS="300, 1",
                  LOADS=0.5)
    assert done.traffic[1:] == [
        ["udp", MAC, "3c:fd:fe:00:00:0A", "172.16.0.250", "172.17.0.9", "7", "9", "100", flows]
        for flows in ("300", "1")]


@both_layouts
def test_the_search_finds_the_highest_rate_without_loss(pktgen, layout):
    rows = pktgen("rfc2544", LAYOUT=layout).rows
    found = {row["frame"]: row for row in rows if row["test"] == "zero-loss"}
    assert list(found) == [64, 128, 256, 512, 1024, 1280, 1518]
    for frame, row in found.items():
        limit = min(5, line_mpps(frame))
        assert 0.989 * limit <= row["mpps"] <= 1.001 * limit
        assert row["sent"] == row["forwarded"] and row["seconds"] >= 60
    assert [row["test"] for row in rows if row["frame"] == 1518] == ["search", "zero-loss"]


def test_a_slow_generator_is_not_taken_for_the_gateway(pktgen):
    done = pktgen("rfc2544", GENERATOR=3, FRAMES=64)
    assert done.rows[-1]["mpps"] == pytest.approx(3, rel=0.005)
    assert done.rows[-1]["generator_limited"] == "true"
    assert "Pktgen fell short" in done.stdout


def test_a_search_in_which_every_load_loses_has_no_result(pktgen):
    done = pktgen("rfc2544", GATEWAY=0.009, FRAMES=64, PRECISION=50, MAX_LOAD=0.018)
    assert [row["test"] for row in done.rows] == ["search"]
    assert "every load lost" in done.stdout


@pytest.mark.parametrize("given, complaint", [
    ({"DST_MAC": ""}, "DST_MAC is not set"),
    ({"DST_MAC": "02-00-00-00-00-01"}, "DST_MAC is '02-00-00-00-00-01'; set it to a MAC"),
    ({"DST_IP": "10.2.0.256"}, "DST_IP is"),
    ({"SRC_IP": "fd01::2"}, "an IPv4 address"),
    ({"SRC_IP": "255.255.255.0"}, "no room"),
    ({"FRAMES": "64,9000"}, "from 64 to 1518"),
    ({"FRAMES": "64,,128"}, "FRAMES is"),
    ({"FLOWS": "1.5"}, "whole number"),
    ({"LOADS": "0"}, "LOADS is"),
    ({"DURATION": "5s"}, "DURATION is"),
    ({"RX_PORT": "2"}, "RX_PORT is 2, but Pktgen has no such port"),
    ({"CSV": "nowhere/out.csv"}, "cannot write nowhere/out.csv"),
    ({"CSV": "/dev/full"}, "cannot write /dev/full"),
    ({"FAULT": "link"}, "the link of port 0 is down"),
    ({"FAULT": "far-end"}, "the far end does not answer"),
    ({"GATEWAY": 0}, "0 were forwarded; check DST_MAC"),
    ({"GENERATOR": 0}, "Pktgen sent nothing"),
])
def test_a_fault_is_named(pktgen, tmp_path, given, complaint):
    earlier = tmp_path / "matrix.csv"
    earlier.write_text("an hour's results")
    assert complaint in pktgen("matrix", status=1, **given).stderr
    assert earlier.read_text() == "an hour's results"


@pytest.mark.parametrize("name", ["sizes", "flows", "loads"])
def test_the_command_files_are_up_to_date(name):
    text = (SCRIPTS / f"{name}.pkt").read_text()
    env = {"PATH": os.environ["PATH"], "DST_MAC": MAC, "DURATION": "10",
           **dict(re.findall(r"([A-Z]+)=(\S+)", text))}
    assert subprocess.check_output([SCRIPTS / "commands"], env=env, text=True) == text


def test_a_command_file_takes_the_parameters():
    env = {"PATH": os.environ["PATH"], "DST_MAC": MAC, "TX_PORT": "3", "SRC_IP": "10.1.0.255",
           "FRAMES": "1518", "FLOWS": "4", "LOADS": "2.5", "DURATION": "0.5"}
    lines = subprocess.check_output([SCRIPTS / "commands"], env=env, text=True).splitlines()
    assert lines[-8:] == ["range 3 src ip 10.1.0.255 10.1.0.255 10.1.1.2 0.0.0.1",
                          "range 3 size 1518 1518 1518 0", "set 3 size 1518", "set 3 rate 2.5",
                          "start 3", "delay 500", "stop 3", "delay 2000"]
