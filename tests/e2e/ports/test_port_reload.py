# SPDX-License-Identifier: BSD-3-Clause
"""
A reload changes the ports. The oracle is a fresh start with the same files.

For other random changes: SEEDS="7 99" pytest -m long FILE
"""

import contextlib
import copy
import os
import random
import re
from urllib.error import URLError
from urllib.request import urlopen

import pytest
from scapy.layers.l2 import ARP, Dot1Q, Ether

from harness.congestion import repeated
from harness.frames import Wire
from harness.gateway import Gateway
from harness.rules import forward
from harness.stream import lossless_traffic
from harness.vitals import entries, proc, threads
from harness.wait import wait_for

SPARES = "eth2", "eth3"
STEPS = 10
MODES = "single", "pipeline", "wide"
LONG_SEEDS = [int(seed) for seed in os.environ.get("SEEDS", "").split()] or range(3, 24)


def branch(net, interface="eth2"):
    """A third host, at 10.3.0.2 behind a spare interface of router a, and the port for it."""
    host = net.lab.host("branch")
    net.lab.link(host, "eth0", net.a.router, interface)
    host.ip("address add 10.3.0.2/24 dev eth0", "route add default via 10.3.0.1")
    return host, {"Name": "lan1", "Role": "lan", "Device": interface, "Address": ["10.3.0.1/24"]}


def with_routes_back(net, mode="single", **settings):
    """As with_wireguard_go, and site b sends all of 10.3.0.0/16 through the tunnel."""
    tunnel = net.b.tunnel(calls=False)
    tunnel.peers[0]["AllowedIPs"].append("10.3.0.0/16")
    net.b.wireguard_go(tunnel)
    gateway = net.a.gateway(mode, **settings).start()
    assert net.a.host.ping(net.b.host_ip[4])
    return gateway


def picture(gateway):
    """All that the daemon has done to its host, and what it holds."""
    host = gateway.host
    text = host.run(["sh", "-c", "ip -4 route show table all; ip -6 route show table all; ip rule; "
                     "for i in eth0 eth1 eth2 eth3; do echo $i $(tc filter show dev $i ingress); "
                     "done; grep . /proc/sys/net/ipv4/conf/*/rp_filter "
                     "/proc/sys/net/ipv[46]/conf/*/ignore_routes_with_linkdown"]).stdout
    return {
        "kernel": sorted(line for line in text.splitlines() if "fe80" not in line),
        "links": {link["ifname"]: (link["mtu"], sorted(link["flags"]), sorted(
            (each["local"], each["prefixlen"], "secondary" in each)
            for each in link["addr_info"] if each["scope"] == "global"))
            for link in host.ip_json("address")},
        "macs": [host.mac(port["Name"]) == host.mac(port["Device"]) for port in gateway.ports
                 if "," not in port["Device"]],
        "ports": [(port["name"], port["role"], port["device"].split(",")[0], port["link"],
                   port["shaper"] and port["shaper"]["bandwidth_bps"])
                  for port in gateway.show()["ports"]],
        # Those that write a file or look up a name come and go, and have no name of their own.
        "threads": sorted(re.sub(r"\d+", "", name) for name in threads(gateway).values()
                          if name != "moonlane"),
        "taps": list(entries(gateway, "fd", os.readlink).values()).count("/dev/net/tun"),
        "packet sockets": len(proc(gateway, "net/packet").read_text().splitlines()),
        "interfaces to guard at boot": sorted(set(re.findall(
            r"eth\d", (gateway.state_dir / "guards").read_text())))}


