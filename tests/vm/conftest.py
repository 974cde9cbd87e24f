# SPDX-License-Identifier: BSD-3-Clause
"""The Debian packages that guests install."""

import fcntl
import shutil
import subprocess
from pathlib import Path

import pytest

from harness.gateway import ROOT

FIRST_RELEASE = "31027965d19718ec719208c0091fdb446d39a007"


def package_build(source, directory):
    """Returns a copy, since a test that runs in parallel may build it anew."""
    if not shutil.which("dh") or not Path("/usr/lib/systemd/systemd").exists():
        pytest.skip("needs debhelper and systemd")
    with open(source / "scripts/package") as script:
        fcntl.flock(script, fcntl.LOCK_EX)
        subprocess.run([script.name], check=True)
        [path] = source.glob("build/package/moonlane_*.deb")
        return Path(shutil.copy(path, directory))


@pytest.fixture(scope="session")
def package(tmp_path_factory):
    return package_build(ROOT, tmp_path_factory.mktemp("package"))


@pytest.fixture(scope="session")
def first_package(tmp_path_factory):
    """Version 0.1.0, which had no guard unit."""
    source = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "-C", ROOT, "archive", FIRST_RELEASE], stdout=subprocess.PIPE)
    if archive.returncode != 0:
        pytest.skip("needs the git history, to build version 0.1.0")
    subprocess.run(["tar", "--extract", "-C", source], input=archive.stdout, check=True)
    return package_build(source, source)
