# SPDX-License-Identifier: BSD-3-Clause
"""
Random sequences of events at site a, while its LAN host, an office host and the gateway itself send
marked packets, and site b's host sends some back. After each event, no secret mark has crossed a
cable in clear, and all that should arrive does. `moonlane down` leaves the host as it was.

The seed decides the host's settings and the events. For others: SEEDS="7 99" pytest -m long FILE
"""

import contextlib
import os
import random

import pytest

from harness.config import encode, endpoint
from harness.marks import (MANAGEMENT, MANAGEMENT_ROUTER, OFFICE_ROUTER, Marks, add_foreign_links,
                           far_tunnel)
from harness.rules import chain
from harness.secrecy import Secrecy, covers
from harness.topology import LISTEN_PORT, on_link
from harness.wait import PATIENCE, wait_for

NARROW = {4: "10.2.0.0/24", 6: "fd02::/64"}
WIDE = {4: "10.2.0.0/16", 6: "fd02::/48"}
HALVES = {4: ["0.0.0.0/1", "128.0.0.0/1"], 6: ["::/1", "8000::/1"]}
ALL = {4: "0.0.0.0/0", 6: "::/0"}
# Site b's host has them all: one in NARROW, one only in WIDE, and one in the other half.
DESTINATIONS = {4: ["10.2.0.2", "10.2.7.2", "203.0.113.2"],
                6: ["fd02::2", "fd02:0:0:7::2", "2001:db8:ffff::2"]}
VERSIONS = (4, 6)
SENDERS = ("lan", "office", "gateway")
# Rivals of the operator's own routes get a poor metric: with a good one they win, as in Linux.
POOR_METRIC, GOOD_METRIC = 2000, 100
CHANGE_ROUNDS = 20  # the manual promises that learned flows follow a route within 0.2 s


def version_of(text):
    return 6 if ":" in text else 4


