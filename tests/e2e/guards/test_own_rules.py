# SPDX-License-Identifier: BSD-3-Clause
"""
The host's own `ip rule`s act on a full tunnel as under wg-quick.

Three hosts get the same commands: one runs moonlane, one wg-quick, and one has no tunnel. The
kernel must choose the same way on the first two, and for the exceptions on the first and the last.

For other seeds: SEEDS="7 99" pytest -m long FILE
"""

import contextlib
import itertools
import os
import random
import re

import pytest
from scapy.layers.inet6 import ICMPv6ND_RA, IPv6

from harness.config import encode
from harness.edge import AFAR, EVERYTHING, HALVES, MANAGEMENT, OUTSIDE, SIDE, SIDE_ROUTER, Edge
from harness.stock import wg_quick_up
from harness.topology import on_link
from harness.wait import wait_for

LOWER = {4: "100.64.0.1", 6: "2001:db8:ffff::2"}
UPPER = {4: AFAR[4], 6: "fd77::1"}
REPLIES = [f"{target[version]} from {MANAGEMENT[version]} ipproto tcp sport 22"
           for version in (4, 6) for target in (LOWER, UPPER)]
ONE_HALF = ["128.0.0.0/1", "::/1"]
OPEN = {4: LOWER[4], 6: UPPER[6]}  # in the other half
MIXED = ["0.0.0.0/0", "::/1", "8000::/1"]
TAILSCALE = ["priority 5210 fwmark 0x80000/0xff0000 lookup main",
             "priority 5230 fwmark 0x80000/0xff0000 lookup default",
             "priority 5250 fwmark 0x80000/0xff0000 unreachable", "priority 5270 to UPPER lookup 9"]
TWO_UPLINKS = ["priority 100 lookup main suppress_prefixlength 0",
               "priority 200 from MANAGEMENT lookup 8"]


def ways(host, flows):
    """What the kernel would do with each: its interface and gateway, or None."""
    done = host.run("ip -oneline -force -batch -", check=False,
                    input="".join(f"route get {flow}\n" for flow in flows))
    failed = {int(line) - 1 for line in re.findall(r"Command failed -:(\d+)", done.stderr)}
    answers = iter(done.stdout.splitlines())
    hop = re.compile(r" (?:via|dev) (?:inet6 )?(\S+)")
    return {flow: None if number in failed else hop.findall(next(answers))
            for number, flow in enumerate(flows)}


class Hosts:
    def __init__(self, net, allowed):
        self.net, self.edge = net, Edge(net, allowed)
        self.ours, self.linux, self.bare = self.edge.router, self.twin("linux"), self.twin("bare")
        self.edge.management_default(metric=100)
        self.ip(*(f"route add default via {OUTSIDE[4][:-1]}{table} table {table}"
                  for table in (8, 9)),
                *(f"route add default via {OUTSIDE[6][:-1]}{table} table {table}"
                  for table in (8, 9)))
        self.ours.listener(22)

    def twin(self, name):
        host, site = self.net.lab.host(name), self.net.a
        for link, addresses in {"lan0": site.lan_ip, "wan0": site.wan_ip, "eth2": MANAGEMENT,
                                "eth3": SIDE_ROUTER}.items():
            self.net.lab.link(host, link, host, f"to-{link}")
            host.ip(*(f"address add {address} dev {link}" for address in on_link(addresses)))
        host.ip(*(f"route add default via {address} metric 1000000"
                  for address in self.net.b.wan_ip.values()),
                *(f"route add default via {address} metric 100" for address in OUTSIDE.values()))
        host.forward()
        return host

    def ip(self, *commands):
        for host in self.ours, self.linux, self.bare:
            host.ip(*commands)

    def rules(self, verb, *rules):
        for version, host in itertools.product((4, 6), (self.ours, self.linux, self.bare)):
            text = "".join(f"rule {verb} {rule}\n" for rule in rules)
            for name, addresses in {"MANAGEMENT": MANAGEMENT, "UPPER": UPPER, "OPEN": OPEN}.items():
                text = text.replace(name, addresses[version])
            host.run(f"ip -{version} -batch -", input=text)

    def start(self):
        self.edge.gateway.start()
        wg_quick_up(self.linux, self.edge.tunnel)

    def flows(self):
        site = self.net.a
        for version in 4, 6:
            senders = ["", "mark 0x80000", "mark 51820", f"from {SIDE[version]} iif eth3",
                       f"from {site.host_ip[version]} iif lan0", f"from {MANAGEMENT[version]}",
                       f"from {site.wan_ip[version]} ipproto tcp sport 22",
                       f"from {site.wan_ip[version]} mark 51820"]
            for target, sender in itertools.product((LOWER, UPPER, OUTSIDE), senders):
                yield f"{target[version]} {sender}"

    def agree(self, other, flows):
        """The daemon takes a moment to follow a change."""
        wanted = ways(other, flows)
        with contextlib.suppress(TimeoutError):
            wait_for(lambda: ways(self.ours, flows) == wanted)
        assert ways(self.ours, flows) == wanted, self.ours.run("ip rule").stdout

    def expect_as_wg_quick(self):
        self.agree(self.linux, list(self.flows()))

    def expect_exceptions(self):
        self.agree(self.bare, REPLIES)

    def expect_no_leak(self):
        """At once, nothing that wg-quick encrypts has another way."""
        flows = [flow for flow, way in ways(self.linux, list(self.flows())).items()
                 if way == ["wg0"] and "mark 51820" not in flow]
        assert {flow: way for flow, way in ways(self.ours, flows).items()
                if way not in (["wg0"], None)} == {}


