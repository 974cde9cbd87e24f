# SPDX-License-Identifier: BSD-3-Clause
"""`moonlane gen` on a host, and the gateways that its files describe."""

import json
import os
import re

from .config import Tunnel
from .gateway import BINARY, SANITIZER_REPORT, Gateway
from .stock import WireguardGo


def sections(path, name):
    return [dict(re.findall(r"(\w+) = (.*)", body))
            for body in re.findall(rf"\[{name}\]\n([^[]*)", path.read_text())]


class Generator:
    """Its ports are memifs, or else the kernel interfaces `lan` and `wan` at both ends."""

    def __init__(self, host, *setup, memif=True):
        self.host = host
        self.cpus = os.sched_getaffinity(0)
        self.directory = host.directory / "lab"
        self.devices = [] if memif else ["--lan", "lan", "--wan", "wan"]
        self.advice = host.run([BINARY, "gen", "setup", self.directory, *self.devices,
                                *setup]).stdout

    def tunnel(self):
        path = self.directory / "tunnels/gen0.conf"
        return Tunnel({**sections(path, "Interface")[0], "Address": []},
                      [{**peer, "AllowedIPs": [peer["AllowedIPs"]]}
                       for peer in sections(path, "Peer")])

    def gateway(self, router, mode="single", **settings):
        """moonlane, not yet started."""
        tunnel = self.tunnel()
        del tunnel.interface["Address"]
        return Gateway(router, sections(self.directory / "moonlane.conf", "Port"),
                       {"gen0": tunnel}, mode, **settings)

    def follow_advice(self, router):
        """Gives a router's kernel the addresses and routes that `gen setup` has printed."""
        router.ip(*(command.replace("LAN", "lan").replace("WAN", "wan")
                    for command in re.findall(r"^  ip (.*)", self.advice, re.MULTILINE)))
        router.sysctl(dict(re.findall(r"^  sysctl (.*)=(.*)", self.advice, re.MULTILINE)))

    def wireguard_go(self, router):
        self.follow_advice(router)
        return WireguardGo(router, self.tunnel(), "gen0")

    def argv(self, options, command="run"):
        devices = self.devices if command == "run" else self.devices[2:]
        return ["taskset", "--cpu-list", ",".join(map(str, self.cpus)), BINARY, "gen", command,
                self.directory, *devices, "--json", "--nap", *options.split()]

    def run(self, options, timeout=60):
        """Returns the rows."""
        done = self.host.run(self.argv(f"--memory 8 --wait 3000 {options}"), timeout=timeout)
        return rows_of(done.stdout + done.stderr)


def rows_of(output):
    assert not SANITIZER_REPORT.search(output), output
    return [json.loads(line) for line in re.findall(r"^{.*}$", output, re.MULTILINE)]


def assert_flawless(row):
    assert row["received"] == row["offered"] > 0, row
    assert (row["loss"], row["reordered"], row["duplicates"], row["corrupt"]) == (0, 0, 0, 0), row
