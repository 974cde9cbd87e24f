# SPDX-License-Identifier: BSD-3-Clause
"""Gives the end-to-end tests their fixtures."""

from harness.fixtures import lab, mode, net, pytest_runtest_makereport  # noqa: F401
