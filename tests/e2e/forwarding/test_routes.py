# SPDX-License-Identifier: BSD-3-Clause
"""The fast path follows the kernel's routes and addresses."""

import collections
import ipaddress
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.networks import NO_HOST, NO_ROUTE, NextHops, lossless_flow, provoke, slow
from harness.wait import wait_for

BEYOND = {4: "172.16.0.0/12", 6: "fd70::/16"}  # behind routers on a's LAN
VIA = {4: "10.1.0.", 6: "fd01::"}


@pytest.fixture
def scene(net, mode):
    far = net.b.tunnel(calls=False)
    far.peers[0]["AllowedIPs"] += BEYOND.values()
    net.b.wireguard_go(far)
    gateway = net.a.gateway(mode).start()
    for address in net.b.host_ip.values():
        assert net.a.host.ping(address)
    hops = NextHops(net)
    hops.pin(11, 12, 13)
    return gateway, hops


def test_next_hops_metrics_and_refusals(net, scene):
    gateway, hops = scene
    ip = net.a.router.ip
    for version, wide, narrow, inside, outside in (
            (4, "172.16.0.0/16", "172.16.5.0/24", "172.16.5.1", "172.16.6.1"),
            (6, "fd70::/32", "fd70:0:5::/48", "fd70:0:5::1", "fd70:0:6::1")):
        via = VIA[version]
        for command, expected in [
                (f"add {wide} via {via}11 metric 20", ["11", "11"]),
                (f"add {wide} via {via}12 metric 30", ["11", "11"]),
                (f"add {wide} via {via}13 metric 10", ["13", "13"]),
                (f"add {narrow} via {via}12 metric 99", ["12", "13"]),
                (f"replace {wide} via {via}12 metric 10", ["12", "12"]),
                (f"delete {wide} metric 10", ["12", "11"]),
                (f"add blackhole {narrow} metric 5", [None, "11"])]:
            ip(f"route {command}")
            hops.expect([inside, outside], expected)
        gateway.forget_drops()
        hops.probe([inside])
        gateway.expect_drops(blackhole=1)

        ip(f"route replace unreachable {narrow} metric 5", f"route delete {wide} metric 20")
        hops.expect([outside], ["12"])
        gateway.forget_drops()
        for site, answerer in (net.a, net.a.lan_ip), (net.b, net.a.tunnel_ip):
            assert provoke(site.host, site.host_ip[version], inside)[:2] == (
                (NO_HOST if version == 4 else NO_ROUTE)[version], answerer[version])
        gateway.expect_drops(unreachable=2)

    ip("route add 172.17.0.0/16 via inet6 fd01::13")
    hops.expect(["172.17.0.1"], ["13"])
    ip("neighbour replace fd01::13 lladdr 02:00:00:00:00:44 dev lan0")
    hops.expect(["172.17.0.1"], ["44"])


def test_addresses_take_effect_and_take_their_routes_along(net, scene):
    _, hops = scene
    ip = net.a.router.ip
    ip("address add 172.20.0.1/24 dev lan0", "route add 172.21.0.0/16 via 172.20.0.2",
       "neighbour add 172.20.0.2 lladdr 02:00:00:00:00:20 dev lan0")
    hops.expect(["172.20.0.2", "172.21.0.1"], ["20", "20"])
    assert net.b.host.ping("172.20.0.1")
    ip("address delete 172.20.0.1/24 dev lan0")
    hops.expect(["172.20.0.2"], [None])


def test_multipath_spreads_flows_by_weight_and_keeps_each_together(net, scene):
    _, hops = scene
    for version, address in (4, "172.16.0.1"), (6, "fd70::1"):
        via = VIA[version]
        net.a.router.ip(f"route add {BEYOND[version]} nexthop via {via}11 weight 1 "
                        f"nexthop via {via}12 weight 3")
        wait_for(lambda: hops.probe([address]) != [None], "the route")
        ports = range(20000, 20200)
        chosen = hops.probe([address], ports)
        shares = collections.Counter(chosen)
        assert set(shares) == {"11", "12"} and 25 <= shares["11"] <= 75
        assert hops.probe([address], ports) == chosen


def netlink_drops(host):
    return sum(int(line.split()[8])
               for line in host.run("cat /proc/net/netlink").stdout.splitlines()[1:])


def check_against_kernel(net, hops, addresses):
    answers = net.a.router.run("ip -oneline -force -batch -", check=False,
                               input="".join(f"route get {each}\n" for each in addresses)).stdout
    kernel = {words[0]: words[words.index("via") + 1][-2:]
              for words in map(str.split, answers.splitlines())}
    hops.expect(addresses, [kernel.get(address) for address in addresses])
    return len(kernel)


@slow
def test_the_table_equals_the_kernels_after_churn_and_after_an_overrun(net, scene):
    gateway, hops = scene
    chance = random.Random(4)
    routes = [(f"172.{16 + (n >> 13)}.{n >> 5 & 255}.{(n & 31) * 8}/{29 + n % 3}", 4)
              for n in range(90_000)] + [(f"fd70:{n:x}::/{32 + n % 33}", 6) for n in range(10_000)]
    chance.shuffle(routes)
    sample = [str(ipaddress.ip_network(prefix)[1]) for prefix, _ in routes[::500]]

    def change(verb, some, hop=None):
        net.a.router.run("ip -batch -", timeout=100, input="".join(
            f"route {verb} {prefix}\n" if verb == "delete" else
            f"route {verb} {prefix} via {VIA[version]}{hop or 11 + n % 3}\n"
            for n, (prefix, version) in enumerate(some)))

    def under_load(*arguments):
        with ThreadPoolExecutor(1) as pool:
            job = pool.submit(change, *arguments)
            lossless_flow(net.a, net.b, lambda: not job.done())
            job.result()

    under_load("add", routes)
    assert check_against_kernel(net, hops, sample) == 200

    drops = netlink_drops(net.a.router)
    gateway.process.send_signal(signal.SIGSTOP)
    try:
        change("delete", routes[:50_000])
        change("replace", routes[90_000:], 13)
    finally:
        gateway.process.send_signal(signal.SIGCONT)
    assert netlink_drops(net.a.router) > drops
    assert check_against_kernel(net, hops, sample) == 100

    under_load("delete", routes[50_000:])
    assert check_against_kernel(net, hops, sample) == 0
