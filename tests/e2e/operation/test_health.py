# SPDX-License-Identifier: BSD-3-Clause
"""`moonlane health`, and what the daemon tells systemd."""

import signal
import socket

import pytest

from harness.vitals import frozen
from harness.wait import PATIENCE, wait_for


class Manager:
    """Stands where systemd would."""

    def __init__(self, sock):
        self.socket = sock

    def until(self, wanted):
        """The lines up to the message that holds this one."""
        lines = []
        while wanted not in lines:
            lines += self.socket.recv(4096).decode().splitlines()
        return lines


@pytest.fixture
def manager(lab, monkeypatch):
    sock = lab.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    sock.bind(str(lab.directory / "notify"))
    sock.settimeout(PATIENCE)
    monkeypatch.setenv("NOTIFY_SOCKET", sock.getsockname())
    monkeypatch.setenv("WATCHDOG_USEC", "4000000")
    return Manager(sock)


def health(gateway):
    done = gateway.command("health", "--timeout", PATIENCE, check=False)
    return done.returncode, done.stdout.strip()


def test_health_follows_the_links_and_the_daemon(net, manager):
    gateway = net.a.gateway().start()
    assert "STATUS=forwarding" in manager.until("READY=1")
    assert health(gateway) == (0, "healthy")

    net.b.router.ip("link set eth1 down")
    manager.until("STATUS=the link of wan0 is down")
    assert health(gateway) == (1, "the link of wan0 is down")
    manager.until("WATCHDOG=1")
    net.b.router.ip("link set eth1 up")
    manager.until("STATUS=forwarding")

    with gateway.config_path.open("a") as file:
        file.write("a typo must not cause a failover\n")
    gateway.process.send_signal(signal.SIGHUP)
    manager.until("RELOADING=1")
    assert "STATUS=forwarding" in manager.until("READY=1")
    assert "the reload has failed" in gateway.log()
    assert health(gateway) == (0, "healthy")

    gateway.process.send_signal(signal.SIGSTOP)
    hung = gateway.command("health", "--timeout", 1, check=False)
    gateway.process.send_signal(signal.SIGCONT)
    assert hung.returncode == 1 and "did not answer" in hung.stderr

    gateway.process.send_signal(signal.SIGTERM)
    manager.until("STOPPING=1")
    assert gateway.wait() == 0
    assert health(gateway)[0] == 1


@pytest.mark.parametrize("thread", ["data", pytest.param("host", marks=pytest.mark.long)])
def test_a_stall_starves_the_watchdog_and_is_logged_once(net, manager, thread):
    gateway = net.a.gateway("pipeline").start()
    manager.until("WATCHDOG=1")
    with frozen(gateway, thread):
        while b"stalled" not in manager.socket.recv(4096):
            pass
        status, text = health(gateway)
        assert status == 1 and "has stopped" in text
        assert ("host thread" in text) == (thread == "host")
        assert "the data path is stalled" in gateway.command("doctor", check=False).stdout
        manager.socket.settimeout(1.3)
        with pytest.raises(TimeoutError):
            manager.until("WATCHDOG=1")
    manager.socket.settimeout(PATIENCE)
    manager.until("WATCHDOG=1")
    wait_for(lambda: health(gateway) == (0, "healthy"))
    assert gateway.log().count("is stalled") == gateway.log().count("moves again") == 1
