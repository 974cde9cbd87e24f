# SPDX-License-Identifier: BSD-3-Clause
"""Which path tunnel traffic takes under the host's rules, and the change between the two."""

import socket

import pytest

from harness.config import KeyPair
from harness.frames import Wire, datagram
from harness.networks import TTL_EXPIRED, is_icmp, kernel_packets, nft, provoke
from harness.peer import ScriptedPeer
from harness.rules import await_path, chain, forward, paths, waiting
from harness.stream import lossless_traffic
from harness.topology import LISTEN_PORT
from harness.traffic import transfer
from harness.vitals import frozen
from harness.wait import wait_for

NFT = "add table {0} t; add chain {0} t c {{ type filter hook {1} priority 0; {2} }}; {3}"
FAST, KERNEL = "fast", "kernel"


def nft_command(family, hook, policy="", rule=None):
    rule = f"add rule {family} t c {rule}" if rule else ""
    return ["nft", NFT.format(family, hook, policy, rule)]


# A command, the path of IPv4 and of IPv6 after it, and what `show` gives as the reason.
RULES = [
    (nft_command("inet", "forward"), FAST, FAST, "no rules"),
    (nft_command("inet", "forward", "policy drop;"), KERNEL, KERNEL, "t c has the policy drop"),
    (nft_command("ip", "prerouting", rule="counter"), KERNEL, FAST, "chain ip t c has rules"),
    (nft_command("ip6", "postrouting", rule='oifname "wg*" drop'), FAST, KERNEL, "no rules"),
    (nft_command("inet", "forward", rule='iifname "docker0" drop'), FAST, FAST, "no rules"),
    (nft_command("inet", "forward", rule='iifname "wg" drop'), FAST, FAST, "no rules"),
    (nft_command("inet", "forward", rule='iifname != "docker0" drop'), KERNEL, KERNEL, "t c"),
    (nft_command("inet", "forward", rule="iif lo drop"), FAST, FAST, "no rules"),
    (nft_command("inet", "forward", rule="oif lan0 drop"), KERNEL, KERNEL, "t c"),
    (nft_command("inet", "forward", rule="meta mark set 1 iif lo"), KERNEL, KERNEL, "t c"),
    (nft_command("inet", "input", "policy drop;"), FAST, FAST, "no rules"),
    (nft_command("netdev", "ingress device lo", "policy drop;"), FAST, FAST, "no rules"),
    (nft_command("netdev", "egress device wg0", "policy drop;"), KERNEL, KERNEL, "netdev t c"),
    (nft_command("inet", "ingress device lan0", rule="drop"), KERNEL, KERNEL, "inet t c"),
    (nft_command("bridge", "forward", "policy drop;"), FAST, FAST, "no rules"),
    ("iptables-nft -A FORWARD -i eth9 -j DROP", FAST, FAST, "no rules"),
    ("iptables-nft -A FORWARD -o lan+ -j DROP", KERNEL, KERNEL, "ip filter FORWARD"),
    ("iptables-legacy -A FORWARD -i eth9 -j DROP", FAST, FAST, "no rules"),
    ("iptables-legacy -t nat -A POSTROUTING -o w+ -j MASQUERADE", KERNEL, FAST,
     "iptables-legacy nat POSTROUTING"),
    ("ip6tables-legacy -P FORWARD DROP", KERNEL, KERNEL, "forward rules for IPv6 only"),
    (["sh", "-c", "sysctl net.ipv4.ip_forward=1; ip6tables-legacy -P FORWARD DROP"], FAST, KERNEL,
     "no rules"),
    ("sysctl net.ipv4.conf.all.rp_filter=1", FAST, FAST, "no rules"),
    ("sysctl net.ipv4.conf.all.rp_filter=2 net.ipv4.ip_forward=1", FAST, FAST, "no rules"),
    ("sysctl net.ipv4.conf.all.rp_filter=1 net.ipv4.ip_forward=1", KERNEL, FAST, "strict"),
    ("ip rule add iif lo table 7 priority 100", FAST, FAST, "no rules"),
    ("ip rule add from 10.1.0.0/24 table 7 priority 100", KERNEL, FAST, "priority 100"),
    ("ip -6 rule add iif wg0 table 7 priority 100", FAST, KERNEL, "no rules"),
    ("tc qdisc add dev lan0 root tbf rate 1gbit burst 1mb latency 1s", FAST, FAST, "no rules"),
    ("tc qdisc add dev wg0 root tbf rate 1gbit burst 1mb latency 1s", KERNEL, KERNEL, "qdisc"),
    ("tc qdisc add dev lan0 clsact", KERNEL, KERNEL, "lan0 has a qdisc"),
    ("ip -6 route add prohibit fd77::/64 from fd01::/64", FAST, KERNEL, "no rules"),
    ("ip route add prohibit 10.77.0.0/24 tos 0x10", KERNEL, FAST, "by source or TOS"),
    ("sysctl net.ipv4.ip_forward=1 net.ipv4.conf.wg0.forwarding=0", KERNEL, FAST, "wg0 alone"),
    (["sh", "-c", "ip link add br0 type bridge; ip link set lan0 master br0"], KERNEL, KERNEL,
     "lan0 is in a bridge"),
    ("ip rule delete priority 32766", KERNEL, FAST, "lacks"),
]
UNDO = """nft flush ruleset; iptables-legacy -F; iptables-legacy -t nat -F
ip6tables-legacy -P FORWARD ACCEPT; ip rule delete priority 100; ip -6 rule delete priority 100
tc qdisc delete dev wg0 root; tc qdisc delete dev lan0 root; tc qdisc delete dev lan0 clsact
ip -6 route delete fd77::/64 from fd01::/64; ip route delete 10.77.0.0/24 tos 0x10
sysctl net.ipv4.ip_forward=0 net.ipv4.conf.all.rp_filter=0; ip link delete br0"""


