# SPDX-License-Identifier: BSD-3-Clause
"""A fault is counted and reported, and either passes with every buffer back or ends the daemon."""

import random
import signal
import time

import pytest

from harness.frames import datagram
from harness.gateway import placement, sanitizer
from harness.leaky import LeakyRouter, secret
from harness.traffic import numbered, receive_many
from harness.vitals import (BURST, await_buffers, frozen, frozen_stage, send_paced, stalled_worker,
                            start_with)
from harness.wait import wait_for

MODES = ["single", "pipeline"]
# The main pool covers all its users at once, so it runs dry only if it is made too small.
SMALL_POOL = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

void *rte_mempool_create_empty(const char *name, unsigned count, unsigned size, unsigned cache,
                               unsigned private, int node, unsigned flags)
{
    __typeof__(rte_mempool_create_empty) *real = dlsym(RTLD_NEXT, __func__);

    if (strcmp(name, "packets") == 0)
        count = 1000, cache = 0;
    return real(name, count, size, cache, private, node, flags);
}
"""


def memif_pair(net, mode="single", outer=4):
    """Gateways at both sites, not yet started, whose WAN is shared memory."""
    pair = (net.a.gateway(mode, net.a.tunnel(outer=outer)),
            net.b.gateway(tunnel=net.b.tunnel(calls=False)))
    for gateway, role in zip(pair, ["client", "server"]):
        gateway.ports[1]["Device"] = (f"net_memif0,role={role},socket-abstract=no,"
                                      f"socket={net.lab.directory}/wan.sock")
    return pair


def await_tunnel(net):
    # The kernel forgets a link's neighbours when it hears of the carrier.
    wait_for(lambda: all("LOWER_UP" in site.router.run("ip link show wan0").stdout
                         for site in (net.a, net.b)), "the links")
    wait_for(lambda: net.a.host.ping(net.b.host_ip[4]), "the tunnel")


def sending(send, payloads):
    return lambda: [send(payload) for payload in payloads]


def test_a_stalled_worker_sheds_data_and_stops_nothing_else(net):
    gateway, peer = net.with_scripted_peer("wide")
    sock, payloads = net.outward_socket(), numbered(3000)
    inward = net.a.host.udp(net.a.host_ip[4], 40000)
    with stalled_worker(gateway, "outbound", sending(sock.send, payloads[:BURST])):
        send_paced(gateway, "lan0", sock.send, payloads[BURST:])
        peer.send_packet(datagram(net.b.host_ip[4], net.a.host_ip[4], b"the other lane"))
        assert inward.recv(100) == b"the other lane"
        shed = gateway.new_drops()["overload"]
        assert 1024 < len(payloads) - shed <= 2048
        assert net.a.host.ping(net.a.lan_ip[4])
        peer.finish(peer.initiate())
        buffers = gateway.show()["buffers"]
        assert buffers["total"] - buffers["free"] >= len(payloads) - shed
    passed = payloads[:-shed]
    plains = [peer.receive_data().plain for _ in passed]
    assert [plain[28:].rstrip(b"\0") for plain in plains] == passed
    gateway.expect_drops(overload=shed)
    await_buffers(gateway)


def keepalives(peer):
    return sending(peer.send, [peer.session.seal() for _ in range(BURST)])


def test_a_retired_session_outlasts_its_packets_in_a_stalled_worker(net):
    gateway, peer = net.with_scripted_peer("wide")
    sock = net.a.host.udp(net.a.host_ip[4], 40000)
    with stalled_worker(gateway, "inbound", keepalives(peer)):
        peer.finish(peer.initiate())
        retired = peer.session
        peer.send_packet(datagram(net.b.host_ip[4], net.a.host_ip[4], b"stalled"))
        for _ in range(2):  # the first retires it, and the second gives that time to be freed
            peer.finish(peer.initiate())
        peer.send(retired.seal())
        gateway.expect_drops(unknown_session=1)
    assert sock.recv(100) == b"stalled"

    # Had tx taken the newest session for the retired one, it would have used up this counter.
    peer.send_packet(datagram(net.b.host_ip[4], net.a.host_ip[4], b"newest"))
    assert sock.recv(100) == b"newest"
    gateway.expect_drops()
    await_buffers(gateway)


def sending_through(gateway, sock, payloads):
    """Returns once the gateway has sealed and sent them."""
    def send():
        sent = gateway.port("wan0")["tx_packets"] + len(payloads)
        sending(sock.send, payloads)()
        wait_for(lambda: gateway.port("wan0")["tx_packets"] >= sent, "the far gateway")
    return send


@pytest.mark.parametrize("outer", [4, 6])
def test_sealed_data_is_shed_in_a_memif_ring_and_nothing_else(net, outer):
    near, far = memif_pair(net, "wide", outer)
    far.start()
    near.start()
    await_tunnel(net)
    sock, sender = net.a.host.udp(net.a.host_ip[4], 40000), net.b.host.udp(net.b.host_ip[4])
    sender.connect((net.a.host_ip[4], 40000))
    payloads = numbered(3000)
    with stalled_worker(near, "inbound", sending_through(far, sender, payloads[:BURST])):
        for start in range(BURST, len(payloads), 500):  # fewer than the ring holds
            send_paced(near, "wan0", sender.send, payloads[start:start + 500])
        assert net.b.router.ping(net.a.wan_ip[outer])
        shed = near.new_drops()["overload"]
        assert 1024 < len(payloads) - shed <= 2048
    assert receive_many(sock, len(payloads) - shed) == payloads[:-shed]
    await_buffers(near)


@pytest.mark.parametrize("kind", ["kernel", "memif"])
def test_without_buffers_frames_wait_in_the_port_and_the_hosts_are_counted(net, kind):
    if sanitizer() == "tsan":
        pytest.skip("TSan does not see buffers pass through DPDK's ring, as all of this pool's do")
    near, far = memif_pair(net, "wide")
    if kind == "kernel":
        near.ports, far.ports = net.a.ports(), net.b.ports()
    far.start()
    start_with(near, SMALL_POOL)
    await_tunnel(net)
    sock, sender = net.a.host.udp(net.a.host_ip[4], 40000), net.b.host.udp(net.b.host_ip[4])
    sender.connect(sock.getsockname())
    local = net.a.router.udp(net.a.lan_ip[4])
    near.forget_drops()
    payloads = numbered(near.show()["buffers"]["total"] + 100)

    def hosts_packet_is_dropped():
        with frozen_stage(near, "tx", "inbound"):  # a burst, since fewer buffers may be left
            for _ in range(100):
                local.sendto(b"", (net.a.host_ip[4], 9))
        return near.new_drops().get("no_buffer")

    with stalled_worker(near, "inbound", sending_through(far, sender, payloads[:BURST])):
        for start in range(BURST, len(payloads), 100):
            send_paced(far, "lan0", sender.send, payloads[start:start + 100])
        wait_for(hosts_packet_is_dropped, "the pool to run dry")
        assert near.port("wan0")["rx_packets"] < len(payloads)
    assert receive_many(sock, len(payloads)) == payloads
    assert near.new_drops().keys() == {"no_buffer"}
    await_buffers(near)


def test_an_exhausted_pool_for_reassembly_is_counted_and_fills_again(net):
    gateway, peer = net.with_scripted_peer("wide")
    sock = net.a.host.udp(net.a.host_ip[4], 40000)
    inner = bytes(datagram(net.b.host_ip[4], net.a.host_ip[4], b"long", flags=0)).ljust(2800, b"\0")
    assert net.a.host.ping(net.a.lan_ip[4])
    with stalled_worker(gateway, "inbound", keepalives(peer)):
        for _ in range(600):
            peer.send_packet(inner)
        gateway.expect_drops(no_buffer=600 - 511)
    assert receive_many(sock, 511) == [b"long"] * 511
    await_buffers(gateway)
    peer.send_packet(inner)
    assert sock.recv(100) == b"long"
    gateway.expect_drops()


def test_a_port_that_never_drains_is_counted_and_holds_up_no_other(net):
    near, far = memif_pair(net)
    far.start()
    near.start()
    assert net.a.host.ping(net.b.host_ip[4])
    sock = net.outward_socket()
    near.forget_drops()
    sent = near.port("wan0")["tx_packets"]
    far.process.send_signal(signal.SIGSTOP)
    try:
        send_paced(near, "lan0", sock.send, numbered(3000))
        wait_for(lambda: near.new_drops().get("port_full", 0) > 1000, "the drops")
        assert net.a.host.ping(net.a.lan_ip[4])
        await_buffers(near)
        assert near.port("wan0")["tx_packets"] - sent + near.new_drops()["port_full"] >= 3000
    finally:
        far.process.send_signal(signal.SIGCONT)
    wait_for(lambda: net.a.host.ping(net.b.host_ip[4], timeout=1), "the port to drain")
    await_buffers(near)


def test_a_memif_client_that_vanishes_is_reported_and_may_return(net):
    client, server = memif_pair(net)
    server.start()
    client.start()
    assert net.a.host.ping(net.b.host_ip[4])
    client.kill()
    server.process.wait_for_log("disconnected: the peer has gone")
    wait_for(lambda: "wan0 is down" in server.command("health", check=False).stdout, "health")
    sock = net.b.host.udp(net.b.host_ip[4])
    for payload in numbered(100):
        sock.sendto(payload, (net.a.host_ip[4], 40000))
    # The kernel forgets its neighbours and its routes with the carrier, sooner or later.
    wait_for(lambda: sum(server.new_drops().get(reason, 0)
                         for reason in ("port_full", "no_neighbour", "no_endpoint")) >= 100)
    await_buffers(server)
    client.start()
    wait_for(lambda: net.b.host.ping(net.a.host_ip[4], timeout=1), "the new session")
    await_buffers(server)


@pytest.mark.parametrize("name", ["lan0", "wg0"])
def test_a_deleted_interface_ends_the_daemon_and_leaks_nothing(net, name):
    router = LeakyRouter(net)
    gateway, _ = net.with_wireguard_go()
    process = gateway.process
    net.a.router.ip(f"link delete {name}")
    assert gateway.wait() == 1
    assert f"deleted the interface {name}" in process.log()
    router.send_secrets()
    assert router.leaked() == set()
    gateway.start()
    assert net.a.host.ping(net.b.host_ip[4])


def test_what_the_host_or_the_tunnel_does_not_take_is_counted(net):
    gateway, peer = net.with_scripted_peer()
    sock, own = net.outward_socket(), net.a.router.udp(net.a.lan_ip[4])
    sock.connect(own.getsockname())
    with frozen(gateway, "host"):
        send_paced(gateway, "lan0", sock.send, [bytes(1400)] * 4000)
    refused = gateway.new_drops()["host_queue_full"]
    receive_many(own, 4000 - refused)
    gateway.expect_drops(host_queue_full=refused)

    net.a.router.ip("link set wg0 down")
    peer.send_packet(datagram(net.b.host_ip[4], net.a.lan_ip[4]))
    gateway.expect_drops(host_refused=1)

    gateway.tunnels["wg0"].interface["ListenAddress"] = net.a.lan_ip[4]
    gateway.reload()
    peer.initiate()
    wait_for(lambda: gateway.new_drops().get("not_listening") == 1, "the drop")
    await_buffers(gateway)


def gateway_on(net, kind):
    """a's gateway with that kind of port, not yet started, and a peer for it at b."""
    if kind == "memif":
        near, far = memif_pair(net)
        far.start()
        return near
    net.b.wireguard_go(net.b.tunnel(calls=False))
    gateway = net.a.gateway()
    if kind != "kernel":
        for number, port in enumerate(gateway.ports):
            port["Device"] = f"net_{kind}{number},iface={port['Device']}"
        # DPDK's drivers cannot finish the partial checksums of a veth.
        net.a.host.run("ethtool -K eth0 tx off")
        net.b.router.run("ethtool -K eth1 tx off")
    return gateway


