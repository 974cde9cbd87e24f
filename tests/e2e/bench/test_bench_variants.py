# SPDX-License-Identifier: BSD-3-Clause
"""`moonlane bench variants`, which checks its packets and nonces itself. No speed is asserted."""
import itertools
import json
import os
import subprocess

import pytest

from harness.gateway import BINARY
from harness.wait import wait_for

CPUS = len(os.sched_getaffinity(0))

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root for its namespaces")


def run(options):
    return subprocess.run([BINARY, "bench", "variants", *options.split()], capture_output=True,
                          text=True, timeout=110)


def rows_of(options):
    done = run(options + " --json")
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.quick
def test_every_case_is_reported():
    rows = rows_of("--rounds 1 --sizes 46,1420 --flows 1,300 --workers 1,5")
    designs = [("1", 1), *itertools.product(["2a", "2b", "3"], [1, 5])]
    assert [(row["size"], row["flows"], row["clone"], (row["variant"], row["workers"]))
            for row in rows] == list(
                itertools.product([46, 1420], [1, 300], ["burst", "packet"], designs))
    for row in rows:
        needed = row["workers"] + 2 * (row["variant"] == "3")
        spread = row["variant"] in ("2a", "2b") and row["flows"] > 1
        assert row["mpps"] > 0 and row["rx_cycles"] > 0
        assert (row["cpus"], row["shared"]) == (min(needed, CPUS), needed > CPUS)
        assert row["queues"] == (row["workers"] if spread else 1)
        if row["queues"] == 1:
            assert (row["reordered"], row["depth"], row["refused"]) == (0, 0, 0)


@pytest.mark.skipif(CPUS < 2, reason="needs two CPUs")
def test_independent_workers_reorder():
    options = "--variants 2a,2b --workers 2 --flows 64 --sizes 46 --clone packet"
    # It takes both threads running at once, which a busy machine may deny for a while.
    wait_for(lambda: all(row["reordered"] > 0 and row["depth"] > 0 for row in rows_of(options)),
             "reordering", timeout=90)


@pytest.mark.parametrize("options", ["--variants 2", "--clone flow", "--workers 63", "--flows 0",
                                     "--sizes 35"])
def test_wrong_usage(options):
    done = run(options)
    assert done.returncode == 2
    assert options.split()[0] in done.stderr
