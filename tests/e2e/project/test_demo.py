# SPDX-License-Identifier: BSD-3-Clause
"""scripts/demo, on a host of its own, where its named namespaces meet no others."""

import os
import re
from pathlib import Path

import pytest

from harness.gateway import BINARY, ROOT
from harness.wait import wait_for


@pytest.fixture
def machine(lab):
    host = lab.host("machine")
    yield host
    demo(host, "--stop")


def demo(host, *arguments, check=True):
    return host.run([ROOT / "scripts/demo", *arguments], check, timeout=100,
                    env={**os.environ, "MOONLANE": str(BINARY)})


def is_clean(host):
    return not host.run("ip netns").stdout and not host.path("/run/moonlane-demo").exists()


@pytest.mark.quick
def test_it_shows_traffic_and_cleans_up(machine):
    output = demo(machine).stdout
    assert " 0% packet loss" in output
    assert re.search(r"[1-9][\d.]* [MG]bits/sec +receiver", output)
    assert "site-b" in output
    assert is_clean(machine)


def test_it_stays_up_until_stopped(machine):
    demo(machine, "--keep")
    assert "already up" in demo(machine, check=False).stderr
    machine.run("ip netns exec demo-host-b ping -c 1 -W 10 10.1.0.2")
    daemon = int(machine.path("/run/moonlane-demo/gateway-a.pid").read_text())
    demo(machine, "--stop")
    assert is_clean(machine)
    wait_for(lambda: not Path(f"/proc/{daemon}/ns/net").exists(), "the daemon to end")