# The prefixes, the rules before the start, and those after it.
CASES = {
    "main-later": (HALVES, [], ["priority 100 lookup main"]),
    "goto-later": (HALVES, [], ["priority 100 iif eth3 goto 32766"]),
    "no-priorities": (HALVES, ["iif eth3 prohibit"], ["iif lan0 lookup 9"]),
    "last-priority": (HALVES, [], ["priority 32765 iif eth3 prohibit"]),
    "right-before-main": (HALVES, ["priority 2 lookup main"], ["priority 1 iif eth3 prohibit"]),
    "management-to-main": (HALVES, ["priority 100 from MANAGEMENT lookup main"], []),
    "management-to-main-first": (HALVES, ["priority 200 lookup 9"],
                                 ["priority 100 from MANAGEMENT lookup main"]),
    "management-with-a-table": (HALVES, [
        "priority 100 from MANAGEMENT lookup main suppress_prefixlength 0",
        "priority 101 from MANAGEMENT lookup 8"], []),
    "host-to-main": (HALVES, ["priority 100 iif lo lookup main", "priority 200 lookup 9"], []),
    "host-jumps": (HALVES, ["priority 100 iif lo goto 32766", "priority 200 lookup 9"], []),
    "port-to-main": (HALVES, ["priority 100 ipproto tcp sport 22 lookup main",
                              "priority 200 lookup 9"], []),
    "unmarked-to-main": (HALVES, ["priority 100 not fwmark 0x80000 lookup main",
                                  "priority 200 lookup 9"], []),
    "tailscale": (HALVES, TAILSCALE, []),
    "two-uplinks": (HALVES, TWO_UPLINKS, []),
    "one-half": (ONE_HALF, TAILSCALE, TWO_UPLINKS),
    "the-other-half": (ONE_HALF, ["priority 99 to OPEN lookup main", TWO_UPLINKS[0]],
                       ["priority 200 iif lo lookup 9"]),
    "whole-priority-2": (EVERYTHING, ["priority 2 lookup 9"], ["iif eth3 lookup 8"]),
    "whole-priority-5": (EVERYTHING, ["priority 5 lookup main"], ["priority 4 iif eth3 lookup 9"]),
    "whole-between": (EVERYTHING, [], ["priority 32764 iif eth3 prohibit",
                                       "priority 32765 iif lan0 lookup 9"]),
    "whole-and-halves": (EVERYTHING + HALVES, TWO_UPLINKS, ["priority 50 iif eth3 lookup main"]),
    "one-family-each": (MIXED, ["priority 100 iif eth3 lookup 9"], ["iif lan0 lookup main"]),
}


