# SPDX-License-Identifier: BSD-3-Clause
"""Guards outlast a removed peer, a rival route, a failed start and a reboot."""

import shutil

import pytest

from harness.config import Tunnel, encode, section
from harness.edge import AFAR, BRANCH, EVERYTHING, IN_BRANCH, MANAGEMENT, OUTSIDE, Edge
from harness.frames import Wire, datagram
from harness.wait import wait_for

cases = pytest.mark.parametrize("allowed, target", [(list(BRANCH.values()), IN_BRANCH),
                                                    (EVERYTHING, AFAR)], ids=["site", "whole"])


def doctor(edge):
    return edge.gateway.command("doctor", check=False).stdout


def remove_peer(edge):
    edge.router.run(f"wg set wg0 peer {encode(edge.net.b.keys.public)} remove")


def routes_via(addresses, prefixes=BRANCH, options="", verb="add"):
    return [f"route {verb} {prefixes[version]} via {addresses[version]} {options}"
            for version in (4, 6)]


@cases
@pytest.mark.parametrize("how", ["wg", "peer file", "tunnel file", "while stopped"])
def test_a_removed_peer_stays_guarded_until_it_is_released(net, allowed, target, how):
    edge = Edge(net, allowed)
    edge.management_default()
    del edge.tunnel.interface["Address"]
    gateway = edge.start()
    edge.tunnel.peers = []
    if how in ("tunnel file", "while stopped"):
        gateway.tunnels = {}
    if how == "wg":
        remove_peer(edge)
    elif how == "while stopped":
        gateway.stop()
        gateway.start()
    else:
        assert "--release" in edge.reload().stderr
    assert ("wg0" in edge.router.interfaces()) == bool(gateway.tunnels)
    edge.expect_dropped(target)
    edge.reload()
    gateway.kill()
    edge.expect_dropped(target)
    edge.reboot()
    gateway.start()
    edge.expect_dropped(target)

    assert gateway.show()["guards"] == allowed
    assert all(prefix in gateway.describe() and prefix in doctor(edge) for prefix in allowed)
    assert f"release the guard of {allowed[0]}" in edge.reload("--release", "--dry-run").stdout
    edge.expect_dropped(target)
    edge.reload("--release")
    edge.expect_clear(target)
    gateway.stop()
    gateway.start()
    assert gateway.show()["guards"] == []
    edge.expect_clear(target)


@pytest.mark.parametrize("prefixes", [BRANCH, {4: "10.0.0.0/14", 6: "fd00::/12"}], ids=str)
def test_that_guard_makes_way_for_a_lan_and_not_for_a_wan(net, prefixes):
    edge = Edge(net)
    gateway = edge.start()
    remove_peer(edge)
    edge.router.ip(*routes_via(net.b.wan_ip, prefixes, "metric 100"))
    edge.expect_dropped(IN_BRANCH)

    edge.router.ip(*routes_via(net.a.host_ip, prefixes, "metric 50"))
    edge.await_device(IN_BRANCH, "lan0")
    assert gateway.show()["guards"] == []
    lan = Wire(net.a.host, "eth0")
    for mark in edge.send({4: IN_BRANCH[4]}, ["side"]):
        lan.expect(lambda frame: mark in bytes(frame))

    edge.router.ip(*routes_via(net.a.host_ip, prefixes, "metric 50", "delete"))
    edge.await_device(IN_BRANCH, None)
    edge.expect_dropped(IN_BRANCH)
    edge.router.ip(f"route add {BRANCH[4]} via {net.b.wan_ip[4]}")
    edge.await_device(IN_BRANCH, None)
    edge.expect_dropped(IN_BRANCH)


@pytest.mark.parametrize("live", [False, True], ids=["restart", "reload"])
@pytest.mark.parametrize("wider", [
    list(BRANCH.values()), EVERYTHING,
    ["10.2.0.0/25", "10.2.0.128/25", "fd02::/65", "fd02::8000:0:0:0/65"],
], ids=["site", "whole", "halves"])
def test_no_guard_blocks_what_a_tunnel_covers(net, wider, live):
    edge = Edge(net, net.b.lan_prefix.values())
    gateway = edge.start()
    edge.tunnel.peers[0]["AllowedIPs"] = wider
    if live:
        edge.reload()
    else:
        gateway.stop()
        edge.start()
    edge.expect_sealed(net.b.host_ip)
    assert gateway.show()["guards"] == []


