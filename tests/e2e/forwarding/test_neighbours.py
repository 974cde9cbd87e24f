# SPDX-License-Identifier: BSD-3-Clause
"""Neighbours that change, fall silent or never existed."""

import os
import socket
import subprocess
from pathlib import Path

import pytest
from scapy.layers.l2 import ARP

from harness.frames import Wire
from harness.networks import (NO_HOST, carries, eventually_pings, for_seconds, lossless_flow, nft,
                              provoke, slow)
from harness.wait import wait_for


def neighbours(net):
    """The gateway's next hops: where each lives, and its address."""
    return [(net.a.host, "eth0", "lan0", net.a.host_ip[4]),
            (net.a.host, "eth0", "lan0", net.a.host_ip[6]),
            (net.b.router, "eth1", "wan0", net.b.wan_ip[4])]


def start(net, mode):
    """The neighbours get to know the gateway for good, so they never ask and give nothing away."""
    gateway, _ = net.with_wireguard_go(mode)
    assert net.a.host.ping(net.b.host_ip[6])
    pin_gateway(net)
    return gateway


def pin_gateway(net):
    net.a.host.ip(*(f"neighbour replace {address} lladdr {net.a.router.mac('lan0')} dev eth0"
                    for address in net.a.lan_ip.values()))
    net.b.router.ip(f"neighbour replace {net.a.wan_ip[4]} lladdr {net.a.router.mac('wan0')} "
                    "dev eth1")


def change_macs(net):
    net.a.host.ip("link set eth0 address 02:00:00:00:0a:0a")
    net.b.router.ip("link set eth1 address 02:00:00:00:0b:0b")
    pin_gateway(net)


def make_stale(net):
    net.a.router.ip(*(f"neighbour change {address} dev {port} nud stale"
                      for _, _, port, address in neighbours(net)))


def test_an_announced_mac_is_followed(net, mode):
    start(net, mode)
    for host in net.a.host, net.b.router:
        host.sysctl({"net.ipv4.conf.all.arp_notify": 1, "net.ipv6.conf.all.ndisc_notify": 1})
    wan = Wire(net.b.router, "eth1")
    change_macs(net)
    for address in net.b.host_ip.values():
        eventually_pings(net.a.host, address)
    assert not wan.drain(lambda frame: ARP in frame and frame.dst == "ff:ff:ff:ff:ff:ff")


@pytest.mark.parametrize("hurried", [True, pytest.param(False, marks=pytest.mark.long)])
@slow
def test_a_silent_change_of_mac_is_followed(net, mode, hurried):
    """If `hurried`, the test does not wait for the entries to go stale."""
    start(net, mode)
    change_macs(net)
    if hurried:
        make_stale(net)
    assert not net.a.host.ping(net.b.host_ip[4], timeout=0.2)

    def all_followed():
        for version in 4, 6:  # traffic towards each of them
            net.a.host.udp(net.a.host_ip[version]).sendto(b"", (net.b.host_ip[version], 9))
            net.b.host.udp(net.b.host_ip[version]).sendto(b"", (net.a.host_ip[version], 9))
        return all(net.a.host.ping(address, timeout=0.2) for address in net.b.host_ip.values())
    wait_for(all_followed, "the new MACs", 30)


def test_refreshing_a_live_neighbour_loses_nothing(net, mode):
    gateway = start(net, mode)
    make_stale(net)
    for version in 4, 6:
        lossless_flow(net.a, net.b, for_seconds(0), version)

    def all_reachable():
        entries = {entry["dst"]: entry["state"] for entry in net.a.router.ip_json("neighbour")}
        return all(entries[address] == ["REACHABLE"] for *_, address in neighbours(net))
    lossless_flow(net.a, net.b, lambda: not all_reachable(), 6)
    gateway.expect_drops()


@slow
def test_a_silent_neighbour_is_reported_and_found_again(net, mode):
    gateway = start(net, mode)
    silent = "10.1.0.50"
    assert provoke(net.b.host, net.b.host_ip[4], silent)[:2] == (NO_HOST[4], net.a.tunnel_ip[4])
    gateway.expect_drops(no_neighbour=1)
    net.a.host.ip(f"address add {silent}/24 dev eth0")
    assert net.b.host.ping(silent)


