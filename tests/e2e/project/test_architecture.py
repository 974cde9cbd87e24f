# SPDX-License-Identifier: BSD-3-Clause
"""The files and functions that docs/architecture.md names exist."""

import re

import pytest

from harness.gateway import ROOT

TEXT = (ROOT / "docs/architecture.md").read_text()
pytestmark = pytest.mark.quick


def test_every_path_exists():
    paths = set(re.findall(r"`([a-z_]+/[a-z0-9_./]*)`", TEXT))
    assert len(paths) > 40
    assert {path for path in paths
            if not (ROOT / path).exists() and not (ROOT / "src" / path).exists()} == set()


def test_each_step_of_a_packet_is_a_function_of_its_file():
    steps = re.findall(r"\| `(\S+\.[ch])` \| `(\w+)` \|", TEXT)
    assert len(steps) > 10
    assert [(file, name) for file, name in steps if not re.search(
        rf"^\w.*\b{name}\(", (ROOT / "src" / file).read_text(), re.MULTILINE)] == []