def port_draw(dice, port, number):
    """Gives a port other values. lan0 and wan0 keep what the tunnel's traffic needs."""
    roles = {"lan0": ["lan", "both"], "wan0": ["wan", "both"]}.get(port["Name"])
    essential = port["Address"][:2] if roles else []
    port["Role"] = dice.choice(roles or ["lan", "wan", "both"])
    port["Transit"] = dice.choice([None, "yes"]) if port["Role"] == "wan" else None
    port["Bandwidth"] = dice.choice([None, "1G"])
    port["Address"] = essential + dice.sample(
        [f"10.5.{number}.1/24", f"10.5.{number}.7/24", f"10.6.{number}.1/24",
         f"fd05:{number}::1/64"], dice.randint(0, 3))
    routers = {address[:-4] + str(dice.randint(2, 3))
               for address in port["Address"][len(essential):]}
    v4, v6 = ([each for each in sorted(routers) if (":" in each) == wanted] for wanted in (0, 1))
    port["Gateway"] = [dice.choice(each) for each in (v4, v6) if each and dice.random() < 0.5]
    port["Route"] = tuple(f"{network} via {dice.choice(each)}" for network, each in (
        (f"10.7.{number}.0/24", v4), (f"10.8.{number}.0/24", v4), (f"fd07:{number}::/64", v6))
        if each and dice.random() < 0.5)
    if not roles:
        port["MTU"] = dice.choice([1500, 1500, 1500, 1496])


def ports_draw(dice, ports):
    """Adds, removes, moves or changes some."""
    for _ in range(dice.randint(1, 3)):
        number = dice.randint(1, 5)
        name = dice.choice([f"port{number}"] * 3 + ["lan0", "wan0"])
        port = next((each for each in ports if each["Name"] == name), None)
        number = {"lan0": 8, "wan0": 9}.get(name, number)
        if port and number < 8 and dice.random() < 0.4:
            ports.remove(port)
            continue
        if not port:
            port = {"Name": name}
            ports.insert(dice.randint(0, len(ports)), port)
        if number < 8 and ("Device" not in port or dice.random() < 0.3):
            taken = [each.get("Device") for each in ports if not each.get("VLAN")]
            port["Device"] = dice.choice(["eth0", "eth1", *SPARES, *SPARES])
            port["VLAN"] = 10 * number + dice.randint(0, 1) if port["Device"] in taken else None
        port_draw(dice, port, number)
    for port in ports:  # a device cannot grow while it runs
        if [each["Device"] for each in ports].index(port["Device"]) == ports.index(port):
            port.pop("MTU", None)


@pytest.mark.parametrize("seed", [
    *range(3), *(pytest.param(seed, marks=pytest.mark.long) for seed in LONG_SEEDS)])
def test_random_changes_leave_what_a_fresh_start_does(net, seed):
    dice, mode = random.Random(seed), MODES[seed % len(MODES)]
    twin, switch = net.lab.host("twin"), net.lab.host("switch")
    for router, names in (net.a.router, SPARES), (twin, ("eth0", "eth1", *SPARES)):
        for name in names:
            net.lab.link(router, name, switch, f"{router.name}-{name}"[-15:])
    gateway, _ = net.with_wireguard_go(mode)
    fresh = Gateway(twin, [], gateway.tunnels, mode)
    wires = [Wire(net.b.router, "eth1"), *(Wire(switch, f"{net.a.router.name}-{name}"[-15:])
                                           for name in SPARES)]
    hosts = bytes([10, 1, 0, 2, 10, 2, 0, 2]), bytes([10, 2, 0, 2, 10, 1, 0, 2])

    for _ in range(STEPS):
        ports_draw(dice, gateway.ports)
        with lossless_traffic(net):
            print(gateway.reload().stdout)
        assert not any(pair in frame for wire in wires for frame in wire.drain_raw()
                       for pair in hosts), "clear text has left"
        fresh.ports = copy.deepcopy(gateway.ports)
        fresh.start()
        try:
            wait_for(lambda: picture(gateway) == picture(fresh))
        except TimeoutError:
            assert picture(gateway) == picture(fresh)
        fresh.stop()
        fresh.command("down")
    assert "restored" not in gateway.log() and "error" not in gateway.log()