@pytest.mark.parametrize("metric", [0, 100])
@pytest.mark.parametrize("when", ["before", "running", "dead", "at boot"])
@pytest.mark.quick
def test_a_rival_route_loses(net, when, metric):
    edge = Edge(net)
    edge.ignore_dead_routes()
    rivals = [f"route append {BRANCH[4]} via {OUTSIDE[4]} metric {metric}",
              f"route append {BRANCH[6]} via {OUTSIDE[6]} metric {metric + 3} pref high"]
    if when == "before":
        edge.router.ip(*rivals)
    if when == "at boot":
        edge.gateway.write()
        edge.gateway.command("guard")
    else:
        edge.start()
    if when == "dead":
        edge.kill()
    if when != "before":
        edge.router.ip(*rivals)
    if when in ("dead", "at boot"):
        edge.expect_dropped(IN_BRANCH)
        edge.start()
    edge.expect_sealed(IN_BRANCH)
    edge.kill()
    edge.expect_dropped(IN_BRANCH)


def test_one_that_takes_our_place_is_put_behind(net):
    edge = Edge(net)
    edge.start()
    for verb, address in ("prepend", net.b.wan_ip[4]), ("replace", OUTSIDE[4]):
        edge.router.ip(f"route {verb} {BRANCH[4]} via {address}")
        edge.expect_sealed(IN_BRANCH, ["lan"])
        edge.await_device(IN_BRANCH, "wg0")
        edge.expect_sealed(IN_BRANCH)


def test_a_connected_network_wins_and_doctor_names_a_longer_prefix(net):
    edge = Edge(net)
    gateway = edge.start()
    addresses = ["10.2.0.9/16 dev eth3", "fd02::9/32 dev eth3"]
    edge.router.ip(*(f"address add {address}" for address in addresses))
    edge.await_device(IN_BRANCH, "eth3")
    gateway.process.wait_for_log(f"{BRANCH[4]} does not enter this tunnel")
    edge.router.ip(*(f"address delete {address}" for address in addresses))
    edge.await_device(IN_BRANCH, "wg0")
    edge.expect_sealed(IN_BRANCH)
    assert "in clear" not in doctor(edge)

    longer = {4: "10.2.7.0/24", 6: "fd02:0:7::/48"}
    edge.router.ip(*routes_via(net.b.wan_ip, longer))
    for version, prefix in longer.items():
        wait_for(lambda: f"{prefix} leaves by wan0 in clear, although it lies in "
                         f"{BRANCH[version]} of wg0" in doctor(edge))
    edge.expect_clear(IN_BRANCH)


def test_a_connected_network_shelters_no_rival(net):
    edge = Edge(net)
    edge.start()
    addresses = ["10.2.0.9/16 dev eth3 metric 200", "fd02::9/32 dev eth3 metric 200"]
    edge.router.ip(*(f"address add {address}" for address in addresses))
    edge.await_device(IN_BRANCH, "eth3")
    edge.router.ip(*routes_via(net.b.wan_ip, options="metric 100"))
    edge.await_device(IN_BRANCH, "wg0")
    edge.expect_sealed(IN_BRANCH)

    edge.router.ip(*routes_via(OUTSIDE, options="metric 1024"),
                   *routes_via(net.b.wan_ip, options="metric 100", verb="delete"))
    edge.await_device(IN_BRANCH, "eth3")
    edge.gateway.kill()
    edge.router.ip(*(f"address delete {address}" for address in addresses))
    edge.expect_dropped(IN_BRANCH)


def test_a_lifted_guard_returns_when_its_lan_goes_with_the_daemon(net):
    edge = Edge(net)
    edge.management_default()
    gateway = edge.start()
    edge.router.ip(*routes_via(net.a.host_ip, {4: "10.0.0.0/14", 6: "fd00::/12"}))
    edge.tunnel.peers = []
    edge.reload()
    edge.await_device(IN_BRANCH, "lan0")
    gateway.stop()
    edge.await_device(net.a.host_ip, "eth2")
    edge.expect_dropped(IN_BRANCH)
    edge.reboot()
    gateway.command("guard")
    edge.expect_dropped(IN_BRANCH)


@pytest.mark.parametrize("way", ["both", "management"])
def test_no_route_from_dhcp_lifts_it(net, way):
    edge = Edge(net)
    edge.gateway.ports[1]["Role"] = "both"
    gateway = edge.start()
    edge.router.ip(*routes_via(net.b.wan_ip if way == "both" else OUTSIDE,
                               options="metric 1024 proto dhcp"))
    remove_peer(edge)
    edge.expect_dropped(IN_BRANCH)
    assert gateway.show()["guards"] == list(BRANCH.values())


def test_a_network_passes_from_an_address_to_a_peer(net):
    edge = Edge(net, [])
    edge.gateway.tunnels["wg1"] = other = Tunnel({"PrivateKey": net.b.keys.private,
                                                  "Address": ["10.2.0.9/16", "fd02::9/32"]})
    edge.start()
    other.interface["Address"] = ["10.7.0.9/16", "fd07::9/32"]
    edge.tunnel.peers[0]["AllowedIPs"] = list(BRANCH.values())
    assert edge.reload().stderr == ""
    edge.expect_sealed(IN_BRANCH)


