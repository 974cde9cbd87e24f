# SPDX-License-Identifier: BSD-3-Clause
"""
Site a as two gateways under keepalived, with the recipe in conf/ as it stands.

                         +-- .11  a1  .11 --+
  a.host --- lan switch -+                  +- wan switch --- b.router --- b.host
                         +-- .12  a2  .12 --+                wireguard-go
          10.1.0.1, fd01::1              192.0.2.1, 2001:db8::1   (virtual)

Both switches are bridges on a.router.
"""

import os
import shlex
import shutil
from pathlib import Path
from unittest import mock

import pytest
from scapy.layers.inet import UDP

from .frames import Wire, payload_of
from .gateway import ROOT, Gateway, sanitizer
from .topology import LISTEN_PORT, on_link
from .wait import wait_for

RECIPE = ROOT / "conf/keepalived/keepalived.conf"


def is_wireguard(frame):
    return UDP in frame and frame[UDP].sport == LISTEN_PORT


class Member:
    """One of the two machines, with nothing running yet."""

    def __init__(self, net, number, mode, outer):
        self.host = net.lab.host(f"a{number}")
        for device, switch in ("eth0", "lan"), ("eth1", "wan"):
            net.lab.link(self.host, device, net.a.router, f"{switch}{number}")
            net.a.router.ip(f"link set {switch}{number} master {switch}")
        self.wan = Wire(net.a.router, f"wan{number}")
        lan, wan = net.a.ports()
        lan["Address"] = on_link({4: f"10.1.0.1{number}", 6: f"fd01::1{number}"})
        wan["Address"] = on_link({4: f"192.0.2.1{number}", 6: f"2001:db8::1{number}"})
        tunnel = net.a.tunnel(outer=outer, PersistentKeepalive=1)
        tunnel.interface["ListenAddress"] = net.a.wan_ip[outer]
        self.gateway = Gateway(self.host, [lan, wan], {"wg0": tunnel}, mode)
        self.keepalived = None

    def start_ahead(self, seconds):
        """Starts the daemon with a wall clock that is so far ahead."""
        libraries = list(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
        if not libraries:
            pytest.skip("libfaketime is not installed")
        if sanitizer():
            pytest.skip("libfaketime and the sanitizers replace the same functions")
        with mock.patch.dict(os.environ, LD_PRELOAD=str(libraries[0]), FAKETIME=f"+{seconds}",
                             FAKETIME_DONT_FAKE_MONOTONIC="1", FAKETIME_DISABLE_SHM="1"):
            self.gateway.start()

    def start_keepalived(self, recipe=RECIPE):
        """The recipe finds `moonlane` by the PATH, and that one finds this gateway's files."""
        if not shutil.which("keepalived"):
            pytest.skip("keepalived is not installed")
        command = self.host.path("/run/moonlane")
        command.write_text(f'#!/bin/sh\nexec {shlex.quote(str(self.gateway.binary))} "$@" '
                           f"-c {shlex.quote(str(self.gateway.config_path))}\n")
        command.chmod(0o755)
        self.keepalived = self.host.start(
            ["keepalived", "--dont-fork", "--log-console", "--no-syslog", "--vrrp", "-f", recipe],
            env={**os.environ, "PATH": f"/run:{os.environ['PATH']}"})

    def states(self):
        """All that keepalived has entered: BACKUP, MASTER or FAULT."""
        return [line.split("Entering ")[1].split()[0]
                for line in self.keepalived.log().splitlines() if "Entering " in line]

    def await_state(self, state):
        wait_for(lambda: self.states()[-1:] == [state], f"{self.host.name} to be {state}")

    def active(self):
        return self.gateway.show()["tunnels"][0]["active"]

    def messages(self):
        """The types of the WireGuard messages that it has sent since the last call."""
        return [payload_of(frame)[0] for frame in self.wan.drain(is_wireguard)]


def pair_start(net, first, second, outer=4):
    """Leaves the first one active, with a session. Returns the peer."""
    stock = net.b.wireguard_go(net.b.tunnel(outer=outer))
    for member, state in (first, "MASTER"), (second, "BACKUP"):
        if not member.gateway.running():
            member.gateway.start()
        member.start_keepalived()
        member.await_state(state)
    wait_for(lambda: first.gateway.peer()["up"], "a handshake without any traffic")
    return stock


def members(net, mode="single", outer=4):
    for switch, interface in ("lan", "eth0"), ("wan", "eth1"):
        net.a.router.ip(f"link add {switch} up type bridge mcast_snooping 0",
                        f"link set {interface} master {switch}")
    return [Member(net, number, mode, outer) for number in (1, 2)]
