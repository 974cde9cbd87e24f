# SPDX-License-Identifier: BSD-3-Clause
"""Running out of file descriptors, at the start and later."""

import itertools
import os
import re
import resource
import socket
from pathlib import Path

import pytest

from harness.wait import wait_for

LEAST = 4  # with fewer, the dynamic loader fails
METRICS = "127.0.0.1", 9586


def remedy(limit):
    return f"the limit on open files is {limit}: raise it with LimitNOFILE="


def leave(gateway, count):
    """Lowers the daemon's limit until only that many descriptors are free, and returns it."""
    taken = set(map(int, os.listdir(f"/proc/{gateway.process.pid}/fd")))
    free = (number for number in itertools.count() if number not in taken)
    return set_limit(gateway, next(itertools.islice(free, count, None)))


def set_limit(gateway, limit):
    _, hard = resource.prlimit(gateway.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(gateway.process.pid, resource.RLIMIT_NOFILE, (limit, hard))
    return limit


@pytest.mark.parametrize("device", ["interface", "memif"])
def test_each_start_with_too_few_names_the_limit(net, device):
    gateway = net.a.gateway(Metrics="%s:%d" % METRICS)
    if device == "memif":
        gateway.ports[0]["Device"] = "net_memif0,role=server,socket=/run/memif.sock"
    gateway.write()
    for limit in range(LEAST, 100):
        process = gateway.host.start(["prlimit", f"--nofile={limit}", *gateway.argv("run")])
        wait_for(lambda: not process.running() or " is ready" in process.log())
        if process.running():
            break
        assert process.wait() == 1, process.log()
        assert remedy(limit) in process.log()
    assert process.running() and limit > LEAST
    assert process.stop() == 0


def test_commands_still_answer_and_a_reload_names_the_limit(net):
    gateway = net.a.gateway(tunnel=net.a.tunnel(calls=False)).start()
    limit = leave(gateway, 0)
    for _ in range(2):
        assert gateway.peer()["name"] == "b"
        done = gateway.command("reload", check=False)
        assert done.returncode == 1
        assert re.search(f"cannot read .*{remedy(limit)}", done.stderr)
        assert net.a.router.run("wg show wg0 listen-port").stdout == "51820\n"
    assert re.search(f"control.sock: .*{remedy(limit)}", gateway.log())

    gateway.tunnels["wg1"] = net.b.tunnel(calls=False, AllowedIPs=["10.3.0.0/24"])
    gateway.tunnels["wg1"].interface.update(ListenPort=51821, Address=None)
    gateway.write()
    for room in range(1, 20):
        limit = set_limit(gateway, limit + 1)
        done = gateway.command("reload", check=False)
        if done.returncode == 0:
            break
        assert remedy(limit) in done.stderr
    assert done.returncode == 0 and room > 1


def test_a_client_that_cannot_be_accepted_waits_and_nothing_spins(net):
    gateway = net.a.gateway(Metrics="%s:%d" % METRICS).start()
    status = Path(f"/proc/{gateway.process.pid}/status")
    talks = [(socket.AF_UNIX, str(gateway.runtime_dir / "control.sock"), b"health\n"),
             (socket.AF_UNIX, str(net.a.router.path("/run/wireguard/wg0.sock")), b"get=1\n\n"),
             (socket.AF_INET, METRICS, b"GET /metrics HTTP/1.0\r\n\r\n")]

    def call(family, address, request):
        sock = net.a.router.socket(family, socket.SOCK_STREAM)
        sock.connect(address)
        sock.sendall(request)
        return sock

    set_limit(gateway, LEAST)  # so low that closing a descriptor frees none
    waiting = [call(*talk) for talk in talks]
    call(socket.AF_UNIX, str(gateway.runtime_dir / "capture.sock"), b"")
    wait_for(lambda: gateway.log().count(remedy(LEAST)) > len(talks), "a warning for each")
    # A loop that finds a descriptor ready in each turn never sleeps in epoll_wait().
    wait_for(lambda: "poll" in status.with_name("wchan").read_text(), "the daemon to sleep")
    set_limit(gateway, 1000)
    waiting += [call(*talk) for talk in talks]
    assert all(sock.recv(1) for sock in waiting)


@pytest.mark.parametrize("room", [0, 1])
def test_a_lookup_names_the_limit_and_is_tried_again(net, room):
    """With no room, the look-up cannot start. With one descriptor, the resolver gets none."""
    router = net.a.router
    for name, text in ("hosts", ""), ("nsswitch.conf", "hosts: files\n"):
        (router.directory / name).write_text(text)
        router.run(["mount", "--bind", router.directory / name, f"/etc/{name}"])
    net.b.wireguard_go(net.b.tunnel(calls=False))
    gateway = net.a.gateway(tunnel=net.a.tunnel(Endpoint="b.test:51820")).start()
    gateway.process.wait_for_log("does not resolve")
    limit = leave(gateway, room)
    wait_for(lambda: re.search(f"does not resolve.*{remedy(limit)}",
                               gateway.command("doctor", check=False).stdout), "doctor to say why")
    (router.directory / "hosts").write_text(f"{net.b.wan_ip[4]} b.test\n")
    set_limit(gateway, 1000)
    wait_for(lambda: gateway.peer()["handshakes"], "a handshake", 30)
