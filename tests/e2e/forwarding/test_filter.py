# SPDX-License-Identifier: BSD-3-Clause
"""The filter: what passes, what cannot slip past, its counters, and changes to it."""

import socket

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP, IPOption_LSRR, IPOption_NOP
from scapy.layers.inet6 import (ICMPv6PacketTooBig, IPv6, IPv6ExtHdrDestOpt, IPv6ExtHdrFragment,
                                IPv6ExtHdrHopByHop, IPv6ExtHdrRouting)

from harness.config import encode
from harness.frames import Wire, datagram, ip, payload_of
from harness.networks import TOO_BIG, carries, peer_entry, provoke, third_site
from harness.stream import lossless_traffic
from harness.traffic import transfer
from harness.wait import wait_for

SHUT = 22  # a port that rules deny


def filtered(net, mode, shared=(), own=(), **settings):
    """A gateway at a, not yet started, with rules for the tunnel and for the peer b."""
    tunnel = net.a.tunnel(Filter=own)
    tunnel.interface["Filter"] = shared
    return net.a.gateway(mode, tunnel, **settings)


def with_scripted_peer(net, mode, *rules, **settings):
    peer = net.b.scripted_peer()
    gateway = filtered(net, mode, *rules, **settings).start()
    peer.accept()
    return gateway, peer


def counts(gateway, peer=None):
    """The packets of each rule of the tunnel, or of the named peer."""
    owner = gateway.peer(peer) if peer else gateway.show()["tunnels"][0]
    return {rule["rule"]: rule["packets"] for rule in owner["filter"]}


def rules_set(gateway, shared, own):
    gateway.tunnels["wg0"].interface["Filter"] = shared
    gateway.tunnels["wg0"].peers[0]["Filter"] = own
    gateway.write()


def arrives(net, peer, wire, packet):
    """Whether it reaches a's LAN, before a packet that follows it and that the rules allow."""
    version = packet.version
    peer.send_packet(packet)
    peer.send_packet(datagram(net.b.host_ip[version], net.a.host_ip[version], b"marker"))
    source = socket.inet_pton(socket.AF_INET if version == 4 else socket.AF_INET6, packet.src)
    frame = wire.expect(lambda frame: source in frame.original[:38])
    if b"marker" in frame.original:
        return False
    wire.expect(lambda frame: b"marker" in frame.original)
    return True


@pytest.mark.quick
def test_connections_open_one_way_only(net, mode):
    net.b.wireguard_go(net.b.tunnel(calls=False))
    gateway = filtered(net, mode, ("allow in replies", "deny in")).start()
    for version in 4, 6:
        assert net.a.host.ping(net.b.host_ip[version])
        assert net.a.router.ping(net.b.tunnel_ip[version])
        transfer(net.a.host, net.b.host, net.b.host_ip[version], 200_000)
    assert counts(gateway)["deny in"] == 0

    gateway.forget_drops()
    for host, addresses in (net.a.host, net.a.host_ip), (net.a.router, net.a.tunnel_ip):
        for address in addresses.values():
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            listener = host.socket(family, socket.SOCK_STREAM)
            listener.bind((address, 0))
            listener.listen()
            before = counts(gateway)["deny in"]
            with net.b.host.socket(family, socket.SOCK_STREAM) as client:
                client.setblocking(False)
                client.connect_ex(listener.getsockname())
                wait_for(lambda: counts(gateway)["deny in"] > before, "the SYN to be denied")
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                listener.accept()
    assert gateway.new_drops()["filtered"] == counts(gateway)["deny in"]


def test_the_first_match_decides_and_is_counted(net, mode):
    own = ("allow in udp to 10.1.0.2, fd01::2 port 5001", "deny out udp from port 7")
    shared = ("deny in udp to port 5000-5002", "allow in udp", "allow out to 10.2.0.0/24")
    gateway, peer = with_scripted_peer(net, mode, shared, own, Metrics="127.0.0.1:9586")
    wire = Wire(net.a.host, "eth0")
    for version in 4, 6:
        near, far = net.a.host_ip[version], net.b.host_ip[version]
        sockets = [net.a.host.udp(near, port) for port in (7, 4999, 5001, 5003, 40000)]
        assert [arrives(net, peer, wire, datagram(far, near, dport=port))
                for port in range(4999, 5004)] == [True, False, True, False, True]
        for sock in sockets[0], net.a.router.udp(net.a.tunnel_ip[version], 7), sockets[1]:
            sock.sendto(b"from %d" % sock.getsockname()[1], (far, 9))
        assert payload_of(peer.receive_packet()) == b"from 4999"
    gateway.expect_drops(filtered=8)
    assert counts(gateway, "b") == dict(zip(own, [2, 4]))
    assert counts(gateway) == dict(zip(shared, [4, 14, 1]))

    assert f"    filter          4  {own[1]}\n" in gateway.command("show").stdout
    assert "filtered 8, unfilterable 0" in gateway.command("doctor", check=False).stdout
    sock = net.a.router.socket(socket.AF_INET, socket.SOCK_STREAM)
    sock.connect(("127.0.0.1", 9586))
    sock.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
    with sock.makefile() as file:
        metrics = file.read()
    assert f'moonlane_filter_packets_total{{tunnel="wg0",peer="b",rule="{own[0]}"}} 2\n' in metrics
    assert 'moonlane_filter_packets_total{tunnel="wg0",peer="",rule="allow in udp"} 14\n' in metrics


