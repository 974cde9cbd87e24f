# SPDX-License-Identifier: BSD-3-Clause
"""Ports: one-armed, on DHCP, without a link, and the guard on the interface behind them."""

import pytest
from scapy.layers.l2 import ARP, Ether

from harness.frames import Wire
from harness.networks import bridge, eventually_pings, internet, wire_frames
from harness.topology import on_link
from harness.traffic import transfer
from harness.vitals import frozen
from harness.wait import wait_for

LEASE_SCRIPT = """#!/bin/sh
[ "$1" = bound ] || exit 0
ip address add "$ip/$mask" dev "$interface"
ip route add default via "$router"
"""


def test_one_port_is_a_whole_gateway(net, mode):
    """As in a cloud: the gateway, its hosts and the way out share one network."""
    a, b, lab = net.a, net.b, net.lab
    cloud = lab.host("cloud")
    a.router.ip("link delete eth0", "link delete eth1")
    for host, name in (a.router, "gateway"), (a.host, "host"):
        lab.link(host, "eth0", cloud, name)
    lab.link(b.router, "eth1", cloud, "uplink")
    bridge(cloud, "gateway", "host")
    cloud.ip("address add 10.1.0.254/24 dev br0", "address add 192.0.2.1/24 dev uplink")
    cloud.forward()
    cloud.run("nft -f -", input="table ip nat { chain out { type nat hook postrouting priority 0\n"
                                "oifname uplink masquerade; }; }\n")
    a.host.ip(*(f"address add {address} dev eth0" for address in on_link(a.host_ip)),
              *(f"route add default via {address}" for address in a.lan_ip.values()))
    b.wireguard_go(b.tunnel(calls=False))
    gateway = a.gateway(mode)
    gateway.ports = [{"Name": "port0", "Role": "both", "Device": "eth0",
                      "Address": on_link(a.lan_ip), "Gateway": "10.1.0.254"}]
    gateway.start()
    for version in 4, 6:
        transfer(a.host, b.host, b.host_ip[version], 200_000)
        assert b.host.ping(a.lan_ip[version])
    assert set(gateway.new_drops()) <= {"other_mac"}  # which a switch floods


@pytest.mark.parametrize("role", ["wan", "both", "lan"])
def test_a_port_gets_its_address_by_dhcp(net, mode, role):
    """The offer comes by unicast, for an address that the tunnel's /0 covers."""
    middle = internet(net)
    wire_frames(middle, "to-a")
    settings = middle.directory / "udhcpd.conf"
    settings.write_text("interface to-a\nstart 192.0.2.100\nend 192.0.2.100\n"
                        "lease_file /run/leases\n"
                        f"static_lease {net.a.router.mac('eth1')} 192.0.2.100\n"
                        "option subnet 255.255.255.0\noption router 192.0.2.254\n")
    middle.start(["busybox", "udhcpd", "-f", settings]).wait_for_log("started")
    stock = net.b.wireguard_go(net.b.tunnel(calls=False))
    gateway = net.a.gateway(mode, net.a.tunnel(AllowedIPs=["0.0.0.0/0"]))
    gateway.ports[1] = {"Name": "wan0", "Role": role, "Device": "eth1"}
    gateway.start()

    script = net.a.router.directory / "lease"
    script.write_text(LEASE_SCRIPT)
    script.chmod(0o700)
    net.a.router.run(f"busybox udhcpc -fqn -T 1 -t 10 -i wan0 -s {script}")
    wait_for(lambda: gateway.peer()["handshakes"], "a handshake, with no traffic to ask for one")
    assert net.a.host.ping(net.b.host_ip[4])
    assert stock.show("endpoints") == "192.0.2.100:51820"

    net.a.router.ip("address flush dev wan0", "address add 192.0.2.101/24 dev wan0",
                    "route add default via 192.0.2.254")
    wait_for(lambda: net.a.host.ping(net.b.host_ip[4], timeout=0.3)
             and stock.show("endpoints") == "192.0.2.101:51820", "traffic from the new address")


