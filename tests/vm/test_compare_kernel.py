# SPDX-License-Identifier: BSD-3-Clause
"""The systems of scripts/bench/compare that live in the kernel. Emulated, so not their speed."""

import json

import pytest

from harness.gateway import BINARY, ROOT
from harness.guest import Guest


def compare(guest, arguments):
    """The script itself fails if the file is damaged, or if the WAN shows clear text."""
    output = guest.run(f"MOONLANE={BINARY} {ROOT}/scripts/bench/compare --json --rounds 1 "
                       f"--seconds 1 --file 1 --rate 100 {arguments}")
    rows = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    assert all(row["tcp_gbps"] > 0 and row["loss"] == 0 for row in rows)
    return [(row["system"], row["mtu"], row["inner_mtu"]) for row in rows]


@pytest.mark.long
@pytest.mark.timeout(900)
def test_kernel_wireguard_and_ipsec_are_set_up(net):
    guest = Guest(net.b.router)
    assert compare(guest, "--systems wireguard-kernel,ipsec-kernel") == [
        ("wireguard-kernel", 1500, 1420), ("ipsec-kernel", 1500, 1446),
        ("wireguard-kernel", 9000, 8920), ("ipsec-kernel", 9000, 8946)]