def test_what_counts_as_a_rule(net):
    gateway, router = net.a.gateway().start(), net.a.router
    for command, ipv4, ipv6, reason in RULES:
        router.run(["sh", "-c", UNDO], check=False)
        await_path(gateway, FAST)
        router.run(command)
        if ipv4 == ipv6 == FAST:
            # A later rule for the other family shows that the daemon has read this one.
            router.run("ip -6 rule add table 7 priority 100")
            await_path(gateway, FAST, KERNEL)
        else:
            await_path(gateway, ipv4, ipv6)
        assert reason in gateway.show()["forwarding"]["ipv4"]["reason"], command


def test_without_rules_the_kernel_sees_nothing_and_need_not_forward(net):
    gateway, _ = net.with_wireguard_go()
    chain(net.a.router, "forward")
    before = kernel_packets(net.a.router, "wg0")
    transfer(net.a.host, net.b.host, net.b.host_ip[4])
    assert kernel_packets(net.a.router, "wg0") - before < 10
    assert "IPv4 tunnel traffic takes the fast path" in gateway.describe()


def test_bypass_skips_the_rules(net):
    for hook in "forward", "prerouting":
        chain(net.a.router, hook, "meta l4proto { icmp, udp } drop")
    gateway, _ = net.with_wireguard_go(Firewall="bypass")
    assert gateway.show()["forwarding"]["ipv4"] == {"path": FAST, "reason": "Firewall is bypass"}


@pytest.mark.parametrize("tool", ["nft", "iptables-nft", "iptables-legacy"])
def test_a_rule_stops_traffic_that_is_flowing(net, tool):
    gateway, _ = net.with_wireguard_go()
    router = net.a.router
    router.forward()
    ends = [[site.host.udp(site.host_ip[version], port) for site in (net.a, net.b)]
            for version in (4, 6) for port in (7, 9)]

    def passing():
        """The ports, of each family and direction, that a datagram reaches."""
        for near, far in ends:
            near.sendto(b"x", far.getsockname())
            far.sendto(b"x", near.getsockname())
        return [sock.getsockname()[1] for pair in ends for sock in pair
                if waiting(sock, 5 if sock.getsockname()[1] == 9 else 0.05)]

    wait_for(lambda: passing() == [7, 7, 9, 9] * 2)
    if tool == "nft":
        chain(router, "forward", "udp dport 7 drop")
    else:
        for program in tool, tool.replace("ip", "ip6"):
            router.run(f"{program} -A FORWARD -p udp --dport 7 -j DROP")
    await_path(gateway, KERNEL)
    passing()
    assert passing() == [9, 9] * 2