@pytest.mark.quick
def test_a_port_comes_carries_traffic_and_goes(net, mode):
    gateway = with_routes_back(net, mode)
    host, port = branch(net)
    net.a.router.ip("link set eth2 down")
    before = net.a.router.ip_json("link show eth2")
    for _ in range(2):
        gateway.ports.insert(0, port)
        assert gateway.reload("--dry-run").stdout == "lan1: add the port\n"
        assert "lan1" not in net.a.router.interfaces()
        with lossless_traffic(net):
            gateway.reload()
            assert gateway.port("lan1")["tx_packets"] < 20, "it counts from nothing"
            assert host.ping(net.b.host_ip[4]) and host.ping("10.3.0.1")
            host.run(f"ping -c 30 -f {net.b.host_ip[4]}")
            net.b.host.start("ping -i 0.002 -w 5 10.3.0.2")
            gateway.ports.remove(port)
            assert gateway.reload().stdout == "lan1: remove the port\n"
        assert "lan1" not in net.a.router.interfaces()
        assert net.a.router.ip_json("link show eth2") == before
        assert not net.a.router.run("tc filter show dev eth2 ingress").stdout


def test_a_vlan_comes_moves_and_goes(net, mode):
    gateway, _ = net.with_wireguard_go(mode)
    trunk = Wire(net.a.host, "eth0")

    def answers(vlan):
        trunk.drain_raw()
        trunk.send(Ether(src=trunk.mac, dst="ff:ff:ff:ff:ff:ff") / Dot1Q(vlan=vlan)
                   / ARP(hwsrc=trunk.mac, psrc="10.3.0.2", pdst="10.3.0.1"))
        return lambda: any(Ether(frame)[Dot1Q].vlan == vlan for frame in trunk.drain_raw()
                           if frame[12:14] + frame[16:18] == b"\x81\x00\x08\x06")
    gateway.ports.append({"Name": "lan1", "Role": "lan", "Device": "eth0", "VLAN": 30,
                          "Address": "10.3.0.1/24"})
    gateway.reload()
    wait_for(answers(30))
    gateway.ports[2]["VLAN"] = 31
    assert gateway.reload().stdout == "lan1: change VLAN\n"
    wait_for(answers(31))
    gateway.forget_drops()
    answers(30)
    gateway.expect_drops(unknown_vlan=1)
    del gateway.ports[2]
    gateway.reload()
    gateway.forget_drops()
    answers(31)
    gateway.expect_drops(unknown_vlan=1)


def test_a_memif_port_comes_and_goes(net):
    gateway, _ = net.with_wireguard_go()
    device = f"socket={gateway.directory}/memif.sock,socket-abstract=no"
    ends = [{"Name": role, "Role": "lan", "Device": f"net_memif{i},role={role},{device}"}
            for i, role in enumerate(["server", "client"])]
    far = Gateway(net.lab.host("far"), [{**ends[1], "Address": "10.3.0.2/24"}], {}).start()
    for _ in range(2):
        gateway.ports.append({**ends[0], "Address": "10.3.0.1/24"})
        with lossless_traffic(net):
            gateway.reload()
            assert far.host.ping("10.3.0.1")
            del gateway.ports[2]
            gateway.reload()
        wait_for(lambda: not far.port("client")["link"])


def test_role_and_transit_govern_running_flows(net):
    gateway = with_routes_back(net)
    host, port = branch(net)
    forward(gateway)
    gateway.ports.append(port)
    gateway.reload()
    sender, near, far = host.udp("10.3.0.2"), *(
        site.host.udp(site.host_ip[4]) for site in (net.a, net.b))

    def arrives(receiver):
        for _ in range(3):  # the later ones take a learned flow
            sender.sendto(b"x", receiver.getsockname())
            assert receiver.recv(9) == b"x"

    def is_dropped(receiver):
        gateway.forget_drops()
        sender.sendto(b"dropped", receiver.getsockname())
        gateway.expect_drops(wan_clear_text=1)
    arrives(near)
    arrives(far)
    port.update(Role="wan", Transit="yes")
    assert gateway.reload().stdout == "lan1: change Role, Transit\n"
    is_dropped(far)
    arrives(near)
    port["Transit"] = "no"
    gateway.reload()
    is_dropped(near)


