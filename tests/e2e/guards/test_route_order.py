# SPDX-License-Identifier: BSD-3-Clause
"""Among the IPv4 routes of one metric, the tunnel's comes first and its guard second."""

import random

import pytest

from harness.hooks import Hooked
from harness.wait import wait_for

CLAIMED, REMOVED = "10.2.0.0/24", "10.3.0.0/24"
FIRST = {CLAIMED: ["wg0", "blackhole"], REMOVED: ["blackhole"]}


def in_order(router, prefix):
    routes = router.ip_json(f"route show {prefix}")[:len(FIRST[prefix])]
    return [route.get("dev", route.get("type")) for route in routes] == FIRST[prefix]


def test_a_route_that_was_behind_the_guard_is_overtaken_when_it_gets_ahead(net):
    site = Hooked(net)
    site.gateway.start()
    site.router.ip(f"route append {CLAIMED} via 192.0.2.2")
    site.reload()
    site.router.ip(f"route prepend {CLAIMED} via 192.0.2.2 initcwnd 10")
    wait_for(lambda: in_order(site.router, CLAIMED), "the repair")


@pytest.mark.parametrize("seed", [1, *(pytest.param(each, marks=pytest.mark.long)
                                       for each in range(2, 10))])
def test_the_order_returns_after_random_changes(net, seed):
    site, choose = Hooked(net), random.Random(seed).choice
    allowed = site.tunnel.peers[0]["AllowedIPs"]
    allowed.append(REMOVED)
    site.gateway.start()
    allowed.pop()
    site.reload()
    for _ in range(30):
        prefix = choose([CLAIMED, REMOVED])
        changes = [f"ip route {choose(['add', 'append', 'append', 'prepend', 'replace', 'del'])} "
                   f"{prefix} via 192.0.2.{choose('23')} metric {choose('0001')} "
                   f"{choose(['', '', 'initcwnd 10'])}" for _ in range(choose([1, 1, 2, 3]))]
        changes += choose([[]] * 8 + [[f"ip route del blackhole {prefix}"],
                                      [f"ip route del {prefix} dev wg0"]])
        site.router.run(["sh", "-c", "; ".join(changes)], check=False)
        wait_for(lambda: in_order(site.router, prefix), f"the repair after {changes}")