class Scenario:
    """An event first tells the model what it will do, and then does it in a step()."""

    def __init__(self, net, seed):
        self.net, self.router, self.random = net, net.a.router, random.Random(seed)
        # Any 24 seeds in a row try each kind of host.
        self.management, self.ignores_linkdown, self.rp_filter = (seed >> n & 1 for n in range(3))
        self.table_off, self.has_rules = seed % 3 == 2, seed % 5 == 1
        self.history = [f"seed {seed}: management default route {self.management}, "
                        f"ignore_routes_with_linkdown {self.ignores_linkdown}, "
                        f"a forward rule {self.has_rules}, "
                        f"rp_filter {self.rp_filter}, Table {'off' if self.table_off else 'auto'}"]
        self.model = Secrecy()
        self.allowed = []       # the peer's AllowedIPs in the running daemon
        self.cut = set()        # the cables that are pulled
        self.secret_since = {}  # the first round that counts, for each secret destination
        self.followed_at = {}   # the same for the LAN, where a learned flow follows a route later
        self.outer = self.random.choice(VERSIONS)

        office = self.set_up_hosts()
        self.gateway = net.a.gateway(tunnel=net.a.tunnel(outer=self.outer))
        self.gateway.ports[1]["Gateway"] = list(net.b.wan_ip.values())
        self.tunnel = self.gateway.tunnels["wg0"]
        self.tunnel.interface["Table"] = "off" if self.table_off else None
        [self.peer] = self.tunnel.peers
        self.edit_files()
        self.pristine = self.snapshot()

        self.far, self.near = DESTINATIONS[4] + DESTINATIONS[6], list(net.a.host_ip.values())
        flows = [(name, host, destination) for destination in self.far
                 for name, host in zip(SENDERS, [net.a.host, office, self.router])]
        self.marks = Marks(net, flows + [("remote", net.b.host, each) for each in self.near], 0.01)

    def set_up_hosts(self):
        net, b = self.net, self.net.b
        office = add_foreign_links(net)
        self.router.forward()
        if self.has_rules:
            chain(self.router, "forward", "counter")
        for scope in "all", "default":
            self.router.sysctl({
                f"net.ipv4.conf.{scope}.rp_filter": self.rp_filter,
                f"net.ipv4.conf.{scope}.ignore_routes_with_linkdown": self.ignores_linkdown,
                f"net.ipv6.conf.{scope}.ignore_routes_with_linkdown": self.ignores_linkdown})
        self.router.ip(*(f"address add {address} dev eth2" for address in on_link(MANAGEMENT)),
                       *(f"address add {address} dev eth3" for address in on_link(OFFICE_ROUTER)))
        if self.management:
            self.router.ip(*(f"route add default via {address} metric {GOOD_METRIC}"
                             for address in MANAGEMENT_ROUTER.values()))
        for host in net.a.host, b.router:  # they pull a cable by setting their end down
            host.sysctl({"net.ipv6.conf.all.keep_addr_on_down": 1})
        net.a.host.sysctl({f"net.ipv{version}.neigh.eth0.retrans_time_ms": 50
                           for version in VERSIONS})
        b.wireguard_go(far_tunnel(net))
        for version in VERSIONS:
            for address in DESTINATIONS[version][1:]:
                b.host.ip(f"address add {address} dev lo")
                b.router.ip(f"route add {address} via {b.host_ip[version]}")
        return office

    def snapshot(self):
        """The router's links, routes and rules."""
        commands = [f"ip -{version} {what}" for version in VERSIONS
                    for what in ("-oneline address", "route show table all", "rule")]
        return {command: sorted(self.router.run(command).stdout.splitlines())
                for command in [*commands, "ip -oneline link", "tc qdisc"]}

    # What is demanded

    def secrets(self):
        return {address for address in self.far if self.model.is_secret(address)} | set(self.near)

    def due_flows(self):
        if not self.gateway.running() or "wan" in self.cut:
            return set()
        tunnelled = [address for address in self.far
                     if self.model.is_tunnelled(address) and covers(self.allowed, address)]
        free = [address for address in self.far
                if self.model.is_free(address) and "management" not in self.cut]
        flows = {(sender, address) for sender in SENDERS for address in tunnelled + free}
        if "lan" in self.cut:
            return {flow for flow in flows if flow[0] != "lan"}
        return flows | {("remote", self.net.a.host_ip[version]) for version in VERSIONS
                        if self.net.b.host_ip[version] in tunnelled}

    def check_cables(self):
        leaks = {(mark.sender, mark.destination, cable) for mark, cable in self.marks.in_clear()
                 if mark.round >= self.secret_since.get(mark.destination, float("inf"))
                 and (mark.sender != "lan"
                      or mark.round >= self.followed_at.get(mark.destination, 0))}
        assert not leaks, f"in clear: {sorted(leaks)}"

    def check_flows(self):
        first, missing = self.marks.round + 1, self.due_flows()

        def complete():
            self.check_cables()
            missing.difference_update((mark.sender, mark.destination)
                                      for mark in self.marks.arrived() if mark.round >= first)
            return not missing
        self.marks.await_rounds(2)
        with contextlib.suppress(TimeoutError):
            wait_for(complete, timeout=2 * PATIENCE)  # a lost session takes 15 s to be replaced
        assert not missing, f"these do not arrive: {sorted(missing)}"

    @contextlib.contextmanager
    def step(self, description, changes_routes=False):
        """What is secret before and after the event is secret throughout it."""
        self.history.append(description)
        self.check_cables()
        secrets = self.secrets()
        self.secret_since = {address: first for address, first in self.secret_since.items()
                             if address in secrets}
        yield
        new = secrets - self.secret_since.keys()
        self.secret_since |= dict.fromkeys(new, self.marks.round + 1)
        if new and changes_routes and self.gateway.running():
            self.marks.await_rounds(CHANGE_ROUNDS)
            self.gateway.show()  # on a busy machine, it may not have had a CPU in that time
            self.followed_at |= dict.fromkeys(new, self.marks.round + 1)
        self.check_flows()

    # The files

    def choose_prefixes(self):
        return [prefix for version in VERSIONS for prefix in self.random.choice(
            [[], [NARROW[version]], [NARROW[version]], [WIDE[version]], [WIDE[version]],
             HALVES[version], [ALL[version]], [ALL[version], NARROW[version]]])]

    def edit_files(self):
        self.in_files = self.choose_prefixes() if self.random.random() < 0.85 else []
        self.peer["AllowedIPs"] = self.in_files
        self.tunnel.peers = [self.peer] if self.in_files else []

    def perhaps_edit_files(self):
        if self.random.random() < 0.5:
            self.edit_files()

    def allow(self, prefixes):
        self.allowed = prefixes
        if not self.table_off:
            self.model.route(prefixes)

    @contextlib.contextmanager
    def changed(self, section, key, value):
        """Gives a key another value for one event."""
        before, section[key] = section.get(key), value
        yield
        section[key] = before
        self.gateway.write()

    # Events while no daemon runs

    def start(self):
        self.perhaps_edit_files()
        self.allow(self.in_files)
        with self.step(f"start with {self.in_files}"):
            self.gateway.start()
        if self.table_off and not self.model.routed:
            self.add_operators_routes()

    def start_without_a_device(self):
        self.perhaps_edit_files()
        self.allow(self.in_files)
        number = self.random.randrange(2)
        with self.step(f"start with {self.in_files}, which fails for port {number}'s device"), \
                self.changed(self.gateway.ports[number], "Device", "missing0"):
            self.gateway.start_fails()

    def start_with_a_broken_file(self):
        with self.step("start with a broken file"), self.changed(self.tunnel.interface, "Typo", 1):
            self.gateway.start_fails()

    def start_and_kill(self):
        self.perhaps_edit_files()
        if not self.table_off:
            self.model.perhaps_route(self.in_files)
        rounds = self.random.randrange(30)
        with self.step(f"start with {self.in_files}, and kill -9 after {rounds} rounds"):
            self.gateway.write()
            process = self.router.start(self.gateway.argv("run"))
            self.marks.await_rounds(rounds)
            assert process.running()
            process.kill()

    def down(self):
        for cable in sorted(self.cut):
            self.toggle_cable(cable)
        for rival in sorted(self.model.rivals):
            self.toggle_rival(*rival)
        self.model = Secrecy()
        with self.step("down"):
            self.gateway.write()
            self.gateway.command("down")
            # The kernel reports a link's new state up to a second late.
            with contextlib.suppress(TimeoutError):
                wait_for(lambda: self.snapshot() == self.pristine)
            assert self.snapshot() == self.pristine

    # Events while it runs

    def stop(self):
        with self.step("stop"):
            self.gateway.stop()

    def kill(self):
        with self.step("kill -9"):
            self.gateway.kill()

    def reload(self, *options):
        with self.step(" ".join(["reload", *options, f"with {self.in_files}"])):
            self.gateway.reload(*options)

    def reload_new_files(self):
        self.edit_files()
        self.allow(self.in_files)
        self.reload()

    def release(self):
        self.perhaps_edit_files()
        self.allow(self.in_files)
        self.model.release()
        self.reload("--release")

    def reload_a_broken_file(self):
        with self.step("reload a broken file"), self.changed(self.tunnel.interface, "Typo", 1):
            assert self.gateway.reload(check=False).returncode == 1

    def wg_set(self):
        self.allow(self.choose_prefixes() if self.random.random() < 0.7 else [])
        far_end = endpoint(self.net.b.wan_ip[self.outer], LISTEN_PORT)
        change = (f"endpoint {far_end} allowed-ips {','.join(self.allowed)}" if self.allowed
                  else "remove")
        with self.step(f"wg set wg0 peer KEY {change}"):
            self.router.run(f"wg set wg0 peer {encode(self.net.b.keys.public)} {change}")

    def add_operators_routes(self):
        prefixes = [self.random.choice([NARROW, WIDE])[version] for version in VERSIONS]
        self.model.route(prefixes)
        with self.step(f"the operator routes {prefixes} into wg0", changes_routes=True):
            self.router.ip(*(f"route add {prefix} dev wg0" for prefix in prefixes))

    def flap_interface(self):
        """Linux deletes the routes of an interface that is set down."""
        name = self.random.choice(["lan0", "wan0", "wg0"])
        by_management = self.management or any(not to_wan for _, to_wan in self.model.rivals)
        if name == "lan0" and by_management and (self.has_rules or self.rp_filter):
            return  # the kernel forwards, and moonlane sees only what leaves by a port
        if name == "wan0":
            for rival in sorted(self.model.rivals):
                if rival[1]:
                    self.toggle_rival(*rival)
        if name == "wg0" and self.table_off:
            self.model.route([])
        with self.step(f"set {name} down and up"):
            self.router.ip(f"link set {name} down")
            self.marks.await_rounds(3)
            self.router.ip(f"link set {name} up")
        if name == "wg0" and self.table_off:
            self.add_operators_routes()

    # Events at any time

    def toggle_cable(self, cable=None):
        cable = cable or self.random.choice(sorted(self.cut) or ["lan", "wan", "management"])
        host, name = {"lan": (self.net.a.host, "eth0"), "wan": (self.net.b.router, "eth1"),
                      "management": (self.net.b.router, "eth2")}[cable]
        self.cut ^= {cable}
        with self.step(f"{'pull' if cable in self.cut else 'plug in'} the {cable} cable"):
            host.ip(f"link set {name} {'down' if cable in self.cut else 'up'}")
            if cable == "lan" and cable not in self.cut:
                host.ip(*(f"route replace default via {address}"
                          for address in self.net.a.lan_ip.values()))

    def toggle_rival(self, prefix, to_wan):
        verb = "delete" if (prefix, to_wan) in self.model.rivals else "add"
        via = (self.net.b.wan_ip if to_wan else MANAGEMENT_ROUTER)[version_of(prefix)]
        metric = (POOR_METRIC if self.table_off else GOOD_METRIC) + 1 + to_wan
        command = f"route {verb} {prefix} via {via} proto dhcp metric {metric}"
        if verb == "delete":
            self.model.rivals.remove((prefix, to_wan))
        else:
            self.model.add_rival(prefix, to_wan)
        with self.step(command, changes_routes=True):
            self.router.ip(command)

    def dhcp_route(self):
        version = self.random.choice(VERSIONS)
        prefix = self.random.choice([NARROW[version], WIDE[version], *HALVES[version],
                                     ALL[version]])
        new = prefix, self.gateway.running() and self.random.random() < 0.6
        self.toggle_rival(*self.random.choice([new, new, *sorted(self.model.rivals)]))

    def next_event(self):
        if self.gateway.running():
            weights = {self.stop: 2, self.kill: 3, self.reload_new_files: 4, self.release: 2,
                       self.reload_a_broken_file: 1, self.wg_set: 4, self.flap_interface: 2}
        else:
            weights = {self.start: 8, self.start_without_a_device: 2, self.start_and_kill: 2,
                       self.start_with_a_broken_file: 1, self.down: 1}
        weights |= {self.toggle_cable: 12 if self.cut else 2, self.dhcp_route: 4}
        return self.random.choices(list(weights), list(weights.values()))[0]

    def play(self, count):
        try:
            for _ in range(count):
                self.next_event()()
            if self.gateway.running():
                self.random.choice([self.stop, self.kill])()
            self.down()
        except Exception:
            print(*self.history, "", *sum(self.snapshot().values(), []), sep="\n")
            raise


@pytest.mark.parametrize("seed", [1, 4, 7, 11])
def test_a_few_sequences(net, seed):
    Scenario(net, seed).play(20)


@pytest.mark.long
@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", map(int, os.environ.get("SEEDS", "").split() or range(24, 72)))
def test_many_seeds(net, seed):
    Scenario(net, seed).play(60)