@pytest.mark.parametrize("case", CASES)
def test_rules_act_as_under_wg_quick_and_spare_the_exceptions(net, case):
    allowed, earlier, later = CASES[case]
    hosts = Hosts(net, allowed)
    hosts.rules("add", *earlier)
    hosts.start()
    hosts.rules("add", *later)
    hosts.expect_no_leak()
    hosts.expect_as_wg_quick()
    hosts.expect_exceptions()

    # A new listener has the rules written again.
    hosts.ours.listener(7)
    wait_for(lambda: "sport 7 " in hosts.ours.run("ip -6 rule").stdout)
    hosts.expect_as_wg_quick()
    assert not re.search("restored|`ip -. rule` with", hosts.edge.gateway.log())
    hosts.edge.gateway.stop()
    hosts.expect_no_leak()
    hosts.expect_exceptions()


def test_the_log_names_a_rule_that_can_take_the_exceptions(net):
    hosts = Hosts(net, HALVES)
    hosts.start()
    hosts.rules("add", "priority 100 uidrange 0-0 lookup main", "priority 200 lookup 9")
    hosts.edge.gateway.process.wait_for_log("warning: the `ip -4 rule` with priority 100 may send")
    hosts.expect_as_wg_quick()


def hook_fails(edge):
    edge.tunnel.interface["PostUp"] = "false"
    edge.reload(check=False)


def peer_goes(edge):
    edge.tunnel.peers.clear()
    edge.reload()


def interface_goes(edge):
    edge.kill()
    edge.router.ip("link delete wg0")


def routes_die(edge):
    edge.ignore_dead_routes()
    edge.kill()


@pytest.mark.parametrize("mishap, rules", [
    *itertools.product([hook_fails, peer_goes, interface_goes, routes_die], [TWO_UPLINKS]),
    (peer_goes, ["priority 100 iif eth3 lookup main", "priority 200 iif eth3 lookup 9"]),
])
def test_without_its_tunnel_a_half_keeps_its_guard_and_the_exceptions(net, mishap, rules):
    hosts = Hosts(net, HALVES)
    hosts.rules("add", *rules)
    hosts.start()
    mishap(hosts.edge)
    hosts.expect_no_leak()
    hosts.expect_exceptions()


def test_a_rule_that_passes_ours_finds_the_guard_after_a_crash(net):
    hosts = Hosts(net, HALVES)
    hosts.rules("add", "priority 100 iif eth3 lookup main", "priority 200 iif eth3 lookup 9")
    hosts.start()
    interface_goes(hosts.edge)
    hosts.expect_no_leak()
    hosts.edge.gateway.command("guard")
    hosts.expect_no_leak()
    hosts.expect_exceptions()


@pytest.mark.parametrize("allowed", [EVERYTHING, HALVES], ids=["whole", "halves"])
def test_a_start_that_fails_still_goes_ahead_of_the_rules_added_since_the_boot(net, allowed):
    edge = Edge(net, allowed)
    edge.management_default(metric=100)
    edge.gateway.write()
    edge.gateway.command("guard")
    for version in 4, 6:
        edge.router.run(f"ip -{version} rule add priority 100 lookup main")
    edge.gateway.ports[0]["Device"] = "missing0"
    edge.gateway.write()
    assert edge.gateway.command("run", check=False).returncode != 0
    edge.expect_dropped(AFAR, ["side", "router"])


def test_guard_keeps_the_halves_that_a_crash_has_left_unstored(net):
    edge = Edge(net, EVERYTHING)
    edge.ignore_dead_routes()
    edge.router.ip(f"route add 128.0.0.0/1 via {OUTSIDE[4]} metric 9",
                   f"route add ::/1 via {OUTSIDE[6]} metric 9")
    edge.start().stop()
    stored = {path: path.read_bytes() for path in edge.gateway.state_dir.iterdir()}
    edge.start()
    edge.router.run(f"wg set wg0 peer {encode(net.b.keys.public)} allowed-ips {','.join(HALVES)}")
    edge.kill()
    for path, content in stored.items():
        path.write_bytes(content)
    edge.gateway.command("guard")
    edge.expect_dropped(AFAR, ["side", "router"])