def test_only_authentic_fresh_packets_are_judged(net, mode):
    gateway, peer = with_scripted_peer(net, mode, (f"deny in udp to port {SHUT}", "allow in"))
    near, far = net.a.host_ip[4], net.b.host_ip[4]
    sock = net.a.host.udp(near, 40000)
    for port in 40000, SHUT, 40000, SHUT:
        message = peer.send_packet(datagram(far, near, b"once", dport=port))
        peer.send(message)
        peer.send(message[:-1] + bytes([message[-1] ^ 1]))
        peer.send_packet(datagram("10.77.0.1", near, dport=port))
        if port != SHUT:
            assert sock.recv(100) == b"once"
    gateway.expect_drops(filtered=2, replay=4, bad_tag=4, source_not_allowed=4)
    assert list(counts(gateway).values()) == [2, 2]


def test_fragments_and_extension_headers_do_not_slip_past(net, mode):
    gateway, peer = with_scripted_peer(net, mode, (f"deny in tcp to port {SHUT}",))
    wire = Wire(net.a.host, "eth0")
    syn, ack = bytes(TCP(dport=SHUT, flags="S")) + bytes(4), TCP(dport=80, flags="A") / bytes(4)

    def v4(**fields):
        return IP(src=net.b.host_ip[4], dst=net.a.host_ip[4], proto=6, **fields)

    def v6(**fields):
        return IPv6(src=net.b.host_ip[6], dst=net.a.host_ip[6], **fields)

    chain = IPv6ExtHdrHopByHop() / IPv6ExtHdrRouting() / IPv6ExtHdrDestOpt(nh=6)
    fates = {
        None: [v4(flags="MF") / ack, v4(frag=3) / syn, v6() / chain / ack,
               v6() / IPv6ExtHdrFragment(m=1) / ack,
               v6() / IPv6ExtHdrFragment(nh=6, offset=3) / syn],
        "filtered": [v4(flags="MF") / syn, v4(options=[IPOption_NOP()] * 4) / syn,
                     v6() / chain / syn, v6() / IPv6ExtHdrFragment(nh=6) / syn,
                     v6(nh=51) / (bytes([6, 1]) + bytes(10) + syn)],
        "unfilterable": [
            v4(flags="MF") / bytes(ack)[:8], v4(frag=1) / syn[8:],
            v4(options=[IPOption_LSRR(routers=["10.1.0.9"])]) / ack,
            v6() / IPv6ExtHdrFragment(nh=17, offset=1) / syn[8:],
            v6() / IPv6ExtHdrFragment(m=1) / IPv6ExtHdrDestOpt(nh=6),
            v6() / IPv6ExtHdrRouting(addresses=["fd01::9"]) / ack,
            v6(nh=140) / (bytes([6]) + bytes(7) + syn)],
    }
    for reason, packets in fates.items():
        for packet in packets:
            assert arrives(net, peer, wire, packet) == (reason is None), repr(packet)
        gateway.expect_drops(**{reason: len(packets)} if reason else {})


