# SPDX-License-Identifier: BSD-3-Clause
"""
What is routed into a tunnel leaves encrypted or not at all, whatever becomes of the daemon.

Router a is as leaky as can be: it forwards, and has a default route to `outside` on an interface
that is no port. Host `side` reaches it over another such interface.
"""

import contextlib

import pytest

from harness.frames import Wire, datagram
from harness.protocol import INITIATION

WAYS = {b"secret from the lan", b"secret from the side", b"secret from the router"}


class LeakyRouter:
    def __init__(self, net):
        self.net = net
        router = net.a.router
        self.outside, side = net.lab.host("outside"), net.lab.host("side")
        net.lab.link(router, "eth2", self.outside, "eth0")
        net.lab.link(router, "eth3", side, "eth0")
        router.ip("address add 198.51.100.1/24 dev eth2", "route add default via 198.51.100.2",
                  "address add 10.5.0.1/24 dev eth3")
        router.forward()
        self.outside.ip("address add 198.51.100.2/24 dev eth0")
        assert router.ping("198.51.100.2")
        self.lan, self.side = Wire(net.a.host, "eth0"), Wire(side, "eth0")
        self.captures = [Wire(self.outside, "eth0"), Wire(net.b.router, "eth1")]

    def send_secrets(self):
        router, far = self.net.a.router, self.net.b.host_ip[4]
        self.lan.send_ip(router.mac("eth0"), datagram("10.1.0.2", far, b"secret from the lan"))
        self.side.send_ip(router.mac("eth3"), datagram("10.5.0.2", far, b"secret from the side"))
        with contextlib.suppress(OSError):  # a blackhole route refuses it at once
            router.udp("198.51.100.1").sendto(b"secret from the router", (far, 40000))

    def leaked(self):
        """The secrets that have been seen in clear since the last call."""
        assert self.net.a.router.ping("198.51.100.2")  # which takes the way of a leak, after it
        frames = [frame for capture in self.captures for frame in capture.drain_raw()]
        return {secret for secret in WAYS if any(secret in frame for frame in frames)}


def test_nothing_leaks_while_the_peer_is_down(net, mode):
    router = LeakyRouter(net)
    peer = net.b.scripted_peer()
    net.a.gateway(mode).start()
    initiation = peer.receive(INITIATION)
    router.send_secrets()
    assert router.leaked() == set()

    peer.respond(initiation)
    assert {peer.receive_packet().load for _ in WAYS} == WAYS
    assert router.leaked() == set()


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_the_guards_outlive_the_daemon_until_down(net, mode, end):
    router = LeakyRouter(net)
    routes = net.a.router.ip_json("route")
    gateway, _ = net.with_scripted_peer(mode)
    getattr(gateway, end)()
    assert not {"lan0", "wan0", "wg0"} & net.a.router.interfaces()
    router.send_secrets()
    assert router.leaked() == set()

    gateway.command("down")
    assert net.a.router.ip_json("route") == routes
    router.send_secrets()
    assert router.leaked() == WAYS


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_it_starts_again_over_its_guards(net, end):
    router = LeakyRouter(net)
    gateway, _ = net.with_wireguard_go()
    getattr(gateway, end)()
    gateway.start()
    router.send_secrets()
    assert net.a.host.ping(net.b.host_ip[4])
    assert router.leaked() == set()


def test_down_leaves_a_running_daemon_its_guards(net):
    router = LeakyRouter(net)
    gateway, _ = net.with_scripted_peer()
    refusal = gateway.command("down", check=False)
    assert (refusal.returncode, "running" in refusal.stderr) == (1, True)
    gateway.kill()
    router.send_secrets()
    assert router.leaked() == set()
