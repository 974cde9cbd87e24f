# SPDX-License-Identifier: BSD-3-Clause
"""The program behind scripts/bench/compare. Start at __main__.py."""
