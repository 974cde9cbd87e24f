# SPDX-License-Identifier: BSD-3-Clause
"""The fast path under a full routing table that keeps changing."""

import collections
import re
import time

import pytest

from harness.config import KeyPair, encode
from harness.feed import HOPS, SPARE_HOP, Feed, via
from harness.gateway import sanitizer
from harness.routed import Bird
from harness.vitals import kibibytes
from harness.wait import wait_for

BIRD_START = """log syslog all;
router id 10.1.0.1;
protocol device { }
protocol kernel { ipv4 { export all; }; }
protocol kernel { ipv6 { export all; }; }
"""


def static_protocols(name, routes, preference):
    """NAME4 and NAME6, which announce their routes once they are enabled."""
    for version in 4, 6:
        yield f"protocol static {name}{version} {{\n"
        yield f"disabled; ipv{version} {{ preference {preference}; }};\n"
        yield from (f"route {prefix} via {via(prefix, hop)};\n"
                    for prefix, hop in routes.items() if prefix.version == version)
        yield "}\n"


def await_kernel(feed, routes):
    """Until BIRD has given the kernel as many routes by each hop as these have."""
    def counts():
        listing = "".join(feed.ip(["route show proto bird"], family) for family in ("-4", "-6"))
        return collections.Counter(re.findall(r" via (\S+)", listing))
    expected = collections.Counter(via(prefix, hop) for prefix, hop in routes.items())
    wait_for(lambda: counts() == expected, "BIRD's routes in the kernel", feed.patience)


@pytest.mark.parametrize("size, probes", [
    pytest.param(3600, 1000, marks=pytest.mark.quick),
    pytest.param(1_200_000, 50_000, marks=[pytest.mark.long, pytest.mark.timeout(1800)])])
def test_the_fast_path_agrees_with_the_kernel_after_bird_has_flapped_a_tenth(net, size, probes):
    feed = Feed(net, size)
    tenth = feed.random.sample(list(feed.routes), size // 10)
    flapping = {prefix: feed.routes[prefix] for prefix in tenth}
    stable = {prefix: hop for prefix, hop in feed.routes.items() if prefix not in flapping}
    better = dict.fromkeys(tenth[::2], SPARE_HOP)
    recipe = net.lab.directory / "feed.conf"
    recipe.write_text("".join([BIRD_START, *static_protocols("stable", stable, 100),
                               *static_protocols("flapping", flapping, 100),
                               *static_protocols("better", better, 200)]))
    bird = Bird(net.a.router, recipe)
    addresses = feed.sample(list(stable), probes) + feed.sample(tenth, probes)

    def after(commands, routes):
        for command in commands:
            for version in 4, 6:
                bird.ask(f"{command}{version}", timeout=feed.patience)
        await_kernel(feed, routes)
        return feed.expect_agreement(addresses)

    loaded = after(["enable stable", "enable flapping"], feed.routes)
    withdrawn = after(["disable flapping", "enable flapping", "disable flapping"], stable)
    moved = after(["enable flapping", "enable better", "disable better", "disable flapping",
                   "enable flapping", "enable better"], feed.routes | better)
    assert set(loaded) >= set(HOPS) and SPARE_HOP in moved
    assert sum(old != new for old, new in zip(loaded, withdrawn)) > probes / 4


def announce(feed, prefixes):
    feed.ip(f"route add {prefix} via {via(prefix, feed.routes[prefix])} dev lan0"
            for prefix in prefixes)


def routes_churn(feed, prefixes):
    """A minute of 100 updates a second. Fresh prefixes take the place of those withdrawn."""
    places = feed.random.sample(range(len(prefixes)), 3000)
    fresh = feed.grow(len(places))
    feed.ip(f"route delete {prefixes[place]}" for place in places)
    announce(feed, fresh)
    for place, prefix in zip(places, fresh):
        del feed.routes[prefixes[place]]
        prefixes[place] = prefix


def host_churn(feed):
    """A container comes and goes, and so does a peer, which a reload removes."""
    feed.ip(["link add br0 up type bridge", "address add 172.17.0.1/16 dev br0",
             "link add veth0 up master br0 type veth peer name veth1", "link set veth1 up",
             "link delete veth0", "link delete br0"])
    feed.net.a.router.run(f"wg set wg0 peer {encode(KeyPair().public)} allowed-ips 10.3.0.0/24",
                          timeout=feed.patience)
    feed.gateway.command("reload", "--release", timeout=feed.patience)


def settled_kibibytes(gateway):
    """The daemon gives back what a new table has replaced a second or two later."""
    def steady():
        before = kibibytes(gateway)
        time.sleep(4)
        return before if kibibytes(gateway) == before else None
    return wait_for(steady, "its memory to settle", 120)


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_memory_after_an_hour_of_churn_is_that_after_the_first_load(net):
    if sanitizer():
        pytest.skip("a sanitizer keeps freed memory")
    feed = Feed(net, 1_200_000)
    prefixes = list(feed.routes)
    # What is allocated or touched once, on first use, is no growth.
    host_churn(feed)
    feed.expect_agreement(feed.sample(prefixes, 20_000))
    empty = kibibytes(feed.gateway)
    announce(feed, prefixes)
    feed.expect_agreement(feed.sample(prefixes, 20_000))
    loaded = settled_kibibytes(feed.gateway)
    for _ in range(60):
        routes_churn(feed, prefixes)
        host_churn(feed)
    feed.expect_agreement(feed.sample(prefixes, 20_000))

    # The table has the same size, but the gaps in the heap come to lie in other places.
    limit = loaded + (loaded - empty) // 10
    churned = settled_kibibytes(feed.gateway)
    print(f"resident KiB: {empty} empty, {loaded} loaded, {churned} after the churn")
    assert churned <= limit
