# SPDX-License-Identifier: BSD-3-Clause
"""The inner sources that a peer may not use, even if its AllowedIPs hold every address."""

import pytest

from harness.config import KeyPair, Tunnel
from harness.frames import Wire, datagram
from harness.networks import is_icmp
from harness.peer import ScriptedPeer
from harness.topology import LISTEN_PORT
from harness.wait import wait_for

ON_LOOPBACK = {4: "10.53.0.1", 6: "fd53::1"}
THIRD = {4: "10.3.0.2", 6: "fd03::2"}
NOBODYS = {4: ["127.0.0.1", "224.0.0.9", "255.255.255.255", "10.1.0.255"],
           6: ["::1", "ff02::1", "::ffff:10.1.0.1"]}


class Scene:
    """The peer at b may use any source. A peer of a second tunnel has the addresses THIRD."""

    def __init__(self, net, mode):
        self.net = net
        keys, other_keys = KeyPair(), KeyPair()
        self.peer = net.b.scripted_peer()
        self.other = ScriptedPeer(net.b.router.udp(net.b.wan_ip[4]), other_keys,
                                  (net.a.wan_ip[4], LISTEN_PORT + 1), keys.public)
        self.gateway = net.a.gateway(
            mode, net.a.tunnel(calls=False, AllowedIPs=["0.0.0.0/0", "::/0"]))
        self.gateway.tunnels["wg1"] = Tunnel(
            {"PrivateKey": keys.private, "ListenPort": LISTEN_PORT + 1},
            [{"PublicKey": other_keys.public, "AllowedIPs": list(THIRD.values())}])
        net.a.router.ip(*(f"address add {address} dev lo" for address in ON_LOOPBACK.values()))
        self.gateway.start()
        self.peer.connect()
        self.other.connect()
        self.lan, self.tun = Wire(net.a.host, "eth0"), Wire(net.a.router, "wg0")
        net.a.host.udp("::", 40000)
        net.a.router.udp("::", 40000)

    def arrivals(self, sources, target):
        """The sources whose packet arrives. Each is sent between two that must."""
        usual = self.net.b.host_ip[6 if ":" in target else 4]
        wire = self.lan if target in self.net.a.host_ip.values() else self.tun

        def receive():
            if target in THIRD.values():
                return self.other.receive_packet()
            return wire.expect(lambda frame: b"probe" in bytes(frame) and not is_icmp(frame))

        self.peer.send_packet(datagram(usual, target, b"probe"))
        receive()  # the neighbour is known now, so the fast loop sees the rest
        arrived = []
        for source in sources:
            self.peer.send_packet(datagram(source, target, b"probe in doubt"))
            self.peer.send_packet(datagram(usual, target, b"probe"))
            while b"in doubt" in bytes(receive()):
                arrived.append(source)
        return arrived


@pytest.mark.parametrize("version", [4, 6])
def test_the_hosts_own_addresses_and_nobodys_get_nowhere(net, mode, version):
    scene, a = Scene(net, mode), net.a
    sources = [own[version] for own in (a.lan_ip, a.wan_ip, a.tunnel_ip, ON_LOOPBACK)]
    sources += NOBODYS[version]
    for target in a.host_ip, a.lan_ip, THIRD:
        assert scene.arrivals(sources, target[version]) == []
        assert scene.gateway.new_drops()["martian"] == len(sources)
        scene.gateway.forget_drops()


def test_an_address_is_barred_while_the_host_has_it(net, mode):
    scene = Scene(net, mode)
    for version, source in (4, "10.54.0.1"), (6, "fd54::1"):
        for change, expected in ("add", []), ("delete", [source]):
            net.a.router.ip(f"address {change} {source}/{32 if version == 4 else 128} dev lo")
            wait_for(lambda: scene.arrivals([source], net.a.host_ip[version]) == expected)


def test_link_local_and_unspecified_sources_still_reach_the_host(net, mode):
    scene, a = Scene(net, mode), net.a
    a.router.ip("address add fe80::1/64 dev lan0", "address add fe80::2/64 dev wg0")
    wait_for(lambda: not scene.arrivals(["fe80::2"], a.tunnel_ip[6]), "wg0's own to be barred")
    for sources, target in ((["fe80::1", "fe80::3", "::"], a.tunnel_ip[6]),
                            (["169.254.1.1", "0.0.0.0"], a.tunnel_ip[4]),
                            (["169.254.1.1", "240.0.0.1"], a.host_ip[4])):
        assert scene.arrivals(sources, target) == sources
