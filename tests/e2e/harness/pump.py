# SPDX-License-Identifier: BSD-3-Clause
"""Numbered packets both ways between a scripted peer and a's LAN, at the speed of C."""

import ctypes
import subprocess
from ctypes import c_bool, c_char, c_int, c_uint8, c_uint32, c_uint64
from pathlib import Path

from .frames import datagram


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

    def __init__(self, net, peer):
        library, source = net.lab.directory / "pump.so", Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o",
                        library, source, "-lsodium"], check=True)
        self._run = ctypes.CDLL(str(library)).pump_run
        self._run.argtypes, self._run.restype = [ctypes.POINTER(Pump), c_uint64, c_bool], c_bool
        peer.socket.connect(peer.remote)
        lan = net.a.host.udp(net.a.host_ip[4], 40000)
        lan.connect((net.b.host_ip[4], 40000))
        inner = datagram(net.b.host_ip[4], net.a.host_ip[4], bytes(8))
        inner["UDP"].chksum = 0
        super().__init__(lan.fileno(), peer.socket.fileno(), tuple(bytes(inner)[:28]))

    def run(self, limit, drain=False):
        """pump_run. Returns the handshake message that stopped it, if one did."""
        assert self._run(self, limit, drain), self.error.decode()
        return bytes(self.handshake[:self.handshake_len])
