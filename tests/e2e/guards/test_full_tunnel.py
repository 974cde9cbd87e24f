# SPDX-License-Identifier: BSD-3-Clause
"""A tunnel for everything takes the host's own traffic too. Its exceptions are no way out."""

import itertools
import os
import select
import socket

import pytest
from scapy.layers.dns import DNS, DNSRR
from scapy.layers.inet import ICMP, TCP
from scapy.layers.inet6 import ICMPv6EchoRequest

from harness.edge import AFAR, EVERYTHING, HALVES, MANAGEMENT, OUTSIDE, Edge
from harness.frames import datagram, ip
from harness.host import family_of
from harness.protocol import INITIATION
from harness.stock import wg_quick_up
from harness.wait import wait_for

ADMIN = {4: "203.0.113.77", 6: "2001:db8:ffff::77"}
NAME_SERVER = "203.0.113.53"
TABLE = 51820

wide = pytest.mark.parametrize("allowed", [EVERYTHING, HALVES], ids=["whole", "halves"])


def strict_reverse_path(edge):
    edge.router.sysctl({"net.ipv4.conf.all.rp_filter": 1, "net.ipv4.conf.default.rp_filter": 1})


def wg_quick(edge):
    """The same file on the same host, under wg-quick."""
    edge.net.a.plain_router()
    edge.router.ip(*(f"route add default via {address}" for address in edge.net.b.wan_ip.values()))
    edge.tunnel.peers[0]["PersistentKeepalive"] = 25
    wg_quick_up(edge.router, edge.tunnel)
    edge.accept()


def provoke_answers(edge, addresses):
    """Has the peer send pings, and datagrams to a closed port. The answers quote the marks."""
    marks = set()
    for version, address in addresses:
        ping, closed = edge.mark(), edge.mark()
        echo = ICMP() / ping if version == 4 else ICMPv6EchoRequest(data=ping)
        edge.peer.send_packet(ip(AFAR[version], address) / echo)
        edge.peer.send_packet(datagram(AFAR[version], address, closed, dport=9))
        marks |= {ping, closed}
    return marks


@wide
@pytest.mark.parametrize("system", ["moonlane", "wg-quick"])
def test_it_takes_what_it_takes_under_wg_quick(net, allowed, system):
    edge = Edge(net, allowed)
    strict_reverse_path(edge)
    if system == "moonlane":
        edge.start()
    else:
        wg_quick(edge)
    edge.expect_sealed(AFAR)
    edge.expect_clear(OUTSIDE)
    edge.expect_clear(net.b.wan_ip)
    own = [net.a.tunnel_ip, net.a.lan_ip, net.a.wan_ip, MANAGEMENT]
    edge.assert_sealed(provoke_answers(edge, [pair for each in own for pair in each.items()]))

    mark = edge.router.run("wg show wg0 fwmark").stdout.strip()
    assert mark == (hex(TABLE) if allowed == EVERYTHING else "off")
    for address in AFAR.values() if allowed == EVERYTHING else ():
        assert edge.device_for(f"{address} mark {mark}") in ("wan0", "eth1")


@wide
@pytest.mark.parametrize("end", ["stop", "kill"])
def test_its_guard_outlives_the_daemon_until_down(net, allowed, end):
    edge = Edge(net, allowed)
    edge.ignore_dead_routes()
    edge.management_default()
    before = edge.snapshot()
    getattr(edge.start(), end)()
    edge.await_no_carrier()
    edge.expect_dropped(AFAR)
    edge.start()
    edge.expect_sealed(AFAR)
    edge.gateway.stop()
    edge.gateway.command("down")
    assert edge.snapshot() == before
    edge.expect_clear(AFAR)


def test_a_table_that_is_in_use_is_left_alone_and_earlier_rules_come_later(net):
    edge = Edge(net, EVERYTHING)
    edge.router.ip(f"route add default via {OUTSIDE[4]} table {TABLE}",
                   f"rule add priority 100 table {TABLE}")
    edge.start()
    assert edge.router.run("wg show wg0 fwmark").stdout.strip() == hex(TABLE + 1)
    edge.expect_sealed(AFAR)
    edge.gateway.kill()
    edge.start()
    assert edge.router.run("wg show wg0 fwmark").stdout.strip() == hex(TABLE + 1)
    assert edge.router.run("ip rule").stdout.count("suppress_prefixlength") == 1


def with_rules(net, *rules):
    """The halves, on a host whose table 9 leads outside."""
    edge = Edge(net, HALVES)
    edge.router.ip(*(f"route add default via {address} table 9" for address in OUTSIDE.values()))
    for version, rule in itertools.product((4, 6), rules):
        edge.router.run(f"ip -{version} rule add {rule}")
    return edge


