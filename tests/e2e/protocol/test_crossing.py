# SPDX-License-Identifier: BSD-3-Clause
"""Both ends start a handshake at once: the tunnel needs no retry, and loses no packet."""

import select

import pytest

from harness.config import encode
from harness.frames import datagram
from harness.protocol import INITIATION, kind_of
from harness.topology import LISTEN_PORT
from harness.wait import PATIENCE

RELAY_PORT = 40001


@pytest.mark.parametrize("order", ["call first", "call confirmed first", "answer first"])
def test_the_answer_to_our_call_counts_and_every_key_in_use_opens(net, order):
    gateway, peer = net.with_scripted_peer()
    sock = net.a.host.udp(net.a.host_ip[4], 40000)

    def arrives(session):
        peer.send(session.seal(datagram(net.b.host_ip[4], net.a.host_ip[4], b"hello")))
        return sock.recv(100) == b"hello"

    old = peer.session
    gateway.command("call")
    initiation = peer.receive(INITIATION)
    if order != "answer first":
        theirs = peer.finish(peer.initiate())
    if order == "call confirmed first":
        assert arrives(theirs)
    ours = peer.respond(initiation)
    assert peer.receive_data().session is ours
    if order == "answer first":
        theirs = peer.finish(peer.initiate())

    for session in old, theirs, ours, old:
        assert arrives(session)
    gateway.expect_drops()


@pytest.mark.parametrize("far_end", ["wireguard-go", "moonlane"])
def test_two_calls_that_cross_bring_the_tunnel_up(net, far_end):
    """Each end calls a socket of the test's, which holds the first call until it has the other."""
    sites = net.a, net.b
    if far_end == "moonlane":
        net.b.gateway(tunnel=net.b.tunnel(calls=False)).start()
    else:
        net.b.wireguard_go(net.b.tunnel(calls=False))
    gateway = net.a.gateway(tunnel=net.a.tunnel(calls=False)).start()
    relays = {site: site.other.router.udp(site.other.wan_ip[4], RELAY_PORT) for site in sites}
    hosts = {site: site.host.udp(site.host_ip[4], 40000) for site in sites}

    def deliver(site, message):
        relays[site].sendto(message, (site.wan_ip[4], LISTEN_PORT))

    for site in sites:
        site.router.run(f"wg set wg0 peer {encode(site.other.keys.public)} "
                        f"endpoint {site.other.wan_ip[4]}:{RELAY_PORT}")
    net.b.host.udp(net.b.host_ip[4]).sendto(b"held", (net.a.host_ip[4], 40000))
    calls = {site: relays[site].recv(2000) for site in sites}
    net.a.host.udp(net.a.host_ip[4]).sendto(b"held", (net.b.host_ip[4], 40000))
    for site in sites:
        assert kind_of(calls[site]) == INITIATION
        deliver(site.other, calls[site])

    while hosts:
        ready, _, _ = select.select([*relays.values(), *hosts.values()], [], [], PATIENCE)
        assert ready
        for site in sites:
            if relays[site] in ready:
                message = relays[site].recv(2000)
                assert kind_of(message) != INITIATION, f"{site.name} had to call again"
                deliver(site.other, message)
            if hosts.get(site) in ready:
                assert hosts.pop(site).recv(100) == b"held"
    gateway.expect_drops()
