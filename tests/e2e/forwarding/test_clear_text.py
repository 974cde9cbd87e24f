# SPDX-License-Identifier: BSD-3-Clause
"""What clear text may do, by the role of its port and the route to its source."""

import pytest
from scapy.layers.inet import UDP
from scapy.layers.l2 import ARP, Ether

from harness.frames import Wire, datagram
from harness.networks import carries, send_frame
from harness.wait import wait_for

STRANGER = {4: "203.0.113.9", 6: "2001:db8:ffff::9"}


class Watch:
    """What of the frames sent to a port reaches the kernel, and what crosses the tunnel."""

    def __init__(self, net, port):
        self.net = net
        self.wire = Wire(*{"lan0": (net.a.host, "eth0"), "wan0": (net.b.router, "eth1")}[port])
        self.mac = net.a.router.mac(port)
        self.tap, self.far = Wire(net.a.router, port), Wire(net.b.host, "eth0")
        self.own = (net.a.lan_ip if port == "lan0" else net.a.wan_ip)[4]
        self.neighbour = (net.a.host_ip if port == "lan0" else net.b.wan_ip)[4]

    def fate(self, packet, mac=None, **ether):
        self.wire.send(Ether(src=self.wire.mac, dst=mac or self.mac, **ether) / packet / b"watched")
        # These two take the same ways, behind it.
        send_frame(self.wire, self.mac, self.neighbour, self.own, b"last")
        for version in 4, 6:
            carries(self.net.a, self.net.b, version, 100)
        frames = []
        wait_for(lambda: frames.extend(self.tap.drain_raw()) or b"last" in b"".join(frames))
        if any(b"watched" in frame for frame in self.far.drain_raw()):
            return "tunnel"
        return "kernel" if any(b"watched" in frame for frame in frames) else "dropped"


def start(net, mode, lan_role="lan"):
    net.b.wireguard_go(net.b.tunnel(calls=False, AllowedIPs=["0.0.0.0/0", "2000::/3", "fc00::/7"]))
    gateway = net.a.gateway(mode)
    gateway.ports[0]["Role"] = lan_role
    gateway.start()
    net.a.router.udp("::", 40000)
    net.b.host.udp("::", 40000)
    return gateway


def test_from_the_wan(net, mode):
    gateway = start(net, mode)
    net.a.router.forward()
    a, b, wan = net.a, net.b, Watch(net, "wan0")
    gateway.forget_drops()
    for version in 4, 6:
        for source in STRANGER[version], a.host_ip[version]:
            assert wan.fate(datagram(source, b.host_ip[version])) == "dropped"
        for target in a.host_ip, a.lan_ip, a.tunnel_ip, STRANGER:
            assert wan.fate(datagram(b.wan_ip[version], target[version])) == "dropped"
        assert wan.fate(datagram(b.wan_ip[version], a.lan_ip[version]),
                        "ff:ff:ff:ff:ff:ff") == "dropped"
        assert wan.fate(datagram(STRANGER[version], a.wan_ip[version])) == "kernel"
        assert wan.fate(datagram(b.host_ip[version], a.wan_ip[version])) == "dropped"
    assert wan.fate(b"not IP", type=0x88b5) == "dropped"
    assert wan.fate(datagram(b.wan_ip[4], "10.1.0.255"), "ff:ff:ff:ff:ff:ff") == "dropped"
    assert wan.fate(datagram("fe80::2", "fe80::1")) == "dropped"
    assert {reason: count for reason, count in gateway.new_drops().items()
            if reason != "no_peer"} == {"wan_clear_text": 17, "forged_source": 2}

    [link_local] = [address["local"] for address in a.router.ip_json("address show wan0")[0][
        "addr_info"] if address["scope"] == "link"]
    for packet, mac in [(ARP(hwsrc=wan.wire.mac, psrc=b.wan_ip[4], pdst="192.0.2.9"), None),
                        (datagram(b.wan_ip[4], "192.0.2.255"), "ff:ff:ff:ff:ff:ff"),
                        (datagram(b.wan_ip[4], "255.255.255.255"), "ff:ff:ff:ff:ff:ff"),
                        (datagram(b.wan_ip[4], "224.0.0.5"), "01:00:5e:00:00:05"),
                        (datagram("fe80::2", link_local), None),
                        (datagram(b.wan_ip[6], "ff02::5"), "33:33:00:00:00:05")]:
        assert wan.fate(packet, mac) == "kernel"

    # What passes for a DHCP reply reaches the kernel, but not what it is addressed to.
    lan = Wire(a.host, "eth0")
    for target in a.host_ip[4], b.host_ip[4]:
        assert wan.fate(datagram(b.wan_ip[4], target, sport=67, dport=68)) == "kernel"
    assert not lan.drain(lambda frame: UDP in frame and frame[UDP].dport == 68)


def test_from_the_lan(net, mode):
    gateway = start(net, mode)
    a, b, lan = net.a, net.b, Watch(net, "lan0")
    for version in 4, 6:
        for source in a.host_ip, STRANGER:
            assert lan.fate(datagram(source[version], b.host_ip[version])) == "tunnel"
        assert lan.fate(datagram(a.host_ip[version], b.wan_ip[version])) == "kernel"
        for target in b.host_ip, a.lan_ip, STRANGER:
            assert lan.fate(datagram(b.lan_ip[version], target[version])) == "dropped"
        assert lan.fate(datagram(a.lan_ip[version], b.host_ip[version])) == "dropped"
    for source in "127.0.0.1", "224.0.0.1", "0.0.0.0", "fe80::1", "::1":
        assert lan.fate(datagram(source, b.host_ip[6 if ":" in source else 4])) == "dropped"
    assert lan.fate(b"not IP", type=0x88b5) == "kernel"
    gateway.expect_drops(forged_source=8, martian=5)


@pytest.mark.parametrize("role", ["lan", "both"])
def test_a_dhcp_offer_for_the_ports_own_client_enters_no_tunnel(net, mode, role):
    gateway = start(net, mode, role)
    net.b.host.udp(net.b.host_ip[4], 68)
    port = Watch(net, "lan0")
    for client, fate in (port.mac, "kernel"), (port.wire.mac, "tunnel"):
        offer = bytes(28) + bytes.fromhex(client.replace(":", "")) + bytes(10)
        assert port.fate(datagram(net.a.host_ip[4], net.b.host_ip[4], offer, 67, 68)) == fate
    gateway.expect_drops()


def test_from_a_port_with_both_roles(net, mode):
    gateway = start(net, mode, lan_role="both")
    a, b, port = net.a, net.b, Watch(net, "lan0")
    for version in 4, 6:
        packet = datagram(STRANGER[version], b.host_ip[version])
        assert port.fate(datagram(a.host_ip[version], b.host_ip[version])) == "tunnel"
        assert port.fate(packet) == "dropped"
        assert port.fate(datagram(b.wan_ip[version], b.host_ip[version])) == "dropped"
        assert port.fate(datagram(b.host_ip[version], a.lan_ip[version])) == "dropped"
        gateway.expect_drops(forged_source=3)

        a.router.ip(f"route add default via {a.host_ip[version]}",
                    f"route add {STRANGER[version]} via {a.host_ip[version]}")
        wait_for(lambda: port.fate(packet) == "tunnel", "the route to the source")
        a.router.ip(f"route delete {STRANGER[version]}")
        wait_for(lambda: port.fate(packet) == "dropped", "the default route not to do")
        gateway.forget_drops()