@pytest.mark.long
@pytest.mark.timeout(300)
@pytest.mark.parametrize("kind", ["kernel", "af_packet", "af_xdp", "memif"])
def test_twenty_kills_under_traffic_leak_nothing(net, kind):
    router, gateway = LeakyRouter(net), gateway_on(net, kind)
    gateway.start()
    assert net.a.host.ping(net.b.host_ip[4])
    outages = []
    with router.secrets_flowing():
        for number in range(20):
            time.sleep(random.uniform(0.05, 0.15))
            gateway.kill()
            if number % 2:  # and once more, at any point of its start
                starting = net.a.router.start(gateway.argv("run"))
                time.sleep(random.uniform(0, 0.3))
                assert starting.stop(signal.SIGKILL) == -signal.SIGKILL
            time.sleep(0.05)
            gateway.settings.update({"Workers": None, **placement(MODES[number // 2 % 2])})
            gateway.start()
            ready = time.monotonic()
            with net.a.host.udp(net.a.host_ip[4], 40000) as a, \
                    net.b.host.udp(net.b.host_ip[4], 40000) as b:
                assert (a.recv(100), b.recv(100)) == (b"back", secret("from the lan", 4))
            outages.append(time.monotonic() - ready)
            assert router.leaked() == set()
    print(f"{kind}: traffic was back within {max(outages):.2f} s of `ready`")
    assert max(outages) < 1
