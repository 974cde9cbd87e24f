# SPDX-License-Identifier: BSD-3-Clause
"""A start that fails says why, and neither it nor `moonlane down` leaves anything behind."""

import contextlib
from pathlib import Path

import pytest

from harness.topology import LISTEN_PORT

NAMED = {"eth0", "eth1", "lan0", "wan0", "wg0"}


def traces(gateway):
    """The interfaces and sockets on the gateway's host."""
    places = gateway.directory, gateway.host.path("/run")
    sockets = {path for place in places for path in place.rglob("*") if path.is_socket()}
    return gateway.host.interfaces(), sockets


def refusal(gateway):
    before = traces(gateway)
    said = gateway.start_fails()
    assert traces(gateway) == before
    return said


def test_a_clean_exit_leaves_its_interfaces_until_down(net, mode):
    gateway = net.a.gateway(mode)
    before = traces(gateway)
    gateway.start()
    interfaces, sockets = traces(gateway)
    assert interfaces == before[0] | {"lan0", "wan0", "wg0"} and sockets
    gateway.stop()
    assert traces(gateway) == (interfaces, set())
    gateway.command("down")
    assert traces(gateway) == before
    assert gateway.command("show", check=False).returncode == 1


def settings_of_others(host):
    """The host's network settings, and all about eth2, without those of the NAMED interfaces."""
    found = {command: host.run(command).stdout for command in [
        "ip -details address show eth2", "ip route show table all dev eth2", "ip rule",
        "ip -6 rule", "tc qdisc show dev eth2", "ethtool -k eth2", "nft list ruleset"]}
    with host.entered():
        for path in Path("/proc/sys/net").rglob("*"):
            if path.stat().st_mode & 0o200 and path.parent.name not in NAMED:
                with contextlib.suppress(OSError):  # some cannot be read
                    found[str(path)] = path.read_bytes()
    return found


def test_it_changes_no_setting_of_the_host_and_no_other_interface(net):
    router = net.a.router
    router.ip("link add eth2 type veth peer name eth3", "link set eth2 up",
              "address add 10.5.0.1/24 dev eth2")
    before = settings_of_others(router)
    assert before["/proc/sys/net/ipv4/ip_forward"] == b"0\n"
    gateway, _ = net.with_scripted_peer()
    gateway.command("reload")
    assert settings_of_others(router) == before
    gateway.stop()
    gateway.command("down")
    assert settings_of_others(router) == before


@pytest.mark.parametrize("device", ["eth9", "0000:fe:1f.7", "net_nonesuch0"])
def test_a_device_that_does_not_exist(net, device):
    gateway = net.a.gateway()
    gateway.ports[1]["Device"] = device
    ours = [line for line in refusal(gateway).splitlines() if "EAL:" not in line]
    assert any(device in line for line in ours)


@pytest.mark.parametrize("name", ["wan0", "wg0"])
def test_an_interface_name_that_is_taken(net, name):
    net.a.router.ip(f"link add {name} type bridge")
    assert name in refusal(net.a.gateway())


def test_a_listen_port_that_is_taken(net):
    net.a.router.udp("0.0.0.0", LISTEN_PORT)
    assert str(LISTEN_PORT) in refusal(net.a.gateway())


def test_a_bad_file(net):
    gateway = net.a.gateway(Wrokers=2)
    said = refusal(gateway)
    line = gateway.config_path.read_text().splitlines().index("Wrokers = 2") + 1
    assert f"moonlane.conf:{line}:" in said and "Workers" in said


def test_a_second_instance_leaves_the_first_alone(net):
    gateway, _ = net.with_wireguard_go()
    assert "running" in refusal(gateway)
    assert net.a.host.ping(net.b.host_ip[4])
    assert gateway.peer()["handshakes"] == 1


def test_so_does_one_with_its_own_directory_on_the_same_ports(net):
    gateway, _ = net.with_wireguard_go()
    assert refusal(net.a.gateway())
    assert net.a.host.ping(net.b.host_ip[4])
    gateway.expect_drops()
