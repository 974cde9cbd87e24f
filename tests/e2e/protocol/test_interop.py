# SPDX-License-Identifier: BSD-3-Clause
"""Ping and hashed transfers through whole tunnels: to wireguard-go, and between two gateways."""

import os

import pytest

from harness.config import encode
from harness.frames import Wire
from harness.interop import check_tunnel
from harness.traffic import transfer
from harness.wait import wait_for


@pytest.mark.parametrize("preshared", [False, True], ids=["plain", "preshared"])
@pytest.mark.parametrize("role", ["initiator", "responder"])
def test_wireguard_go(net, mode, role, preshared):
    caller = net.a if role == "initiator" else net.b
    key = os.urandom(32) if preshared else None
    wan = Wire(net.b.router, "eth1", outgoing=True)
    net.b.wireguard_go(net.b.tunnel(calls=caller is net.b, PresharedKey=key))
    gateway = net.a.gateway(mode, net.a.tunnel(calls=caller is net.a, PresharedKey=key)).start()
    check_tunnel(net, wan, caller)

    shown = gateway.show()
    [peer] = shown["tunnels"][0]["peers"]
    assert shown["mode"] == mode
    assert (peer["name"], peer["public_key"]) == ("b", encode(net.b.keys.public))
    assert (peer["endpoint"], peer["handshakes"]) == ("192.0.2.2:51820", 1)
    assert min(peer["rx_bytes"], peer["tx_bytes"]) > 2 << 20
    assert not {"bad_tag", "replay", "bad_inner", "bad_checksum"} & gateway.new_drops().keys()


def test_another_preshared_key_gives_no_session(net):
    net.b.wireguard_go(net.b.tunnel(calls=False, PresharedKey=os.urandom(32)))
    gateway = net.a.gateway(tunnel=net.a.tunnel(PresharedKey=os.urandom(32))).start()
    gateway.expect_drops(bad_handshake=1)
    assert gateway.peer()["handshake_age"] is None


@pytest.mark.parametrize("settings", [{"Crypto": "libsodium"}, {"Poll": "busy"}, {"Workers": 3}],
                         ids=["libsodium", "busy", "three-workers"])
@pytest.mark.quick
def test_two_gateways(net, settings):
    wan = Wire(net.b.router, "eth1", outgoing=True)
    mode = "pipeline" if "Workers" in settings else "single"
    gateways = [net.b.gateway(mode, net.b.tunnel(calls=False), **settings).start(),
                net.a.gateway("pipeline").start()]
    check_tunnel(net, wan, net.a)
    for gateway in gateways:
        wait_for(lambda: gateway.show()["buffers"]["held"] == 0, "the holds to empty")


def test_memif_between_two_gateways(net, mode):
    def gateway(site, role):
        gateway = site.gateway(mode, site.tunnel(calls=role == "client"))
        gateway.ports[1]["Device"] = (f"net_memif0,role={role},socket-abstract=no,secret=s3cr3t,"
                                      f"socket={net.lab.directory}/memif.sock")
        return gateway.start()

    unused_wan = Wire(net.b.router, "eth1", outgoing=True)
    server, client = gateway(net.a, "server"), gateway(net.b, "client")
    for end in server, client:
        wait_for(lambda: end.port("wan0")["link"], "the memif link")
    assert net.b.host.ping(net.a.host_ip[4])
    transfer(net.a.host, net.b.host, net.b.host_ip[4])
    assert min(server.port("wan0")[counter] for counter in ("rx_bytes", "tx_bytes")) > 1 << 20
    assert server.port("wan0")["device"] == "net_memif0"
    assert not unused_wan.drain(lambda frame: "UDP" in frame)