@pytest.mark.quick
@pytest.mark.parametrize("flows, carrier", [(0, "kernel"), (1024, "fast")])
def test_changing_the_path_loses_and_reorders_nothing(net, mode, flows, carrier):
    def carried():
        return gateway.show()["flows"]["packets"][carrier]

    gateway, _ = net.with_wireguard_go(mode, Flows=flows)
    router = net.a.router
    forward(gateway)
    with lossless_traffic(net):
        for _ in range(8):
            chain(router, "prerouting", "counter")  # the encrypted packets meet it too
            await_path(gateway, KERNEL)
            before = carried()
            wait_for(lambda: carried() > before + 100)
            nft(router, "flush ruleset")
            await_path(gateway, FAST)
    gateway.expect_drops()


def test_a_nat_chain_that_is_flushed_and_filled_translates_throughout(net):
    gateway, peer = net.with_scripted_peer()
    forward(gateway)
    chain(net.a.router, "postrouting", "oifname wg0 masquerade", kind="nat")
    chain(net.a.router, "input", "ct state invalid drop")  # or conntrack would stop
    await_path(gateway, KERNEL)
    lan = net.a.host.udp(net.a.host_ip[4])

    def source():
        lan.sendto(b"x", (net.b.host_ip[4], 9))
        return peer.receive_packet().src

    assert source() == net.a.tunnel_ip[4]
    nft(net.a.router, "flush chain inet test nat_postrouting")
    reason = wait_for(lambda: (reason := gateway.show()["forwarding"]["ipv4"]["reason"])
                      and "has rules" not in reason and reason)
    assert reason == "the last NAT rule has only just gone"
    assert source() == net.a.tunnel_ip[4] or paths(gateway)[0] == FAST
    await_path(gateway, FAST)


def test_the_fast_path_waits_for_what_is_still_in_the_kernel(net, mode):
    """The host thread is frozen with packets for the kernel, in all three directions."""
    keys, third = KeyPair(), "10.3.0.2"
    peer = net.b.scripted_peer()
    other = ScriptedPeer(net.b.router.udp(net.b.wan_ip[4]), keys, peer.remote, net.a.keys.public)
    gateway = net.a.gateway(mode)
    gateway.tunnels["wg0"].peers.append({"PublicKey": keys.public, "AllowedIPs": [third]})
    forward(gateway)
    net.a.router.sysctl({f"net.ipv4.conf.{each}.send_redirects": 0 for each in ("all", "default")})
    chain(net.a.router, "forward", "counter")
    gateway.start()
    peer.accept()
    other.connect()
    lan = net.a.host.udp(net.a.host_ip[4], 40000)

    def send(numbers):
        before = gateway.port("lan0")["rx_packets"] + gateway.peer("b")["rx_packets"]
        for number in numbers:
            lan.sendto(b"%d" % number, (net.b.host_ip[4], 40000))
            for target in net.a.host_ip[4], third:
                peer.send_packet(datagram(net.b.host_ip[4], target, b"%d" % number))
        wait_for(lambda: gateway.port("lan0")["rx_packets"] + gateway.peer("b")["rx_packets"]
                 >= before + 3 * len(numbers))

    def expect(numbers):
        for number in numbers:
            assert lan.recv(100) == b"%d" % number
            assert peer.receive_packet().load.rstrip(b"\0") == b"%d" % number
            assert other.receive_packet().load.rstrip(b"\0") == b"%d" % number

    send([1])
    expect([1])
    with frozen(gateway, "host"):
        send(range(100, 120))
        nft(net.a.router, "flush ruleset")
        await_path(gateway, FAST)
        send(range(120, 140))
    expect(range(100, 140))
    gateway.expect_drops()


@pytest.mark.parametrize("version", [4, 6])
def test_the_kernels_error_about_an_opened_packet_is_sealed(net, version):
    """No route leads back into the tunnel, so Linux would quote the packet to the WAN."""
    stock = net.b.wireguard_go(net.b.tunnel(calls=False))
    tunnel = net.a.tunnel()
    tunnel.interface["Table"] = "off"
    gateway = net.a.gateway(tunnel=tunnel)
    gateway.ports[1]["Gateway"] = list(net.b.wan_ip.values())
    net.a.router.forward()
    chain(net.a.router, "forward", "counter")
    gateway.start()
    assert net.a.router.ping(net.b.tunnel_ip[4])
    stock.host.run(f"wg set wg0 peer {gateway.show()['tunnels'][0]['public_key']} "
                   "allowed-ips 0.0.0.0/0,::/0")
    wan = Wire(net.b.router, "eth1")
    kind, _, _ = provoke(net.b.host, net.b.host_ip[version], net.a.host_ip[version], ttl=2)
    assert kind == TTL_EXPIRED[version]
    assert wan.drain(is_icmp) == []


