# SPDX-License-Identifier: BSD-3-Clause
"""What is routed into a tunnel leaves encrypted or not at all, whatever becomes of the daemon."""

import pytest

from harness.edge import AFAR, EVERYTHING, Edge
from harness.leaky import WAYS, LeakyRouter
from harness.protocol import INITIATION
from harness.rules import chain
from harness.wait import wait_for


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


def test_the_guards_are_set_before_the_first_port_opens(net):
    router, gateway = LeakyRouter(net), net.a.gateway()
    gateway.ports.reverse()
    gateway.ports[0]["Device"] = "net_memif0,role=server,socket-abstract=no,socket=/run/no/such"
    assert "cannot listen at /run/no/such" in gateway.start_fails()
    router.send_secrets()
    assert router.leaked() == set()


def test_what_a_reload_adds_is_guarded_and_what_it_moves_stays_so(net):
    router = LeakyRouter(net)
    gateway = net.a.gateway(tunnel=net.a.tunnel(AllowedIPs=None)).start()

    def reload(name):
        gateway.tunnels = {name: net.a.tunnel()}
        gateway.reload()

    reload("wg0")
    with router.secrets_flowing():
        for name in "wg1", "wg2", "wg0":
            reload(name)
    assert router.leaked() == set()
    gateway.kill()
    router.send_secrets()
    assert router.leaked() == set()


@pytest.mark.parametrize("allowed", [["203.0.113.0/24", "2001:db8:ffff::/48"], EVERYTHING],
                         ids=["prefix", "everything"])
def test_no_learned_flow_goes_on_in_clear_once_a_reload_has_returned(net, allowed):
    edge = Edge(net)
    chain(edge.router, "forward", "counter")
    gateway = edge.start()
    wait_for(lambda: edge.send(AFAR, ["lan"]) and gateway.show()["flows"]["packets"]["fast"] > 10)
    edge.tunnel.peers[0]["AllowedIPs"] = allowed
    edge.reload()
    edge.expect_sealed(AFAR, ["lan"])
