# SPDX-License-Identifier: BSD-3-Clause
"""What another program deletes comes back, with one line in the log and without a busy fight."""

import time

import pytest

from harness.edge import AFAR, BRANCH, EVERYTHING, IN_BRANCH, Edge
from harness.wait import wait_for

DELETIONS = {
    "routes": ["ip route flush dev wg0", "ip route flush type blackhole",
               "ip -6 route flush dev wg0", "ip -6 route flush type blackhole"],
    "table": ["ip route flush table 51820", "ip -6 route flush table 51820"],
    "rules": ["ip rule flush protocol 77", "ip -6 rule flush protocol 77"],
    "ports' routes": ["ip route flush dev wan0", "ip route flush dev lan0",
                      "ip -6 route flush dev wan0 root 2000::/3", "ip -6 route delete default"],
    "addresses": [f"ip address flush dev {name} scope global" for name in ("lan0", "wan0", "wg0")],
    "filter": ["tc filter delete dev eth0 ingress"],
    "qdisc": ["tc qdisc delete dev eth1 clsact"],
}


def outline(edge):
    """Without the routes of link-local addresses, which no file describes."""
    return {command: [line for line in lines if not line.startswith("fe80")]
            for command, lines in edge.snapshot().items()}


@pytest.mark.parametrize("what", DELETIONS)
def test_it_is_restored(net, what):
    edge = Edge(net, [*BRANCH.values(), *EVERYTHING])
    gateway = edge.start()
    before = outline(edge)
    edge.router.run(["sh", "-ec", "\n".join(DELETIONS[what])])
    gateway.process.wait_for_log("restored")
    try:
        wait_for(lambda: outline(edge) == before)
    finally:
        assert outline(edge) == before
    edge.expect_sealed(IN_BRANCH)
    edge.expect_sealed(AFAR)
    assert gateway.log().count("restored") == 1
    gateway.command("health")


def test_a_program_that_keeps_deleting_gets_no_busy_fight(net):
    edge = Edge(net)
    gateway = edge.start()
    flush = "ip route flush dev wg0; ip route flush type blackhole"
    monitor = edge.router.start("ip monitor route")
    started = time.monotonic()
    rival = edge.router.start(["timeout", "60", "sh", "-c", f"while :; do {flush}; done"])

    def repairs():
        return monitor.log().count(f"\nblackhole {BRANCH[4]}")
    while repairs() < 8:
        edge.assert_sealed(edge.send(IN_BRANCH, ["lan"]))
    rival.kill()
    assert repairs() <= 6 + 2 * (time.monotonic() - started)
    edge.await_device(IN_BRANCH, "wg0")
    assert gateway.log().count("restored") == 1


def test_health_objects_while_something_cannot_be_restored(net):
    edge = Edge(net)
    gateway = edge.start()
    edge.router.sysctl({"net.ipv6.conf.lan0.disable_ipv6": 1})
    wait_for(lambda: "cannot be restored" in (gateway.show()["problem"] or ""))
    assert gateway.command("health", check=False).returncode == 1
    assert "cannot be restored" in gateway.command("doctor", check=False).stdout
    edge.router.sysctl({"net.ipv6.conf.lan0.disable_ipv6": 0})
    wait_for(lambda: gateway.show()["problem"] is None)
    assert net.a.host.ping(net.a.lan_ip[6])
