# SPDX-License-Identifier: BSD-3-Clause
"""Numbered packets cross in both directions at once, in order and without loss, across rekeys."""

import ctypes
import subprocess
from ctypes import c_bool, c_char, c_int, c_uint8, c_uint32, c_uint64
from pathlib import Path

import pytest

from harness.frames import datagram
from harness.protocol import RESPONSE, kind_of
from harness.wait import wait_for

REKEYS = 7


class Session(ctypes.Structure):
    _fields_ = [("index", c_uint32), ("remote_index", c_uint32), ("send_key", c_uint8 * 32),
                ("receive_key", c_uint8 * 32), ("sent", c_uint64), ("received", c_uint64)]


class Direction(ctypes.Structure):
    _fields_ = [("sent", c_uint64), ("received", c_uint64)]


class Pump(ctypes.Structure):
    """struct pump of pump.c."""
    _fields_ = [("lan", c_int), ("wan", c_int), ("inner_headers", c_uint8 * 28),
                ("outward", Direction), ("inward", Direction), ("session_count", c_uint64),
                ("sessions", Session * 64), ("handshake", c_uint8 * 256),
                ("handshake_len", c_uint64), ("error", c_char * 128)]

    def add(self, session):
        self.sessions[self.session_count] = Session(
            session.index, session.remote_index, tuple(session.send_key),
            tuple(session.receive_key), session.counter)
        self.session_count += 1


@pytest.fixture
def run(tmp_path):
    """pump_run, which returns the handshake message that stopped it, if one did."""
    subprocess.run(["cc", "-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o",
                    tmp_path / "pump.so", Path(__file__).with_name("pump.c"), "-lsodium"],
                   check=True)
    pump_run = ctypes.CDLL(str(tmp_path / "pump.so")).pump_run
    pump_run.argtypes, pump_run.restype = [ctypes.POINTER(Pump), c_uint64, c_bool], c_bool

    def run(pump, limit, drain=False):
        assert pump_run(pump, limit, drain), pump.error.decode()
        return bytes(pump.handshake[:pump.handshake_len])
    return run


@pytest.mark.timeout(600)
@pytest.mark.parametrize("mode, settings, count", [("pipeline", {"Workers": 3}, 1_000_000),
                                                   ("single", {}, 100_000)],
                         ids=["three-workers", "single"])
def test_nothing_is_lost_or_reordered_across_rekeys(net, run, mode, settings, count):
    gateway = net.a.gateway(mode, net.a.tunnel(calls=False), **settings).start()
    peer = net.b.scripted_peer()
    peer.socket.connect(peer.remote)
    lan = net.a.host.udp(net.a.host_ip[4], 40000)
    lan.connect((net.b.host_ip[4], 40000))
    assert net.a.host.ping(net.a.lan_ip[4])
    inner = datagram(net.b.host_ip[4], net.a.host_ip[4], bytes(8))
    inner["UDP"].chksum = 0
    pump = Pump(lan.fileno(), peer.socket.fileno(), tuple(bytes(inner)[:28]))
    pump.add(peer.connect())
    wait_for(lambda: gateway.peer()["handshakes"], "the first session")

    # Packets are in flight at every step of each handshake.
    for number in range(1, REKEYS + 1):
        assert not run(pump, count * number // (REKEYS + 1))
        handshake = peer.initiate()
        response = run(pump, count, drain=True)
        assert kind_of(response) == RESPONSE
        pump.add(peer.adopt(handshake.finish(response)))
    assert not run(pump, count, drain=True)

    assert (pump.outward.received, pump.inward.received) == (count, count)
    assert all(session.sent and session.received for session in pump.sessions[:REKEYS + 1])
    assert gateway.peer()["handshakes"] == REKEYS + 1
    gateway.expect_drops()
