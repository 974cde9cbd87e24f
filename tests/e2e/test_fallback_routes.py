# SPDX-License-Identifier: BSD-3-Clause
"""Routes through the management interface, which wait for a better one to fail."""

from harness.edge import BRANCH, IN_BRANCH, OUTSIDE, Edge
from harness.wait import wait_for


def add_fallbacks(edge, prefixes):
    edge.router.ip(*(f"route add {prefix} via {OUTSIDE[6 if ':' in prefix else 4]} metric 2000"
                     for prefix in prefixes))


def test_none_takes_over_from_the_operators_route(net):
    edge = Edge(net)
    edge.tunnel.interface["Table"] = "off"
    edge.ignore_dead_routes()
    add_fallbacks(edge, BRANCH.values())
    edge.start()
    edge.router.ip(*(f"route add {prefix} dev wg0" for prefix in BRANCH.values()))
    wait_for(lambda: BRANCH[6] in edge.router.run("ip -6 route show type blackhole").stdout)
    edge.expect_sealed(IN_BRANCH)
    edge.kill()
    edge.expect_dropped(IN_BRANCH)
