# SPDX-License-Identifier: BSD-3-Clause
"""The command line."""

import argparse
import os
from collections.abc import Callable, Iterable
from typing import TypeVar

from .measure import MEASUREMENTS
from .systems import SYSTEMS

T = TypeVar("T")


def number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"'{text}' is not a number from {least} to {most}")
        return int(text)
    return parse


def one_of(names: Iterable[str]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in names:
            raise argparse.ArgumentTypeError(f"'{text}' is none of {', '.join(names)}")
        return text
    return parse


def list_of(item: Callable[[str], T]) -> Callable[[str], list[T]]:
    return lambda text: list(dict.fromkeys(map(item, text.split(","))))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench/compare",
        description="Joins two sites in network namespaces by each system, and measures them in "
                    "turns. It needs no NIC and no hugepages. docs/compare.md has the method.")
    add = parser.add_argument
    add("--systems", type=list_of(one_of(SYSTEMS)), metavar="LIST",
        help=f"of {', '.join(SYSTEMS)} (default: all that this kernel can run)")
    add("--measure", type=list_of(one_of(MEASUREMENTS)), default=list(MEASUREMENTS),
        metavar="LIST", help=f"of {', '.join(MEASUREMENTS)} (default: all)")
    add("--mtus", type=list_of(number(1400, 9702)), default=[1500, 9000], metavar="LIST",
        help="of the links (default: 1500,9000)")
    add("--rounds", type=number(1, 1000), default=3, metavar="N", help="(default: 3)")
    add("--seconds", type=number(1, 3600), default=2, metavar="N",
        help="of each measurement (default: 2)")
    add("--file", type=number(1, 16384), default=128, metavar="MIB",
        help="the size of the file, which is held in memory twice (default: 128)")
    add("--rate", type=number(1, 10_000_000), default=20000, metavar="PPS",
        help="at which loss is measured (default: 20000)")
    add("--offloads", choices=["on", "off"], default="on",
        help="off: every link carries single frames with their checksums (default: on)")
    add("--cores", type=number(1, max(1, len(os.sched_getaffinity(0)) // 2)), default=1,
        metavar="N", help="for each of the two moonlanes (default: 1)")
    add("--wireguard-go", default="wireguard-go", metavar="PROGRAM",
        help="another build than the distribution's")
    add("--json", action="store_true", help="print one object for each system and MTU")
    return parser.parse_args()
