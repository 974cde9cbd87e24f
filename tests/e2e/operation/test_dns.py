# SPDX-License-Identifier: BSD-3-Clause
"""Endpoints by name. The router has its own hosts file, and a resolver that the test plays."""

import select

import pytest
from scapy.layers.dns import DNS, DNSRR

from harness.networks import peer_entry, slow, third_site
from harness.wait import wait_for

TYPE_A, NXDOMAIN = 1, 3
RESOLV_CONF = "nameserver 127.0.0.53\nsearch .\noptions timeout:30\n"
NOBODY = "192.0.2.99"


class Resolver:
    """Answers only when told to, so until then it hangs."""

    def __init__(self, host):
        self.hosts = host.directory / "hosts"
        for name, text in (("hosts", ""), ("nsswitch.conf", "hosts: files dns\n"),
                           ("resolv.conf", RESOLV_CONF)):
            (host.directory / name).write_text(text)
            host.run(["mount", "--bind", host.directory / name, f"/etc/{name}"])
        self.socket = host.udp("127.0.0.53", 53)

    def asked(self):
        return bool(select.select([self.socket], [], [], 0)[0])

    def answer(self, address):
        """Gives all waiting questions this IPv4 address. None says that there is no such name."""
        while self.asked():
            data, asker = self.socket.recvfrom(512)
            question = DNS(data)
            reply = DNS(id=question.id, qr=1, ra=1, qd=question.qd,
                        rcode=0 if address else NXDOMAIN)
            if address and question["DNSQR"].qtype == TYPE_A:
                reply.an = DNSRR(rrname=question["DNSQR"].qname, rdata=address)
            self.socket.sendto(bytes(reply), asker)

    def answer_until(self, address, condition, what):
        wait_for(lambda: self.answer(address) or condition(), what, 30)


def named(net, mode):
    return net.a.gateway(mode, net.a.tunnel(Endpoint="b.test:51820"))


@slow
def test_a_name_that_hangs_or_fails_delays_nobody_and_joins_later(net, mode):
    c = third_site(net)
    resolver = Resolver(net.a.router)
    resolver.hosts.write_text(f"{c.wan_ip[6]} c.test\n")
    for site in net.b, c:
        site.wireguard_go(site.tunnel(calls=False))
    gateway = named(net, mode)
    gateway.tunnels["wg0"].peers.append(peer_entry(c, Endpoint="c.test:51820"))
    gateway.start()
    assert net.a.host.ping(c.host_ip[4])
    assert gateway.peer("c")["endpoint"] == f"[{c.wan_ip[6]}]:51820"
    wait_for(resolver.asked, "a question")
    assert gateway.peer("b")["endpoint"] is None

    resolver.answer_until(None, lambda: "does not resolve, b.test" in gateway.log(), "the failure")
    assert net.a.host.ping(c.host_ip[4])
    resolver.answer_until(net.b.wan_ip[4], lambda: gateway.peer("b")["handshakes"], "b to join")
    assert net.a.host.ping(net.b.host_ip[4])


def test_packets_wait_for_the_first_answer(net, mode):
    resolver = Resolver(net.a.router)
    net.b.wireguard_go(net.b.tunnel(calls=False))
    gateway = named(net, mode).start()
    receiver = net.b.host.udp(net.b.host_ip[4])
    net.a.host.udp(net.a.host_ip[4]).sendto(b"early", receiver.getsockname())
    wait_for(lambda: gateway.show()["buffers"]["held"], "the packet to wait")
    resolver.answer_until(net.b.wan_ip[4], lambda: gateway.peer()["handshakes"], "b to join")
    assert receiver.recv(100) == b"early"


def test_it_stops_while_a_lookup_hangs(net):
    resolver = Resolver(net.a.router)
    gateway = named(net, "single").start()
    wait_for(resolver.asked, "a question")
    gateway.stop()


@slow
def test_a_name_is_resolved_again_when_handshakes_fail(net, mode):
    resolver = Resolver(net.a.router)
    resolver.hosts.write_text(f"{NOBODY} b.test\n")
    net.b.wireguard_go(net.b.tunnel(calls=False))
    gateway = named(net, mode).start()
    wait_for(lambda: gateway.peer()["endpoint"] == f"{NOBODY}:51820", "the first answer")
    resolver.hosts.write_text(f"{net.b.wan_ip[4]} b.test\n")
    wait_for(lambda: gateway.peer()["handshakes"], "a handshake at the new address", 30)
    assert net.a.host.ping(net.b.host_ip[4])


def test_a_late_answer_does_not_displace_a_working_endpoint(net, mode):
    resolver = Resolver(net.a.router)
    gateway = named(net, mode).start()
    wait_for(resolver.asked, "a question")
    net.b.wireguard_go()
    assert net.b.host.ping(net.a.host_ip[4])

    def lookups():
        return "127.0.0.53" in net.a.router.run("ss -Hun state established").stdout
    assert lookups()
    resolver.answer_until(NOBODY, lambda: not lookups(), "the lookup to end")
    with pytest.raises(TimeoutError):
        wait_for(lambda: NOBODY in gateway.peer()["endpoint"], timeout=0.3)
    assert net.a.host.ping(net.b.host_ip[4])