def test_fragmented_datagrams_and_path_mtu_discovery_work(net, mode):
    shared = ("allow in udp to port 40000", "deny in", "allow out udp to port 1024-65535",
              "deny out")
    gateway, peer = with_scripted_peer(net, mode, shared)
    wire = Wire(net.a.host, "eth0")
    for version in 4, 6:
        near, far = net.a.host_ip[version], net.b.host_ip[version]

        def too_big(source, port):
            error = ICMP(type=3, code=4, nexthopmtu=1480) if version == 4 else \
                ICMPv6PacketTooBig(mtu=1480)
            return ip(far, near) / error / ip(source, far) / UDP(sport=1, dport=port)

        sock = net.a.host.udp(near, 40000)
        whole = bytes(datagram(far, near, bytes(100))[UDP])
        for offset, piece in (8, whole[64:]), (0, whole[:64]):
            peer.send_packet(
                IP(src=far, dst=near, proto=17, frag=offset, flags=int(not offset)) / piece
                if version == 4 else
                ip(far, near) / IPv6ExtHdrFragment(nh=17, offset=offset, m=int(not offset)) / piece)
        assert sock.recv(200) == bytes(100)
        wire.drain_raw()
        assert provoke(net.a.host, near, far, 1500)[::2] == (TOO_BIG[version], 1420)
        wire.drain_raw()
        assert arrives(net, peer, wire, too_big(near, 2000))
        assert not arrives(net, peer, wire, too_big(near, SHUT))
        assert not arrives(net, peer, wire, too_big(net.a.lan_ip[version], 2000))
    gateway.expect_drops(too_big=2, filtered=4)


def test_traffic_between_peers_meets_the_rules_of_both(net, mode):
    b, c = net.b, third_site(net)
    for site, other in (b, c), (c, b):
        tunnel = site.tunnel(calls=False)
        tunnel.peers[0]["AllowedIPs"] += other.lan_prefix.values()
        site.wireguard_go(tunnel)
    tunnel = net.a.tunnel()
    tunnel.peers = [peer_entry(b, Filter="deny in udp to port 1"),
                    peer_entry(c, Filter="deny out udp to port 2")]
    gateway = net.a.gateway(mode, tunnel).start()
    for version in 4, 6:
        carries(b, c, version, 100)
        for source, destination in (b, c), (c, b):
            shut = [destination.host.udp(destination.host_ip[version], port) for port in (1, 2)]
            for sock in shut:
                source.host.udp(source.host_ip[version]).sendto(b"x", sock.getsockname())
            carries(source, destination, version, 100)
            for sock in shut:
                sock.setblocking(False)
                if source is c:
                    assert sock.recv(10) == b"x"
                with pytest.raises(BlockingIOError):
                    sock.recv(10)
    assert [list(counts(gateway, name).values()) for name in "bc"] == [[2], [2]]


def test_rules_survive_wg_and_counts_survive_reloads(net, mode):
    shared, own = ("deny in udp to port 1",), ("deny in udp to port 2", "deny in udp to port 3")
    gateway, peer = with_scripted_peer(net, mode, shared, own)
    wire = Wire(net.a.host, "eth0")

    def open_ports():
        return [port for port in (1, 2, 3, 4) if arrives(
            net, peer, wire, datagram(net.b.host_ip[4], net.a.host_ip[4], dport=port))]

    assert open_ports() == [4]
    net.a.router.run(f"wg set wg0 peer {encode(net.b.keys.public)} persistent-keepalive 90")
    for command in "syncconf", "setconf":
        net.a.router.run(f"wg {command} wg0 /dev/stdin",
                         input=gateway.tunnels["wg0"].stripped().text())
    assert open_ports() == [4]

    rules_set(gateway, ("deny in udp to port 4", "deny in upd"), ())
    refused = gateway.command("reload", check=False)
    assert refused.returncode == 1 and "wg0.conf:6: this Filter has 'upd'" in refused.stderr
    assert open_ports() == [4]

    rules_set(gateway, ("deny in udp to port 4", "DENY in  17 to any port 1"), own[1:])
    assert gateway.command("reload").stdout == "wg0: change Filter\nwg0: change Filter of peer b\n"
    assert open_ports() == [2]
    assert counts(gateway) == {"deny in udp to port 4": 1, shared[0]: 4}
    assert counts(gateway, "b") == {own[1]: 4}

    rules_set(gateway, (), ())
    gateway.command("reload")
    assert open_ports() == [1, 2, 3, 4]


def test_a_packet_meets_all_old_rules_or_all_new_ones(net, mode):
    """The first set's tunnel rules with the second set's peer rules would deny everything."""
    net.b.wireguard_go(net.b.tunnel(calls=False))
    sets = [(("deny in", "deny out"), ("allow in", "allow out")),
            (("allow in", "allow out"), ("deny in gre",))]
    gateway = filtered(net, mode, *sets[0]).start()
    assert net.a.host.ping(net.b.host_ip[4])
    with lossless_traffic(net):
        for turn in range(1, 11):
            rules_set(gateway, *sets[turn % 2])
            gateway.command("reload")
    assert "filtered" not in gateway.new_drops()
