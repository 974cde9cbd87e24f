# SPDX-License-Identifier: BSD-3-Clause
"""Default routes into a tunnel, several tunnels, hubs, and the host's own use of them."""

import pytest

from harness.config import Tunnel
from harness.frames import Wire
from harness.networks import (TOO_BIG, TTL_EXPIRED, carries, eventually_pings, internet,
                              kernel_packets, peer_entry, provoke, third_site)
from harness.traffic import transfer
from harness.wait import wait_for

WHOLE = ["0.0.0.0/0", "::/0"]
HALVES = ["0.0.0.0/1", "128.0.0.0/1", "::/1", "8000::/1"]
AFAR = ["100.64.0.1", "203.0.113.1", "2001:db8:ffff::1", "fdff::1"]  # one in each half


def own(host, addresses):
    host.ip(*(f"address add {address} dev lo" for address in addresses))


@pytest.mark.parametrize("allowed, outer", [(WHOLE, 4), (WHOLE + HALVES, 6)])
def test_a_tunnel_for_everything(net, mode, allowed, outer):
    middle = internet(net)
    own(net.b.router, AFAR)
    net.b.wireguard_go(net.b.tunnel(calls=False))
    net.a.gateway(mode, net.a.tunnel(outer=outer, AllowedIPs=allowed)).start()
    for address in AFAR:
        assert net.a.host.ping(address)
    for version in 4, 6:
        transfer(net.a.host, net.b.host, net.b.host_ip[version], 50_000)

    # Even the endpoint's own address is reached through the tunnel, and nothing loops.
    wan = Wire(middle, "to-a")
    for host in net.a.host, net.a.router:
        assert host.ping(net.b.wan_ip[outer], f"-p {b'hidden'.hex()}")
    assert not wan.drain(lambda frame: b"hidden" in bytes(frame))

    # The networks that the host is on stay out of it.
    net.a.router.sysctl({"net.ipv4.ip_forward": 1})
    middle.ip("route add 10.1.0.0/24 via 192.0.2.1")
    assert net.a.host.ping(net.a.lan_ip[outer])
    net.a.host.udp(net.a.host_ip[4]).sendto(b"stays local", ("192.0.2.254", 40000))
    wan.expect(lambda frame: b"stays local" in bytes(frame))


def test_halves_beat_the_whole_and_longer_prefixes_beat_both(net, mode):
    c = third_site(net)
    for site in net.b, c:
        site.wireguard_go(site.tunnel(calls=False))
    own(net.b.router, AFAR[1::2])
    own(c.router, AFAR[0::2])
    tunnel = net.a.tunnel()
    tunnel.peers = [peer_entry(net.b, AllowedIPs=WHOLE + ["10.2.0.0/24"]),
                    peer_entry(c, AllowedIPs=HALVES[0::2])]
    gateway = net.a.gateway(mode, tunnel).start()
    for address in *AFAR, net.b.host_ip[4], c.host_ip[4]:
        assert net.a.host.ping(address)
    gateway.expect_drops()


def test_tunnels_with_the_same_allowed_ips_and_no_table(net, mode):
    c = third_site(net)
    shared = ["172.16.0.0/12", "fd70::/16"]
    gateway = net.a.gateway(mode)
    for number, site in enumerate((net.b, c)):
        site.wireguard_go(site.tunnel(calls=False))
        own(site.router, ["172.16.0.1", "fd70::1"])
        gateway.tunnels[f"wg{number}"] = Tunnel(
            {"PrivateKey": net.a.keys.private, "ListenPort": 51820 + number, "Table": "off"},
            [peer_entry(site, AllowedIPs=shared)])
    gateway.start()
    assert not net.a.router.ip_json("route show proto 77")

    for name, site in ("wg0", net.b), ("wg1", c), ("wg0", net.b):
        net.a.router.ip(*(f"route replace {prefix} dev {name}" for prefix in shared))
        for address in "172.16.0.1", "fd70::1":
            before = gateway.peer(site.name)["rx_packets"]
            wait_for(lambda: net.a.host.ping(address, timeout=1)
                     and gateway.peer(site.name)["rx_packets"] > before, f"the route to {name}")


def test_a_hub_joins_its_spokes_in_the_fast_path(net, mode):
    b, c = net.b, third_site(net)
    for site in b, c:
        site.wireguard_go(site.tunnel(calls=False, AllowedIPs=["10.0.0.0/8", "fd00::/8"]))
    tunnel = net.a.tunnel()
    tunnel.peers = [peer_entry(b), peer_entry(c, MTU=1300, Endpoint="[2001:db8::3]:51820")]
    gateway = net.a.gateway(mode, tunnel).start()
    for site in b, c:
        assert net.a.host.ping(site.host_ip[4])
    for version in 4, 6:
        transfer(b.host, c.host, c.host_ip[version], 200_000)
        way = b.host, b.host_ip[version], c.host_ip[version]
        assert provoke(*way, ttl=2)[:2] == (TTL_EXPIRED[version], net.a.tunnel_ip[version])
        assert provoke(*way, ttl=3)[:2] == (TTL_EXPIRED[version], c.tunnel_ip[version])
    carries(b, c, 4, 1420, fragments=True)
    for version in 4, 6:
        assert provoke(b.host, b.host_ip[version], c.host_ip[version], 1301) == (
            TOO_BIG[version], net.a.tunnel_ip[version], 1300)
    assert kernel_packets(net.a.router, "wg0") == 0
    gateway.expect_drops(ttl_expired=2, too_big=2)


def test_the_host_uses_the_tunnel_and_is_reached_through_it(net, mode):
    gateway, _ = net.with_wireguard_go(mode)
    for version in 4, 6:
        transfer(net.a.router, net.b.host, net.b.host_ip[version], 100_000)
        for address in net.a.tunnel_ip[version], net.a.lan_ip[version]:
            transfer(net.b.host, net.a.router, address, 100_000)
        assert net.b.router.ping(net.a.lan_ip[version], "-s 5000")
        assert net.b.router.ping(net.a.tunnel_ip[version], "-t 1")
    gateway.expect_drops()

    net.a.router.ip("link set wg0 down", "link set wg0 up")
    for address in net.b.host_ip.values():
        eventually_pings(net.a.host, address)
