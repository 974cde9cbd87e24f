# SPDX-License-Identifier: BSD-3-Clause
"""The limits on what the daemon reads while it runs. Those of its files have unit tests."""

import json
import os
import socket

import pytest

MIB = 1 << 20
CLIENTS = 32
PREFIXES = 1_000_000


def test_each_limit_is_refused_in_words_and_the_daemon_goes_on(net):
    gateway = net.a.gateway()
    gateway.state_dir.mkdir(parents=True)
    (gateway.state_dir / "peers").write_text("moonlane-state 1\n")
    os.truncate(gateway.state_dir / "peers", 1024 * MIB)
    gateway.start()
    assert "peers: it is over 8 MiB, which is the limit" in gateway.log()

    def connect(path):
        sock = net.a.router.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        sock.connect(str(path))
        return sock

    def ask(sock, request):
        sock.sendall(request)
        return sock.recv(4096)

    commands = gateway.runtime_dir / "control.sock"
    wg = net.a.router.path("/run/wireguard/wg0.sock")
    assert "over 1024 bytes" in json.loads(ask(connect(commands), b"x" * 1024))["error"]
    assert ask(connect(wg), b"set=1\n".ljust(64 * MIB, b"x")) == b"errno=-7\n\n"
    assert "a request from wg(8) is over 64 MiB, which is the limit" in gateway.log()

    talks = (commands, b"health\n", b"problem"), (wg, b"get=1\n\n", b"errno=0")
    for path, request, answer in talks:
        idlest, *others = [connect(path) for _ in range(CLIENTS + 1)]
        assert idlest.recv(1) == b""
        assert f"{path.name}: more than {CLIENTS} clients, which is the limit" in gateway.log()
        assert all(answer in ask(sock, request) for sock in others)


@pytest.mark.long
def test_wg_cannot_take_the_daemon_past_the_limit_on_prefixes(net):
    gateway = net.a.gateway().start()
    sock = net.a.router.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    sock.connect(str(net.a.router.path("/run/wireguard/wg0.sock")))
    prefixes = gateway.peer()["allowed_ips"]
    lines = (f"allowed_ip=fd70::{number >> 16:x}:{number & 0xffff:x}/128\n"
             for number in range(PREFIXES + 1 - len(prefixes)))
    sock.sendall(f"set=1\npublic_key={net.b.keys.public.hex()}\n{''.join(lines)}\n".encode())
    assert sock.recv(100) == b"errno=-22\n\n"
    assert f"more than {PREFIXES} prefixes" in gateway.log()
    assert gateway.peer()["allowed_ips"] == prefixes