def test_the_tunnel_follows_a_new_address_and_gateway(net):
    net.b.wireguard_go(net.b.tunnel(calls=False))
    net.b.router.ip("address add 198.51.100.2/24 dev eth1", "address add 203.0.113.2/32 dev lo")
    gateway = net.a.gateway(tunnel=net.a.tunnel(Endpoint="203.0.113.2:51820"))
    gateway.ports[1]["Gateway"] = net.b.wan_ip[4]
    gateway.start()
    assert net.a.host.ping(net.b.host_ip[4])
    gateway.ports[1].update(Address="198.51.100.1/24", Gateway="198.51.100.2")
    assert gateway.reload().stdout == "wan0: change Address, Gateway\n"
    net.b.router.ip("address delete 192.0.2.2/24 dev eth1")
    assert net.a.host.ping(net.b.host_ip[4])
    assert "198.51.100.1:" in net.b.router.run("wg show wg0 endpoints").stdout


@pytest.mark.quick
def test_a_route_is_followed_restored_and_withdrawn(net):
    gateway = with_routes_back(net)
    net.a.host.ip("address add 10.3.9.1/32 dev lo")
    gateway.ports[0]["Route"] = "10.3.9.0/24 via 10.1.0.2", "fd03:9::/64 via fd01::2"
    gateway.ports[1]["Route"] = "203.0.113.0/24 via 192.0.2.2"
    assert gateway.reload().stdout == "lan0: change Route\nwan0: change Route\n"

    def routes():
        return net.a.router.run(["sh", "-c", "ip route; ip -6 route"]).stdout
    assert net.b.host.ping("10.3.9.1")
    written = routes()
    assert "fd03:9::/64 via fd01::2 dev lan0" in written
    for command in ("route delete 10.3.9.0/24", "route delete fd03:9::/64",
                    "route delete 203.0.113.0/24"):
        net.a.router.ip(command)
        wait_for(lambda: routes() == written, f"a repair after {command}")
    assert net.b.host.ping("10.3.9.1")

    gateway.stop()
    del gateway.ports[0]["Route"]
    gateway.start()
    assert "10.3.9.0" not in routes() and "fd03:9" not in routes()
    assert "203.0.113.0/24 via 192.0.2.2 dev wan0" in routes()


@contextlib.contextmanager
def nothing_leaves(wire, host, *addresses):
    """The host keeps sending to the addresses, and none of that may pass the wire in clear."""
    sockets = {address: host.udp("::" if ":" in address else "0.0.0.0") for address in addresses}

    def send():
        for address, sock in sockets.items():
            with contextlib.suppress(OSError):
                sock.sendto(b"SECRET", (address, 9))
    with repeated(send, 0.0002):
        yield
    assert not any(b"SECRET" in frame for frame in wire.drain_raw())


def with_uplink(net):
    """Site b's router is the default one, and the peer has 10.3.0.0/24 and fd03::/64 as well."""
    gateway, _ = net.with_wireguard_go()
    net.a.router.forward()
    gateway.ports[1]["Gateway"] = list(net.b.wan_ip.values())
    gateway.tunnels["wg0"].peers[0]["AllowedIPs"] += ["10.3.0.0/24", "fd03::/64"]
    gateway.reload()
    assert all(net.a.router.ping(address) for address in net.b.wan_ip.values())
    return gateway


def test_a_removed_prefix_stays_guarded_while_its_route_moves(net):
    gateway = with_uplink(net)
    del gateway.tunnels["wg0"].peers[0]["AllowedIPs"][-2:]
    lan = "10.3.0.0/24 via 10.1.0.2", "fd03::/64 via fd01::2"
    wan = "10.3.0.0/24 via 192.0.2.2", "fd03::/64 via 2001:db8::2"
    with nothing_leaves(Wire(net.b.router, "eth1"), net.a.router, "10.3.0.2", "fd03::2"):
        for routes in [(lan, None), (None, None), (None, wan), (lan, None), (None, wan)] * 2:
            gateway.ports[0]["Route"], gateway.ports[1]["Route"] = routes
            gateway.reload()