@pytest.mark.parametrize("system", ["moonlane", "wg-quick"])
@pytest.mark.parametrize("to_main", ["iif eth2 lookup 8", "lookup main", "goto 32766"])
def test_the_halves_come_after_rules_for_other_tables_and_before_main(net, system, to_main):
    edge = with_rules(net, "priority 100 iif eth3 lookup 9", f"priority 200 {to_main}")
    edge.start() if system == "moonlane" else wg_quick(edge)
    edge.expect_clear(AFAR, ["side"])
    edge.expect_sealed(AFAR, ["lan", "router"])


def test_a_reload_between_the_halves_and_the_whole_moves_the_rules(net):
    edge = with_rules(net, "priority 100 iif eth3 lookup 9")
    edge.start()
    edge.tunnel.peers[0]["AllowedIPs"] = EVERYTHING
    edge.reload()
    edge.expect_sealed(AFAR)
    edge.tunnel.peers[0]["AllowedIPs"] = HALVES
    edge.reload()
    edge.expect_clear(AFAR, ["side"])
    edge.expect_sealed(AFAR, ["lan", "router"])
    assert edge.router.run("ip rule").stdout.count("suppress_prefixlength") == 1


def managed(net, allowed):
    """An administrator afar comes in by the management interface, which has a default route."""
    edge = Edge(net, allowed)
    strict_reverse_path(edge)
    edge.management_default(metric=100)
    edge.outside.ip(*(f"address add {address} dev lo" for address in ADMIN.values()))
    edge.outside.sysctl({"net.ipv4.conf.all.arp_announce": 2})  # as a router in between would
    return edge


def logs_in(edge, server):
    for version in 4, 6:
        client = edge.outside.socket(family_of(ADMIN[version]), socket.SOCK_STREAM)
        client.bind((ADMIN[version], 0))
        client.connect((MANAGEMENT[version], server.getsockname()[1]))
        session, _ = server.accept()
        edge.net.lab.enter_context(session).sendall(b"hello")
        assert client.recv(100) == b"hello"
        if version == 4:
            client.close(), session.close()
    return client, session


@wide
def test_a_management_interface_answers_connections(net, allowed):
    edge = managed(net, allowed)
    ssh = edge.router.listener(22)
    gateway = edge.start()
    logs_in(edge, ssh)
    other = edge.router.listener(2222)
    logs_in(edge, other)
    gateway.stop()
    logs_in(edge, other)

    other.close()
    edge.reboot()
    gateway.config_path.write_text(gateway.config_path.read_text() + "Nonsense\n")
    gateway.command("guard")
    edge.expect_dropped(AFAR, ["side", "router"])
    logs_in(edge, ssh)


def test_so_does_one_with_a_table_of_its_own_and_a_session_outlasts_its_listener(net):
    edge = Edge(net, EVERYTHING)
    edge.outside.ip(*(f"address add {address} dev lo" for address in ADMIN.values()))
    for version in 4, 6:
        edge.router.ip(f"route add default via {OUTSIDE[version]} table 100")
        edge.router.run(f"ip -{version} rule add from {MANAGEMENT[version]} table 100")
    ssh, other = edge.router.listener(22), edge.router.listener(2222)
    edge.start()
    client, session = logs_in(edge, ssh)
    ssh.close(), other.close()
    wait_for(lambda: "sport 2222" not in edge.router.run("ip -6 rule").stdout)
    session.sendall(b"still here")
    assert client.recv(100) == b"still here"

    client.close(), session.close()
    wait_for(lambda: "sport 22" not in edge.router.run("ip -6 rule").stdout)
    caller = edge.router.socket(socket.AF_INET, socket.SOCK_STREAM)
    caller.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    caller.bind((MANAGEMENT[4], 22))
    caller.setblocking(False)
    caller.connect_ex((AFAR[4], 443))
    wait_for(lambda: edge.peer.receive_packet().haslayer(TCP))


@wide
def test_that_is_no_way_out(net, allowed):
    edge = managed(net, allowed)
    edge.router.listener(22), edge.router.listener(2222)
    gateway = edge.start()
    for version, address in MANAGEMENT.items():
        mark = edge.mark()
        edge.router.udp(address, 22).sendto(mark, (AFAR[version], 40000))
        edge.assert_sealed({mark})
        client = edge.router.socket(family_of(address), socket.SOCK_STREAM)
        client.bind((address, 0))
        client.setblocking(False)
        client.connect_ex((AFAR[version], 443))
        syn = wait_for(lambda: (packet := edge.peer.receive_packet()).haslayer(TCP) and packet)
        edge.peer.send_packet(ip(AFAR[version], address) / TCP(
            sport=443, dport=syn.sport, flags="SA", ack=syn.seq + 1))
        assert select.select([], [client], [], 15)[1]
        assert client.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) == 0

    # The sequence number comes back in the answer, as its mark.
    gateway.forget_drops()
    for version in 4, 6:
        for port, flags in (22, "S"), (2222, "S"), (22, "A"):
            edge.peer.send_packet(ip(AFAR[version], MANAGEMENT[version]) / TCP(
                dport=port, flags=flags, seq=0x53454351, ack=0x53454352))
    wait_for(lambda: gateway.new_drops().get("answer_in_clear") == 6)
    edge.assert_secret({b"SECR"})
    for own in net.a.tunnel_ip, net.a.lan_ip, net.a.wan_ip:
        for version, address in own.items():
            mark = os.urandom(4)
            edge.peer.send_packet(ip(AFAR[version], address) / TCP(
                dport=22, seq=(int.from_bytes(mark, "big") - 1) % 2**32))
            edge.assert_sealed({mark})


