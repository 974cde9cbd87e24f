# SPDX-License-Identifier: BSD-3-Clause
"""The fixtures, and the hook that adds logs and counters to the report of a failed test."""

import os

import pytest

from .lab import Lab
from .topology import TwoSites


@pytest.fixture
def lab(tmp_path_factory):
    """An empty Lab, which is taken down after the test."""
    if os.geteuid() != 0:
        pytest.skip("network namespaces need root")
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        # A socket that a test opens by mistake outside any host must reach nothing.
        with lab.host("nowhere").entered():
            yield lab


@pytest.fixture
def net(lab):
    """Two sites, cabled, with nothing running yet on their routers."""
    return TwoSites(lab)


@pytest.fixture(params=["single", "pipeline"])
def mode(request):
    """Runs the test once in each mode."""
    return request.param


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    report = (yield).get_result()
    lab = item.funcargs.get("lab")
    if report.failed and lab:
        report.sections += lab.report()