@pytest.mark.parametrize("by", ["reload", "append", "prepend"])
def test_a_guard_is_made_anew_only_if_a_route_has_got_ahead_of_it(net, by):
    """It is missing meanwhile, for long enough to let a packet through."""
    gateway, router = with_uplink(net), net.a.router
    del gateway.tunnels["wg0"].peers[0]["AllowedIPs"][-2:]
    gateway.ports[1]["Route"] = ["10.3.0.0/24 via 192.0.2.2"] if by != "reload" else None
    gateway.reload()
    monitor = router.start("ip monitor route")

    def catch_up(table):
        wait_for(lambda: router.ip(f"route add 192.0.2.99 dev wan0 table {table}",
                                   f"route del 192.0.2.99 table {table}")
                 or f"table {table}" in monitor.log())

    catch_up(8)
    if by == "reload":
        gateway.ports[1]["Route"] = "10.3.0.0/24 via 192.0.2.2"
    else:
        router.ip(f"route {by} 10.3.0.0/24 via 192.0.2.3")
        gateway.tunnels["wg0"].interface["MTU"] = 1300  # which has all guards written
    gateway.reload()
    catch_up(9)
    deleted = re.search(r"Deleted blackhole 10\.3\.0\.0/24 proto 77 *$", monitor.log(), re.M)
    assert bool(deleted) == (by == "prepend")
    assert router.run("ip route get 10.3.0.2", check=False).returncode


def test_a_network_passes_between_a_peer_and_a_port(net):
    gateway = with_uplink(net)
    host, port = branch(net)
    port["Address"].append("fd03::1/64")
    allowed = gateway.tunnels["wg0"].peers[0]["AllowedIPs"]
    with nothing_leaves(Wire(net.b.router, "eth1"), net.a.router, "10.3.0.2", "fd03::2"):
        for options in ["--release"], []:
            del allowed[-2:]
            gateway.ports.append(port)
            gateway.reload(*options)
            assert host.ping("10.3.0.1")
            del gateway.ports[2]
            allowed += ["10.3.0.0/24", "fd03::/64"]
            gateway.reload()
    assert not re.search("does not enter|in no tunnel", gateway.log())


def test_a_port_above_two_uplinks_does_not_swap_them(net):
    gateway = with_uplink(net)
    host, port = branch(net)
    host.ip("address add 198.51.100.2/24 dev eth0")
    gateway.ports.append(
        {**port, "Role": "wan", "Address": "198.51.100.1/24", "Gateway": "198.51.100.2"})
    gateway.reload()
    assert net.a.router.ping("198.51.100.2")
    with nothing_leaves(Wire(host, "eth0"), net.a.router, "203.0.113.2"):
        for _ in range(3):
            gateway.ports.insert(1, {"Name": "lan2", "Role": "lan", "Device": "eth0", "VLAN": 7})
            assert "wan0: change the metric of its Gateway" in gateway.reload().stdout
            del gateway.ports[1]
            gateway.reload()


def test_what_the_kernel_refuses_fails_each_reload_and_spares_the_rest(net):
    gateway = net.a.gateway().start()
    net.a.router.ip("route add broadcast 10.1.0.77 dev lan0 table local")
    gateway.ports[0]["Route"] = "10.3.8.0/24 via 10.1.0.77", "10.3.9.0/24 via 10.1.0.2"
    for _ in range(2):
        done = gateway.reload(check=False)
        assert done.returncode == 1 and "a port lacks what the kernel has refused" in done.stderr
        assert "10.3.9.0/24 via 10.1.0.2" in net.a.router.run("ip route").stdout
    net.a.router.ip("route delete broadcast 10.1.0.77 dev lan0 table local")
    gateway.reload()
    assert "10.3.8.0/24 via 10.1.0.77" in net.a.router.run("ip route").stdout


@pytest.mark.parametrize("others", ["route add 10.8.0.0/24 via 10.1.0.2 src 10.1.0.1",
                                    "address add 10.1.0.254/24 dev lan0"])
def test_an_address_that_others_rely_on_stays_primary(net, others):
    gateway = net.a.gateway().start()
    net.a.router.ip(others)
    gateway.ports[0]["Route"] = "10.3.9.0/24 via 10.1.0.2"
    gateway.reload()
    before = net.a.router.run("ip route").stdout
    gateway.ports[0]["Address"].insert(0, "10.1.0.9/24")
    gateway.reload()
    assert set(before.splitlines()) <= set(net.a.router.run("ip route").stdout.splitlines())
    assert net.a.router.ip_json("address show lan0")[0]["addr_info"][0]["local"] == "10.1.0.1"


