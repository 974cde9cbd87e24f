# SPDX-License-Identifier: BSD-3-Clause
"""The limits on what the daemon reads while it runs. Those of its files have unit tests."""

import json
import os
import socket

MIB = 1 << 20
CLIENTS = 32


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
        assert all(answer in ask(sock, request) for sock in others)