def test_a_tunnels_packet_does_not_escape_while_its_routes_are_gone(net):
    """The control thread is frozen, so nothing is repaired."""
    chain(net.a.router, "forward", "counter")
    ports = net.a.ports()
    ports[1]["Gateway"] = net.b.wan_ip[4]
    net.a.ports = lambda: ports
    gateway, _ = net.with_scripted_peer()
    forward(gateway)
    wan, lan = Wire(net.b.router, "eth1"), net.a.host.udp(net.a.host_ip[4])
    with frozen(gateway, "control"):
        net.a.router.ip("route flush 10.2.0.0/24")
        lan.sendto(b"secret", (net.b.host_ip[4], 9))
        lan.sendto(b"public", (net.b.wan_ip[4], LISTEN_PORT + 1))
        assert b"public" in bytes(wan.expect(lambda frame: frame.haslayer("UDP")))
    gateway.expect_drops(blackhole=1)


def test_only_its_own_tunnel_reaches_the_address_of_a_full_tunnel(net):
    peer = net.b.scripted_peer()
    gateway = net.a.gateway(tunnel=net.a.tunnel(AllowedIPs=["0.0.0.0/0", "fd02::/64"])).start()
    peer.accept()
    server = net.a.router.udp(net.a.tunnel_ip[4], 40000)
    net.a.host.udp(net.a.host_ip[4]).sendto(b"from the lan", server.getsockname())
    gateway.expect_drops(martian=1)
    peer.send_packet(datagram(net.b.host_ip[4], net.a.tunnel_ip[4], b"from the peer"))
    assert server.recv(100) == b"from the peer"
    assert net.a.host.ping(net.a.tunnel_ip[6])


def test_forwarding_that_is_off_is_named(net):
    gateway, _ = net.with_wireguard_go()
    chain(net.a.router, "forward", "counter")
    gateway.process.wait_for_log(r"forwarding is off; set net\.ipv4\.ip_forward=1")
    gateway.process.wait_for_log(r"forwarding is off; set net\.ipv6\.conf\.all\.forwarding=1")
    said = gateway.command("doctor", check=False)
    assert said.returncode == 1 and "sysctl -w net.ipv4.ip_forward=1" in said.stdout
    net.a.router.forward()
    said = gateway.command("doctor").stdout
    assert "IPv4 tunnel traffic takes the kernel's path, since the chain inet test" in said
    assert paths(gateway) == [KERNEL, KERNEL]


@pytest.mark.parametrize("rule, chain", [
    ("iptables-legacy -t nat -A POSTROUTING -o {} -j MASQUERADE", "nat POSTROUTING"),
    ("iptables-nft -A INPUT -i {} -p tcp -j DROP", "ip filter INPUT"),
    ("iptables-nft -N own; iptables-nft -A INPUT -j own; iptables-nft -A own ! -i {} -j RETURN",
     "ip filter own")], ids=["legacy", "nft", "own-chain"])
def test_a_rule_that_names_a_ports_device_is_reported(net, rule, chain):
    gateway, _ = net.with_wireguard_go()
    router = net.a.router
    router.forward()
    router.run(["sh", "-c", rule.format("eth1")])
    text = f"{chain} names the device eth1"
    assert text in gateway.command("doctor").stdout
    if "own" not in chain:
        gateway.process.wait_for_log(f"warning: .*{text}")
    router.run(["sh", "-c", rule.format("wan0")])
    assert text not in gateway.command("doctor").stdout


@pytest.mark.parametrize("lan_has_ipv6", [False, True])
def test_ipv6_forwarding_is_missed_only_by_a_lan_that_has_ipv6(net, lan_has_ipv6):
    net.b.wireguard_go(net.b.tunnel(calls=False))
    net.a.router.run(["sh", "-c", "sysctl net.ipv4.ip_forward=1; iptables -A FORWARD -i wg0"])
    gateway = net.a.gateway()
    gateway.ports[0]["Address"] = gateway.ports[0]["Address"][:1 + lan_has_ipv6]
    gateway.start()
    assert net.a.host.ping(net.b.host_ip[4])
    said = gateway.command("doctor", check=False)
    assert said.returncode == lan_has_ipv6
    assert ("net.ipv6.conf.all.forwarding=1" in said.stdout) == lan_has_ipv6


