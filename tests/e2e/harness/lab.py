# SPDX-License-Identifier: BSD-3-Clause
"""A lab owns all that one test makes, and undoes it in reverse order."""

import contextlib
import itertools

from .host import Host
from .wait import wait_for

LOG_TAIL = 8000


class Lab(contextlib.ExitStack):
    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        self.processes = []
        self.gateways = []
        self._indices = itertools.count(1000, 1000)

    def host(self, name):
        return Host(self, name)

    def link(self, left, left_name, right, right_name, mtu=1500):
        """Joins two hosts with a veth pair that has the default offloads, and brings it up."""
        # Linux takes up to a second to notice the carrier if both ends have the same index.
        left.ip(f"link add {left_name} index {next(self._indices)} mtu {mtu} up type veth peer "
                f"name {right_name} index {next(self._indices)} mtu {mtu} netns {right.pid}")
        right.ip(f"link set {right_name} up")
        for host, name in (left, left_name), (right, right_name):
            state = host.path(f"/sys/class/net/{name}/operstate")
            wait_for(lambda: state.read_text() == "up\n", f"carrier on {name}")

    def report(self):
        """Titles and texts that help to explain a failure."""
        logs = [(f"log of {process.log_path.stem}", process.log()[-LOG_TAIL:])
                for process in self.processes]
        counters = [(f"moonlane show on {gateway.host.name}", gateway.describe())
                    for gateway in self.gateways if gateway.running()]
        return [(title, text) for title, text in logs + counters if text]
