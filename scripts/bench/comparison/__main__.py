# SPDX-License-Identifier: BSD-3-Clause
"""Sets up every system at every MTU, lets them take turns, and prints the results."""

import contextlib
import json
import os
import signal
import statistics
import sys
from argparse import Namespace
from collections import defaultdict
from itertools import product

from .host import Failure, Host, isolate, say
from .measure import MEASUREMENTS, Meter, make_file
from .network import Network
from .options import parse_options
from .systems import SYSTEMS, Programs
from .table import Row, table


class Case:
    """One system at one MTU. It stays up, and idles while the others have their turns."""

    def __init__(self, name: str, mtu: int, options: Namespace,
                 cleanup: contextlib.ExitStack) -> None:
        system = SYSTEMS[name]
        programs = Programs(os.environ["MOONLANE"], options.wireguard_go, options.cores)
        network = Network(f"{name}-{mtu}", mtu, system.inner_mtu(mtu), options.offloads == "on",
                          cleanup)
        setup = system.set_up(network, programs)
        if network.shows_clear_text() != (name == "plain"):
            raise Failure("clear text cannot be seen on the WAN, even without a tunnel"
                          if name == "plain" else f"{name} sends clear text over the WAN")
        self.meter = Meter(network, options.seconds, options.rate)
        self.samples: dict[str, list[float]] = defaultdict(list)
        self.labels = {"system": name, "mtu": mtu, "inner_mtu": network.inner_mtu, "setup": setup,
                       "offloads": options.offloads, "rounds": options.rounds,
                       "seconds": options.seconds, "file_mib": options.file,
                       "loss_pps": options.rate}

    def measure(self, name: str) -> None:
        try:
            figures = MEASUREMENTS[name](self.meter)
        except OSError as error:
            raise Failure(f"{name} through {self.meter.network.name}: {error}") from None
        for key, value in figures.items():
            self.samples[key].append(value)

    def row(self) -> Row:
        # A median would hide the loss of one round.
        figures = {key: statistics.mean(values) if key == "loss" else statistics.median(values)
                   for key, values in self.samples.items()}
        if rates := self.samples.get("tcp_gbps"):
            figures |= {"tcp_gbps_min": min(rates), "tcp_gbps_max": max(rates)}
        return self.labels | {key: float(f"{value:.4g}") for key, value in figures.items()}


def systems_available(wanted: list[str] | None, cleanup: contextlib.ExitStack) -> list[str]:
    scratch = Host("scratch", cleanup)
    names = []
    for name in wanted or SYSTEMS:
        obstacle = SYSTEMS[name].obstacle(scratch)
        if not obstacle:
            names.append(name)
        elif wanted:
            raise Failure(f"this kernel cannot run {name} ({obstacle}); take it out of --systems")
        else:
            say(f"Leaving out {name}, which this kernel cannot run ({obstacle})")
    return names


def compare(options: Namespace, cleanup: contextlib.ExitStack) -> list[Row]:
    isolate()
    names = systems_available(options.systems, cleanup)
    say(f"Setting up {', '.join(names)}")
    cases = [Case(name, mtu, options, cleanup) for mtu, name in product(options.mtus, names)]
    if "transfer" in options.measure:
        make_file(options.file)
    for number, measurement in product(range(options.rounds), options.measure):
        say(f"Round {number + 1} of {options.rounds}: {measurement}")
        for case in reversed(cases) if number % 2 else cases:
            case.measure(measurement)
    return [case.row() for case in cases]


def main() -> int:
    options = parse_options()
    if "COMPARE_USAGE_ONLY" in os.environ:
        return 0
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    try:
        with contextlib.ExitStack() as cleanup:
            rows = compare(options, cleanup)
    except (Failure, OSError) as failure:
        say(f"compare: {failure}")
        return 1
    print("\n".join(map(json.dumps, rows)) if options.json else table(rows))
    return 0


if __name__ == "__main__":
    sys.exit(main())