def test_the_exceptions_take_the_router_that_advertises_the_higher_preference(net):
    edge = Edge(net, HALVES)
    edge.router.sysctl({"net.ipv6.conf.eth2.accept_ra": 2})
    edge.router.listener(22)
    edge.start()
    flow = f"{AFAR[6]} from {MANAGEMENT[6]} ipproto tcp sport 22"
    for router, preference, lifetime, best in (1, 3, 600, 1), (2, 1, 600, 2), (2, 1, 0, 1):
        edge.cables[0].send_ip(edge.router.mac("eth2"), IPv6(src=f"fe80::{router}", dst="ff02::1")
                               / ICMPv6ND_RA(prf=preference, routerlifetime=lifetime))
        wait_for(lambda: ways(edge.router, [flow])[flow] == [f"fe80::{best}", "eth2"])


def test_a_rule_with_priority_1_comes_after_the_whole(net):
    """wg-quick's two rules then come in the wrong order, and cut the host off from its LANs."""
    hosts = Hosts(net, EVERYTHING)
    hosts.rules("add", "priority 1 lookup 9")
    hosts.edge.start()
    hosts.edge.expect_sealed(AFAR)
    hosts.expect_exceptions()
    for version, address in AFAR.items():
        flow = f"{address} from {net.a.wan_ip[version]}"
        assert hosts.edge.device_for(f"{flow} ipproto tcp sport 22") == "wg0"
        assert hosts.edge.device_for(f"{flow} mark 51820") == "eth2"


def test_a_whole_that_needs_a_name_stands_in_the_main_table_all_the_same(net):
    hosts = Hosts(net, EVERYTHING)
    hosts.edge.tunnel.interface["Table"] = "main"
    hosts.ip("route del ::/0 metric 100")  # wg-quick's route has metric 1,024
    hosts.rules("add", *TWO_UPLINKS)
    wg_quick_up(hosts.linux, hosts.edge.tunnel)
    hosts.edge.tunnel.peers[0]["Endpoint"] = "localhost:9"
    hosts.edge.gateway.start()
    hosts.rules("add", "priority 50 iif eth3 lookup main")
    hosts.expect_no_leak()
    hosts.expect_as_wg_quick()
    hosts.expect_exceptions()
    assert hosts.ours.run("wg show wg0 fwmark").stdout == "off\n"


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_rule_with_priority_0_finds_the_guard_of_a_half(net, end):
    edge = Edge(net, HALVES)
    edge.management_default(metric=100)
    edge.ignore_dead_routes()
    for version in 4, 6:
        edge.router.run(f"ip -{version} rule add priority 0 lookup main")
    before = edge.snapshot()
    edge.start()
    edge.expect_sealed(AFAR)
    getattr(edge.gateway, end)()
    edge.await_no_carrier()
    edge.expect_dropped(AFAR)
    edge.reboot()
    assert edge.snapshot() == before
    edge.gateway.command("guard")
    edge.expect_dropped(AFAR)


def test_a_new_rule_lets_no_packet_out_even_while_the_daemon_is_dead(net):
    edge = Edge(net, HALVES)
    edge.management_default(metric=100)
    before = edge.snapshot()
    edge.start()
    edge.kill()
    for version in 4, 6:
        edge.router.run(f"ip -{version} rule add priority 100 lookup main")
    edge.expect_dropped(AFAR)
    edge.start()
    edge.expect_sealed(AFAR)
    edge.kill()
    for version in 4, 6:
        edge.router.run(f"ip -{version} rule del priority 100 lookup main")
    edge.gateway.command("down")
    assert edge.snapshot() == before