def named(net, resolver=NAME_SERVER, allowed=EVERYTHING):
    edge = Edge(net, allowed)
    strict_reverse_path(edge)
    edge.tunnel.peers[0]["Endpoint"] = "b.test:51820"
    for name, text in ("nsswitch.conf", "hosts: dns\n"), (
            "resolv.conf", f"nameserver {resolver}\nsearch .\noptions timeout:30\n"):
        (edge.router.directory / name).write_text(text)
        edge.router.run(["mount", "--bind", edge.router.directory / name, f"/etc/{name}"])
    net.b.router.ip(f"address add {NAME_SERVER}/32 dev lo")
    return edge, net.b.router.udp(NAME_SERVER, 53)


def answer_questions(server, address):
    while select.select([server], [], [], 0)[0]:
        data, asker = server.recvfrom(512)
        question = DNS(data)
        reply = DNS(id=question.id, qr=1, ra=1, qd=question.qd)
        if question["DNSQR"].qtype == 1:
            reply.an = DNSRR(rrname=question["DNSQR"].qname, rdata=address)
        server.sendto(bytes(reply), asker)


def query(edge, server):
    mark = edge.mark()
    edge.router.udp("").sendto(mark, (server, 53))
    return {mark}


@pytest.mark.parametrize("allowed, table", [
    (EVERYTHING, "auto"), (HALVES, "auto"), (EVERYTHING, "main"),
], ids=["whole", "halves", "main"])
def test_dns_goes_round_only_while_the_tunnel_needs_a_name(net, allowed, table):
    edge, server = named(net, allowed=allowed)
    edge.tunnel.interface["Table"] = table
    edge.router.ip("rule add priority 100 lookup main suppress_prefixlength 0",
                   "rule add priority 200 fwmark 7 lookup 9")
    edge.gateway.start()
    assert select.select([server], [], [], 15)[0]
    waiting = query(edge, AFAR[4]) | edge.send({4: NAME_SERVER})
    wire, mac, source = edge.wires["side"]
    wire.send_ip(mac, datagram(source[4], NAME_SERVER, mark := edge.mark(), dport=53))
    edge.assert_secret(waiting | {mark})

    initiation = wait_for(lambda: answer_questions(server, net.b.wan_ip[4])
                          or edge.peer.poll(INITIATION))
    edge.peer.respond(initiation)
    edge.assert_sealed(waiting | {mark})
    wait_for(lambda: "dport 53" not in edge.router.run("ip rule").stdout)
    edge.assert_sealed(query(edge, NAME_SERVER))

    # A new name is looked up through the tunnel that works.
    edge.tunnel.peers[0]["Endpoint"] = "renamed.test:51820"
    edge.reload()
    edge.assert_sealed({b"renamed"})


def test_a_peer_draws_no_answer_that_passes_for_a_query(net):
    """The lower half's peer is up, while the upper half's needs a name."""
    edge, _ = named(net, "127.0.0.53")
    lower = {**edge.tunnel.peers[0], "AllowedIPs": "0.0.0.0/1", "Endpoint": "192.0.2.2:51820"}
    edge.tunnel.peers = [lower, {"PublicKey": os.urandom(32), "AllowedIPs": "128.0.0.0/1",
                                 "Endpoint": "c.test:51820"}]
    echo = edge.router.udp("", 7)
    gateway = edge.start()
    wait_for(lambda: "dport 53" in edge.router.run("ip rule").stdout)
    marks = query(edge, AFAR[4])
    wait_for(lambda: edge.in_clear(marks))  # a resolver on the host may ask anyone

    gateway.forget_drops()
    for port in 53, 54:
        edge.peer.send_packet(datagram("100.64.0.1", net.a.wan_ip[4], sport=port, dport=7))
    assert echo.recvfrom(100)[1] == ("100.64.0.1", 54)
    edge.peer.send_packet(ip("100.64.0.1", net.a.wan_ip[4]) / TCP(sport=853, dport=22))
    wait_for(lambda: gateway.new_drops().get("answer_in_clear") == 2)
    gateway.stop()
    assert "dport 53" not in edge.router.run("ip rule").stdout