def test_a_refusal_leaves_ports_and_metrics_as_they_were(net):
    gateway, _ = net.with_wireguard_go(Metrics="127.0.0.1:9586")
    _, port = branch(net)
    net.lab.link(net.a.router, "eth3", net.lab.host("switch"), "eth0")
    net.a.router.udp("0.0.0.0", 51822)
    before, running = picture(gateway), gateway.ports
    wg0 = gateway.tunnels["wg0"].interface
    for last, metrics, listen, message in [
            ({"Device": "eth9"}, "127.0.0.1:9586", 51820, "no such interface"),
            ({"Name": "eth3"}, "127.0.0.1:9586", 51820, "cannot create the interface eth3"),
            ({}, "[2001:db8:7::1]:9587", 51822, "cannot take UDP port")]:
        gateway.ports = [{**running[0], "Role": "both", "Address": "10.4.0.1/24"}, running[1], port,
                         {"Name": "lan2", "Role": "lan", "Device": "eth2", "VLAN": 7, **last}]
        gateway.settings["Metrics"], wg0["ListenPort"] = metrics, listen
        with lossless_traffic(net):
            done = gateway.reload(check=False)
        assert done.returncode == 1 and message in done.stderr and "changed nothing" in done.stderr
        gateway.ports = running
        wait_for(lambda: picture(gateway) == before)
        assert serves(net, "127.0.0.1:9586")


def serves(net, address):
    try:
        with net.a.router.entered(), urlopen(f"http://{address}/metrics") as page:
            return b"moonlane_drops_total" in page.read()
    except URLError:
        return False


def test_metrics_and_firewall_change_live(net):
    gateway, _ = net.with_wireguard_go(Firewall="bypass")
    net.a.router.forward()
    net.a.router.run("nft -f -", input="table inet t { chain c { type filter hook forward "
                     "priority 0; udp dport 7000 drop; }; }")
    sender, denied, allowed = net.a.host.udp(net.a.host_ip[4]), *(
        net.b.host.udp(net.b.host_ip[4], port) for port in (7000, 7001))
    for firewall in "host", "bypass":
        gateway.settings["Firewall"] = firewall
        with lossless_traffic(net):
            assert gateway.reload().stdout == "[Gateway]: change Firewall\n"
        for receiver in denied, allowed:
            sender.sendto(firewall.encode(), receiver.getsockname())
        assert allowed.recv(9) == firewall.encode()
    assert denied.recv(9) == b"bypass"

    for metrics, on, off in [("127.0.0.1:9586", ["127.0.0.1:9586"], ["10.1.0.1:9586"]),
                             ("0.0.0.0:9586", ["10.1.0.1:9586"], []),
                             ("off", [], ["127.0.0.1:9586"])]:
        gateway.settings["Metrics"] = metrics
        assert gateway.reload().stdout == "[Gateway]: change Metrics\n"
        assert all(serves(net, each) for each in on) and not any(serves(net, each) for each in off)


@pytest.mark.parametrize("change, reason", [
    ({"Device": "0000:3b:00.0"}, "port lan1 has a new PCI device"),
    ({"Device": "net_tap0"}, "port lan1 has a new vdev"),
    ({"Device": "enp1s0"}, "port lan1 has another name for a running device"),
    ({"VLAN": 7, "MTU": 9000}, "port lan1 has a larger MTU than its device"),
    ({"Device": "eth2", "MTU": 9000}, "port lan1 has a larger MTU than the buffers")])
def test_all_ports_wait_for_what_takes_a_restart(net, change, reason):
    net.a.router.ip("link property add dev eth0 altname enp1s0")
    gateway = net.a.gateway().start()
    gateway.ports[0]["Address"] = "10.4.0.1/24"
    gateway.ports.append({"Name": "lan1", "Role": "lan", "Device": "eth0", **change})
    assert f"{reason}; this takes a restart" in gateway.reload("--dry-run").stderr
    done = gateway.reload(check=False)
    assert (done.returncode, done.stdout) == (1, "no change to the tunnels\n")
    assert net.a.host.ping(net.a.lan_ip[4])
    assert reason in gateway.command("doctor", check=False).stdout
