# SPDX-License-Identifier: BSD-3-Clause
"""Whichever allocation fails, a change is applied with status 0, or not at all with status 1."""

import ctypes
import itertools
import json
import mmap
import os
import socket
import subprocess
from pathlib import Path

import pytest

from harness.config import KeyPair, Tunnel
from harness.gateway import sanitizer
from harness.wait import wait_for

NEVER = 2**63


class Plan(ctypes.Structure):
    """struct plan of failing_malloc.c."""
    _fields_ = [("count", ctypes.c_uint64), ("first", ctypes.c_uint64), ("end", ctypes.c_uint64)]


def start_with_plan(gateway):
    if sanitizer():
        pytest.skip("a sanitizer brings its own allocator")
    directory = gateway.host.directory
    subprocess.run(["cc", "-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o",
                    directory / "failing.so", Path(__file__).with_name("failing_malloc.c")],
                   check=True)
    (directory / "plan").write_bytes(bytes(Plan()))
    with open(directory / "plan", "r+b") as file:
        plan = Plan.from_buffer(mmap.mmap(file.fileno(), 0))
    gateway.start(prefix=["env", f"LD_PRELOAD={directory}/failing.so",
                          f"FAILING_MALLOC={directory}/plan"])
    return plan


def ask(path, request):
    with socket.socket(socket.AF_UNIX) as sock:
        sock.settimeout(15)
        sock.connect(str(path))
        try:
            sock.sendall(request)
            return b"".join(iter(lambda: sock.recv(65536), b""))
        except ConnectionError:
            return b""


def command(gateway, line):
    return json.loads(ask(gateway.runtime_dir / "control.sock", line + b"\n") or "{}")


def outline(gateway):
    shown = command(gateway, b"show")
    listing = gateway.host.run("ip -force -batch -", input="route show\nrule\nroute show table all "
                               "proto 77\naddress show scope global\n").stdout
    return ([(tunnel["name"], [peer["allowed_ips"] for peer in tunnel["peers"]])
             for tunnel in shown["tunnels"]], shown["guards"],
            sorted(line for line in listing.splitlines() if " mtu " not in line),
            sorted(os.listdir(gateway.host.path("/run/wireguard"))))


def sweep(gateway, plan, change, undo, lasting):
    """Fails the first allocation of the change, then the second, and so on until none is left."""
    undo()
    old = outline(gateway)
    assert change()
    new = outline(gateway)
    assert new != old
    done, refusals = True, 0
    for number in itertools.count():
        if done:
            undo()
        command(gateway, b"health")
        plan.end, plan.first = 0, plan.count + number
        plan.end = NEVER if lasting else plan.first + 1
        done = change()
        plan.end, reached = 0, plan.count > plan.first
        if not done:  # what it cannot undo without memory, it undoes as soon as there is some
            wait_for(lambda: outline(gateway) == old, f"allocation {number} to change nothing")
        assert outline(gateway) == (new if done else old), f"allocation {number}"
        refusals += not done
        if not reached:
            break
    assert done and refusals > 20


lasting = pytest.mark.parametrize("lasting", [False, pytest.param(True, marks=pytest.mark.long)],
                                  ids=["once", "from then on"])


@lasting
@pytest.mark.timeout(600)
def test_a_reload(net, lasting):
    def tunnel(address, *prefixes):
        return Tunnel({"PrivateKey": net.a.keys.private, "Address": address},
                      [{"PublicKey": net.b.keys.public, "AllowedIPs": list(prefixes)}])
    before = {"wg0": tunnel("10.9.0.1/24", "10.2.0.0/24", "fd02::/64"),
              "wg1": tunnel("10.8.0.1/24", "10.3.0.0/24")}
    after = {"wg0": tunnel("10.7.0.1/24", "10.2.0.0/16", "10.3.0.0/24", "::/0"),
             "wg2": tunnel("10.6.0.1/24", "10.4.0.0/24")}
    gateway = net.a.gateway()
    plan = start_with_plan(gateway)

    def reload(tunnels, line):
        gateway.tunnels = tunnels
        gateway.write()
        return command(gateway, line).get("done", False)
    sweep(gateway, plan, lambda: reload(after, b"reload"),
          lambda: reload(before, b"reload release"), lasting)


@lasting
@pytest.mark.timeout(600)
def test_a_request_of_wg(net, lasting):
    gateway = net.a.gateway(tunnel=net.a.tunnel(calls=False))
    plan = start_with_plan(gateway)
    request = (f"set=1\npublic_key={net.b.keys.public.hex()}\nremove=true\n"
               f"public_key={KeyPair().public.hex()}\nallowed_ip=10.2.0.0/16\n\n").encode()
    path = gateway.host.path("/run/wireguard/wg0.sock")
    sweep(gateway, plan, lambda: ask(path, request) == b"errno=0\n\n",
          lambda: command(gateway, b"reload release"), lasting)
