# SPDX-License-Identifier: BSD-3-Clause
"""
Sums up a run of scripts/test. Usage: tally.py DIRECTORY STAGE:STATUS:SECONDS...

A stage that left a JUnit file in the directory counts as its tests, and any other as one test.
"""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    tags = {child.tag for child in case}
    if tags & {"failure", "error"}:
        return "failed"
    return "skipped" if "skipped" in tags else "passed"


def count(junit: Path, succeeded: bool) -> Counter[str]:
    if junit.exists():
        counts = Counter(map(outcome, ElementTree.parse(junit).iter("testcase")))
    else:
        counts = Counter(passed=int(succeeded))
    if not succeeded:
        counts["failed"] = max(counts["failed"], 1)
    return counts


def describe(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[word]} {word}" for word in ("passed", "failed", "skipped"))


def main(directory: str, *stages: str) -> int:
    total: Counter[str] = Counter()
    for name, status, seconds in (stage.split(":") for stage in stages):
        counts = count(Path(directory, f"{name}.xml"), status == "0")
        print(f"{name:14}{seconds:>5} s   {describe(counts)}")
        total += counts
    print(describe(total))
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