@pytest.mark.long
def test_neighbours_that_fall_silent_and_come_back(net, mode):
    start(net, mode)
    for host in net.a.host, net.b.router:
        nft(host, "table arp mute { chain in { type filter hook input priority 0; drop; }; }")

    def both_lost():
        net.a.host.udp(net.a.host_ip[4]).sendto(b"", (net.b.host_ip[4], 9))
        net.b.host.udp(net.b.host_ip[4]).sendto(b"", (net.a.host_ip[4], 9))
        return not any("lladdr" in entry for entry in net.a.router.ip_json("-4 neighbour"))
    wait_for(both_lost, "the entries to fail", 40)
    for host in net.a.host, net.b.router:
        nft(host, "flush ruleset")
    eventually_pings(net.a.host, net.b.host_ip[4])


def scan(host, source, addresses):
    sock = host.udp(source)
    while True:
        for start in range(0, len(addresses), 100):
            for address in addresses[start:start + 100]:
                sock.sendto(b"anyone?", (address, 9))
            yield


@pytest.mark.timeout(200)
@pytest.mark.parametrize("to_the_end", [False, pytest.param(True, marks=pytest.mark.long)])
@slow
def test_traffic_to_nobody_spares_a_healthy_flow(net, mode, to_the_end):
    """Packets wait 90 s for a dead peer, so only the long run sees those buffers come back."""
    far = net.b.tunnel(calls=False)
    far.peers[0]["AllowedIPs"].append("10.50.0.0/16")
    net.b.wireguard_go(far)
    tunnel = net.a.tunnel()
    dead = [f"10.60.{n // 250}.{n % 250 + 1}" for n in range(500)]
    tunnel.peers[:0] = [{"PublicKey": os.urandom(32), "AllowedIPs": [address],
                         "Endpoint": address.replace("10.60.", "198.18.") + ":51820"}
                        for address in dead]
    gateway = net.a.gateway(mode, tunnel)
    gateway.ports[0]["Address"].append("10.50.0.1/16")
    gateway.ports[1]["Address"].append("198.18.255.1/16")
    gateway.start()
    assert net.a.host.ping(net.b.host_ip[4])

    def accounted():
        buffers = gateway.show()["buffers"]
        return buffers["total"] - buffers["free"] == buffers["held"]
    wait_for(accounted, "a quiet start")
    empty = [socket.inet_ntoa(bytes([10, 50, n % 254 + 1, n // 254])) for n in range(65_024)]
    floods = [scan(net.b.host, net.b.host_ip[4], empty), scan(net.a.host, net.a.host_ip[4], dead)]
    for _ in range(150):
        for flood in floods:
            next(flood)
        for site in net.a, net.b:
            carries(site, site.other, 4, 100)
    drops = gateway.new_drops()
    assert set(drops) == {"no_neighbour", "no_session"} and min(drops.values()) > 5000
    wait_for(accounted, "all buffers to be free or held")
    assert gateway.show()["buffers"]["held"] <= 4096 + 2048
    if to_the_end:
        wait_for(lambda: len({gateway.show()["buffers"][key] for key in ("free", "total")}) == 1,
                 "all buffers to come back", 150)


@pytest.mark.long
def test_unpaced_traffic_to_nobody_spares_a_healthy_flow(net):
    """The far end is moonlane too, since wireguard-go would itself drop the healthy packets."""
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("needs a CPU for the gateway, and one for the traffic")
    spray = net.lab.directory / "spray"
    subprocess.run(["cc", "-O2", "-o", spray, Path(__file__).with_name("spray.c")], check=True)
    far, tunnel = net.b.tunnel(calls=False), net.a.tunnel()
    far.peers[0]["AllowedIPs"].append("10.50.0.0/16")
    tunnel.peers[:0] = [{"PublicKey": os.urandom(32), "AllowedIPs": [f"10.60.{n >> 8}.{n & 255}"],
                         "Endpoint": f"{net.b.wan_ip[4]}:{1024 + n}"} for n in range(500)]
    net.b.gateway("single", far, Cores=cpus[0]).start()
    gateway = net.a.gateway("single", tunnel, Cores=cpus[-1])
    gateway.ports[0]["Address"].append("10.50.0.1/16")
    gateway.start()
    eventually_pings(net.a.host, net.b.host_ip[4])

    # The senders take all that the far end leaves of its CPU. Each has its own autogroup.
    meek = ["sh", "-c", 'echo 19 >/proc/self/autogroup; exec "$@"', "sh",
            "nice", "-n", "19", "taskset", "-c", str(cpus[0]), spray]
    net.b.host.start([*meek, "10.50.1.0", "65000"])
    net.a.host.start([*meek, "10.60.0.0", "500"])

    def flooded():
        for site in net.a, net.b:
            carries(site, site.other, 4, 100)
        drops = gateway.show()["drops"]
        return min(drops["no_neighbour"], drops["no_session"]) > 300_000
    wait_for(flooded, "300,000 packets of each flood", 55)