def test_a_socket_that_is_bound_to_the_wan_reaches_an_address_that_the_lan_has_too(net):
    gateway, router = net.a.gateway(), net.a.router
    router.forward()
    chain(router, "forward", "counter")
    gateway.ports[0]["Route"] = f"172.16.0.0/12 via {net.a.host_ip[4]}"
    gateway.ports[1]["Gateway"] = net.b.wan_ip[4]
    net.b.plain_router()
    net.b.router.ip("address add 172.16.5.1/32 dev lo")
    gateway.start()
    server, client = net.b.router.udp("172.16.5.1", 67), router.udp("")
    client.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"wan0")
    client.sendto(b"renew", ("172.16.5.1", 67))
    assert server.recv(100) == b"renew"


def test_rules_can_name_the_ports_by_index_from_boot_on(net):
    gateway, router = net.a.gateway(), net.a.router
    net.b.wireguard_go(net.b.tunnel(calls=False))
    router.forward()
    before = router.interfaces()
    gateway.write()
    (gateway.directory / "tunnels/wg0.conf").write_text("Nonsense\n")
    gateway.command("guard", check=False)
    chain(router, "forward", 'iif "lan0" ip protocol icmp drop')
    gateway.start()
    assert net.a.host.ping(net.b.host_ip[6]) and not net.a.host.ping(net.b.host_ip[4], timeout=1)
    gateway.stop()
    gateway.command("down")
    assert router.interfaces() == before


DOCKER = """{0} -P FORWARD DROP; {0} -N DOCKER-USER; {0} -A DOCKER-USER -j RETURN; {0} -N DOCKER
{0} -A FORWARD -j DOCKER-USER; {0} -A FORWARD -o docker0 -j DOCKER
{0} -A FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
{0} -A FORWARD -p icmp -j ACCEPT; {0} -A FORWARD -i docker0 ! -o docker0 -j ACCEPT"""
REJECTING = """nft 'add table inet edge; add chain inet edge rest
add chain inet edge pass { type filter hook forward priority 0; }
add rule inet edge pass ct state established,related accept; add rule inet edge pass goto rest
add rule inet edge rest ct state { established, related } accept
add rule inet edge rest ct state vmap { established : accept, invalid : drop }
add rule inet edge rest iifname "lan0" oifname "wan0" accept; add rule inet edge rest reject'"""


@pytest.mark.parametrize("rules, remedy, partial", [
    (DOCKER.format("iptables-nft"), "iptables -I DOCKER-USER -i wg0",
     "iptables-nft -A DOCKER -j ACCEPT; iptables-nft -A FORWARD -p tcp --dport 22 -j DOCKER"),
    (DOCKER.format("iptables-legacy"), "iptables-legacy -I DOCKER-USER -i wg0",
     "iptables-legacy -A DOCKER -j ACCEPT; iptables-legacy -A FORWARD -s 10.2.0.7 -g DOCKER"),
    (REJECTING, "nft 'insert rule inet edge pass",
     "nft 'insert rule inet edge rest tcp dport 22 ct state { new, related } accept'")],
    ids=["docker", "docker-legacy", "nft"])
def test_doctor_gives_the_rule_that_lets_a_tunnel_pass(net, rules, remedy, partial):
    gateway, _ = net.with_wireguard_go()
    router = net.a.router
    router.forward()
    router.run(["sh", "-ec", rules])
    wait_for(lambda: paths(gateway)[0] == KERNEL)
    said = gateway.command("doctor", check=False).stdout
    assert "fault    wg0: the host's rules drop all TCP and UDP" in said and remedy in said
    router.run(["sh", "-ec", partial])
    gateway.command("doctor")  # some traffic may pass now, so it claims nothing
    router.run(["sh", "-ec", said.split("To let it pass, run `")[1].split("`")[0]])
    transfer(net.a.host, net.b.host, net.b.host_ip[4], size=10000)
    transfer(net.b.host, net.a.host, net.a.host_ip[4], size=10000)