def test_an_interface_that_is_no_device_any_more_is_given_back(net):
    edge = Edge(net)
    edge.gateway.ports[0]["Device"], edge.gateway.ports[1]["Device"] = "eth2", "eth9"
    edge.gateway.start_fails()
    edge.gateway.ports = net.a.ports()
    edge.start()
    assert edge.outside.ping(MANAGEMENT[4])


@cases
@pytest.mark.parametrize("fault", ["Device", "PCI", "Cores", "RuntimeDir"])
def test_a_failed_start_is_guarded(net, allowed, target, fault):
    edge = Edge(net, allowed)
    edge.management_default()
    gateway = edge.gateway
    gateway.ports.reverse()
    if fault in ("Device", "PCI"):
        gateway.ports[0]["Device"] = "eth9" if fault == "Device" else "0000:fe:1f.7"
    else:
        gateway.settings[fault] = 1000 if fault == "Cores" else "/proc/nowhere"
    gateway.start_fails()
    edge.expect_dropped(target)


@cases
@pytest.mark.parametrize("command", ["guard", "run"])
@pytest.mark.parametrize("broken", ["moonlane.conf", "tunnels/wg0.conf"])
def test_with_a_broken_file_the_last_good_guards_are_set(net, allowed, target, command, broken):
    edge = Edge(net, [])
    edge.management_default()
    gateway = edge.start()
    edge.tunnel.peers[0].update(AllowedIPs=allowed, PresharedKey=(secret := b"s" * 32))
    edge.reload()
    gateway.kill()
    stored = (gateway.state_dir / "guards").read_text()
    assert all(encode(key) not in stored
               for key in (secret, net.a.keys.private, net.b.keys.public))
    edge.reboot()
    edge.expect_clear(target)

    with open(gateway.directory / broken, "a") as file:
        file.write("Nonsense = 1\n")
    assert gateway.command(command, check=False).returncode == (command == "run")
    edge.expect_dropped(target)
    assert "bpf" in edge.router.run("tc filter show dev eth0 ingress").stdout

    gateway.write()
    gateway.command("down")
    (gateway.directory / broken).write_text(gateway.config_path.read_text() + "Nonsense = 1\n")
    assert "nothing is guarded" in gateway.command("guard", check=False).stderr
    edge.expect_clear(target)


def test_a_missing_directory_is_refused(net):
    edge = Edge(net)
    gateway = edge.start()
    tunnels = gateway.directory / "tunnels"
    tunnels.rename(tunnels.with_name("elsewhere"))
    refusal = gateway.command("reload", check=False)
    assert refusal.returncode == 1 and "does not exist" in refusal.stderr
    edge.expect_sealed(IN_BRANCH)
    tunnels.mkdir()
    gateway.command("reload")
    edge.expect_dropped(IN_BRANCH)


def test_a_daemon_is_found_without_its_runtime_dir(net):
    edge = Edge(net)
    gateway = edge.start()
    before = edge.snapshot()
    shutil.rmtree(gateway.runtime_dir)
    for command in "down", "run":
        refusal = gateway.command(command, check=False)
        assert refusal.returncode == 1 and "running" in refusal.stderr
    gateway.command("guard")
    assert edge.snapshot() == before
    assert "restored" not in gateway.log()


def test_two_instances_leave_each_other_alone(net):
    edge = Edge(net)
    first = edge.start()
    edge.router.ip("link add eth4 up type veth peer name eth5")
    other = Tunnel({"PrivateKey": net.b.keys.private},
                   [{"PublicKey": net.a.keys.public, "AllowedIPs": "10.7.0.0/16"}])
    second = net.a.gateway()
    second.ports = [{"Name": "p0", "Role": "both", "Device": "eth4"}]
    second.tunnels = {"wg7": other}
    second.start()
    second.command("reload", "--release")
    second.stop()
    assert second.command("down", check=False).returncode == 1
    first.stop()
    edge.start()
    edge.reload("--release")
    assert "10.7.0.0/16" in edge.router.run("ip route show type blackhole").stdout
    assert "wg7" in edge.router.interfaces() and "restored" not in first.log()


def test_a_peer_that_wg_adds_again_has_its_files_rules(net):
    edge = Edge(net)
    entry = edge.tunnel.peers[0]
    plain = section("Peer", edge.tunnel.stripped().peers[0])
    entry.update(Filter="deny in udp to 10.1.0.0/24 port 7", MTU=1300)
    gateway = edge.start()
    remove_peer(edge)
    edge.router.run("wg set wg0 listen-port 51820")
    edge.router.run("wg addconf wg0 /dev/stdin", input=plain)
    edge.accept()
    assert (gateway.peer()["name"], gateway.peer()["mtu"]) == ("b", 1300)
    allowed = net.a.host.udp(net.a.host_ip[4], 8)
    gateway.forget_drops()
    for port in 7, 8:
        edge.peer.send_packet(datagram(IN_BRANCH[4], net.a.host_ip[4], b"in", dport=port))
    assert allowed.recv(100) == b"in"
    gateway.expect_drops(filtered=1)
