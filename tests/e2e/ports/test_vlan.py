# SPDX-License-Identifier: BSD-3-Clause
"""Several ports on one device. The test plays the switch, as a kernel may have no VLANs."""

import select
import struct
import threading

import pytest
from scapy.layers.l2 import ARP, Dot1AD, Dot1Q, Ether

from harness.frames import Wire, datagram
from harness.networks import TOO_BIG, carries, provoke, wire_frames
from harness.topology import on_link
from harness.traffic import transfer
from harness.wait import wait_for

TPID = b"\x81\x00"


class Switch:
    """Joins the trunk to one access port for each VLAN. None stands for untagged."""

    def __init__(self, host, access):
        self.trunk = Wire(host, "trunk")
        self.access = {vlan: Wire(host, name) for vlan, name in access.items()}
        self.stop = threading.Event()
        thread = threading.Thread(target=self.run)
        thread.start()
        host.lab.callback(thread.join)
        host.lab.callback(self.stop.set)

    def run(self):
        sockets = [wire.socket for wire in (self.trunk, *self.access.values())]
        while not self.stop.is_set():
            select.select(sockets, [], [], 0.05)
            for frame in self.trunk.drain_raw():
                if frame[12:14] == TPID:
                    [vlan] = struct.unpack_from("!H", frame, 14)
                    self.access[vlan].send(frame[:12] + frame[16:])
                else:
                    self.access[None].send(frame)
            for vlan, wire in self.access.items():
                tag = TPID + struct.pack("!H", vlan) if vlan else b""
                for frame in wire.drain_raw():
                    self.trunk.send(frame[:12] + tag + frame[12:])


def trunked(net, mode, lan_vlan, wan_vlan, outer=4):
    gateway = net.a.gateway(mode, net.a.tunnel(outer=outer))
    gateway.ports[0].update(Device="eth0", VLAN=lan_vlan)
    gateway.ports[1].update(Device="eth0", VLAN=wan_vlan)
    return gateway


@pytest.mark.parametrize("lan_vlan, wan_vlan, outer", [(10, 4094, 6), (None, 20, 4)])
def test_lan_and_wan_share_a_trunk(net, mode, lan_vlan, wan_vlan, outer):
    a, b, switch = net.a, net.b, net.lab.host("switch")
    switch.sysctl({"net.ipv6.conf.default.disable_ipv6": 1})
    a.router.ip("link delete eth0", "link delete eth1")
    for host, interface, name in (a.router, "eth0", "trunk"), (a.host, "eth0", "lan"), (
            b.router, "eth1", "wan"):
        net.lab.link(host, interface, switch, name)
        wire_frames(host, interface)
    a.router.sysctl({"net.ipv6.conf.eth0.disable_ipv6": 1})
    a.host.ip(*(f"address add {address} dev eth0" for address in on_link(a.host_ip)),
              *(f"route add default via {address}" for address in a.lan_ip.values()))
    Switch(switch, {lan_vlan: "lan", wan_vlan: "wan"})
    b.wireguard_go(b.tunnel(calls=False))
    gateway = trunked(net, mode, lan_vlan, wan_vlan, outer).start()
    for version in 4, 6:
        transfer(a.host, b.host, b.host_ip[version], 50_000)
        for site in a, b:
            carries(site, site.other, version, 1420)
        assert a.host.ping(a.lan_ip[version], "-s 3000")
        assert b.router.ping(a.wan_ip[version])
    carries(a, b, 4, 1500, fragments=True)
    for version in 4, 6:
        assert provoke(a.host, a.host_ip[version], b.host_ip[version], 1500) == (
            TOO_BIG[version], a.lan_ip[version], 1420)
    gateway.expect_drops(too_big=2)


@pytest.mark.quick
def test_a_tag_decides_the_port_and_its_role(net, mode):
    net.a.host.sysctl({"net.ipv6.conf.eth0.disable_ipv6": 1})
    gateway = trunked(net, mode, 10, 20).start()
    trunk = Wire(net.a.host, "eth0")
    ether = Ether(src=trunk.mac, dst=net.a.router.mac("eth0"))
    trunk.send(ether / Dot1Q(vlan=10, prio=5)
               / ARP(hwsrc=trunk.mac, psrc="10.1.0.2", pdst="10.1.0.1"))
    assert trunk.expect(lambda frame: ARP in frame and frame[ARP].op == 2)[Dot1Q].vlan == 10

    gateway.forget_drops()
    packet = datagram(net.a.host_ip[4], net.b.host_ip[4])
    for tags in Dot1Q(vlan=30), Dot1Q(vlan=0), Dot1Q(vlan=20) / Dot1Q(vlan=10), Dot1AD(vlan=10):
        trunk.send(ether / tags / packet)
    trunk.send(ether / packet)
    trunk.send(ether / Dot1Q(vlan=20) / packet)
    wanted = {"unknown_vlan": 5, "wan_clear_text": 1}
    wait_for(lambda: wanted.items() <= gateway.new_drops().items(), "the drops")