def await_carrier(net, port, up):
    carrier = net.a.router.path(f"/sys/class/net/{port}/carrier")
    wait_for(lambda: carrier.read_text() == f"{up:d}\n", f"carrier {up:d} on {port}")


def test_link_loss_shows_as_carrier_and_traffic_resumes(net, mode):
    gateway, _ = net.with_wireguard_go(mode)
    net.a.host.sysctl({"net.ipv6.conf.eth0.keep_addr_on_down": 1})
    for up in False, True:
        net.a.host.ip(f"link set eth0 {'up' if up else 'down'}")
        net.b.router.ip(f"link set eth1 {'up' if up else 'down'}")
        for port in "lan0", "wan0":
            await_carrier(net, port, up)
            assert gateway.port(port)["link"] == up
    net.a.host.ip(*(f"route replace default via {address}" for address in net.a.lan_ip.values()))
    for address in net.a.host_ip.values():
        eventually_pings(net.b.host, address)


def kernel_hears(net, interface):
    """Whether the router's own stack takes frames from the interface behind lan0."""
    net.a.router.ip(f"address replace 10.1.0.99/32 dev {interface}")
    net.a.router.sysctl({"net.ipv4.conf.all.arp_ignore": 1})
    lan = Wire(net.a.host, "eth0")
    lan.send(Ether(src=lan.mac, dst="ff:ff:ff:ff:ff:ff")
             / ARP(hwsrc=lan.mac, psrc="10.1.0.98", pdst="10.1.0.99"))
    # A veth delivers, and the kernel answers, before the call that sends returns.
    return bool(lan.drain(lambda frame: ARP in frame and frame[ARP].psrc == "10.1.0.99"))


@pytest.mark.parametrize("driver", ["af_packet", "af_xdp"])
def test_the_interface_of_a_vdev_is_guarded(net, mode, driver):
    wire_frames(net.a.host, "eth0")
    net.b.wireguard_go(net.b.tunnel(calls=False))
    gateway = net.a.gateway(mode)
    gateway.ports[0]["Device"] = f"net_{driver}0,iface=eth0"
    gateway.start()
    transfer(net.a.host, net.b.host, net.b.host_ip[4], 100_000)
    gateway.kill()
    assert not kernel_hears(net, "eth0")
    gateway.command("down")
    wait_for(lambda: kernel_hears(net, "eth0"), "the guard to go")


def test_an_interface_that_is_made_anew_is_guarded_and_used(net, mode):
    a = net.a
    gateway, _ = net.with_wireguard_go(mode)
    a.router.ip("link delete eth0")
    await_carrier(net, "lan0", False)
    net.lab.link(a.host, "eth0", a.router, "eth0")
    a.host.ip(f"address add {a.host_ip[4]}/24 dev eth0", f"route add default via {a.lan_ip[4]}")
    eventually_pings(a.host, net.b.host_ip[4])
    assert not kernel_hears(net, "eth0")

    # One that leaves and returns keeps its index, but not its filters.
    with frozen(gateway, "control"):  # which so never sees it absent
        a.router.ip(f"link set eth0 netns {a.host.pid} name away")
        a.host.ip(f"link set away netns {a.router.pid} name eth0")
    eventually_pings(a.host, net.b.host_ip[4])
    gateway.stop()
    a.router.ip("link set eth0 up")
    assert not kernel_hears(net, "eth0")
    gateway.command("down")
    wait_for(lambda: kernel_hears(net, "eth0"), "the guard to go")


def test_a_tap_keeps_its_devices_mac(net):
    """udev changes the MAC of a new virtual interface, and may come after the gateway."""
    net.with_wireguard_go("single")
    net.a.router.ip("link set lan0 address 02:00:00:00:00:99")
    wait_for(lambda: net.a.router.mac("lan0") == net.a.router.mac("eth0"), "the MAC to return")
    net.a.host.ip("neighbour flush dev eth0")
    eventually_pings(net.a.host, net.b.host_ip[4])