def test_the_exceptions_follow_the_default_routes(net):
    hosts = Hosts(net, HALVES)
    hosts.start()
    side = {4: "10.5.0.9", 6: "fd05::9"}
    for commands in (
            [f"route add default metric 50 via {address}" for address in side.values()],
            ["route replace 0.0.0.0/0 metric 50 src 10.5.0.1 via inet6 fd05::9 dev eth3 mtu 1300",
             "route replace ::/0 metric 50 via fe80::9 dev eth3"],
            ["route replace unreachable 0.0.0.0/0 metric 50", "route del ::/0 metric 50",
             "route add blackhole ::/0 metric 50"],
            [f"route replace {default} metric 50 nexthop via {address} weight 3"
             f" nexthop via {address}9" for default, address in zip(EVERYTHING, side.values())],
            ["route del 0.0.0.0/0 metric 50", "route del ::/0 metric 50"],
            ["nexthop add id 5 via 10.5.0.5 dev eth3", "route add 0.0.0.0/0 metric 50 nhid 5"],
            ["nexthop replace id 5 via 10.5.0.6 dev eth3"],
            ["route add 128.0.0.0/1 metric 50 via 10.5.0.7"],
            ["link set eth3 down"],
            ["route del 0.0.0.0/0 metric 100", "route del ::/0 metric 100"]):
        hosts.ip(*commands)
        if "weight" in commands[0]:  # each namespace has a hash of its own
            wait_for(lambda: "weight 3" in hosts.ours.run("ip -6 route show table 7751820").stdout)
            assert "weight 3" in hosts.ours.run("ip -4 route show table 7751820").stdout
        else:
            hosts.expect_exceptions()
    assert "exceptions cannot" not in hosts.edge.gateway.log()
    hosts.ours.ip("route flush table 7751820")
    hosts.expect_exceptions()

    # Without the daemon there are no copies to go stale.
    hosts.edge.gateway.stop()
    hosts.ip(*(f"route add default via {address} metric 7" for address in OUTSIDE.values()))
    hosts.expect_exceptions()
    assert "7751820" not in hosts.ours.run("ip route show table all").stdout


SELECTORS = ["", "", "iif eth3", "iif lan0", "iif lo", "from MANAGEMENT", "to UPPER",
             "fwmark 0x80000", "not iif eth3", "not to UPPER"]
ACTIONS = ["lookup main", "lookup main", "lookup main suppress_prefixlength 0", "lookup 7",
           "lookup main suppress_prefixlength 1", "lookup 8", "lookup 9", "prohibit", "goto 32766"]
PRIORITIES = [2, 3, 4, 5, 99, 100, 101, 102, 32762, 32763, 32764, 32765]


def play(net, seed, steps):
    chance = random.Random(seed)
    hosts = Hosts(net, [HALVES, EVERYTHING, ONE_HALF, MIXED][seed % 4])
    standing = []

    def add(actions):
        # The kernel refuses a rule that selects less than another of its priority and action.
        taken = {(priority, action.split(" suppress")[0]) for priority, _, action in standing}
        rule = chance.choice(PRIORITIES), chance.choice(SELECTORS), chance.choice(actions)
        if (rule[0], rule[2].split(" suppress")[0]) not in taken:
            standing.append(rule)
            hosts.rules("add", "priority %d %s %s protocol static" % rule)

    for _ in range(chance.randrange(4)):  # `prohibit` could keep the port from its Gateway
        add([action for action in ACTIONS if action != "prohibit"])
    hosts.start()
    for _ in range(steps):
        if len(standing) > chance.randrange(8):
            rule = standing.pop(chance.randrange(len(standing)))
            hosts.rules("del", "priority %d %s %s protocol static" % rule)
        else:
            add(ACTIONS)
        print(standing)
        hosts.expect_no_leak()
        hosts.expect_as_wg_quick()
        wait_for(lambda: ["wg0"] not in ways(hosts.ours, REPLIES).values()
                 or "may send the management" in hosts.edge.gateway.log(), "the exceptions")


@pytest.mark.parametrize("seed", range(4))
def test_random_rules(net, seed):
    play(net, seed, 15)


@pytest.mark.long
@pytest.mark.parametrize("seed", map(int, os.environ.get("SEEDS", "").split() or range(4, 44)))
def test_more_random_rules(net, seed):
    play(net, seed, 40)
