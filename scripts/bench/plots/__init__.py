# SPDX-License-Identifier: BSD-3-Clause
"""The parts of scripts/bench/report, in the order of use: inputs, catalogue, chart, draw."""
