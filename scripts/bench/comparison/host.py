# SPDX-License-Identifier: BSD-3-Clause
"""Network namespaces and the programs in them, none of which can outlive this process."""

import contextlib
import ctypes
import os
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

CLONE_NEWNS = 0x00020000
CLONE_NEWNET = 0x40000000
PATIENCE = 60
START_PATIENCE = 300  # enough for an emulator; a program that ends is noticed at once
DIRECTORY = Path("/run/compare")
DIE_WITH_US = ["setpriv", "--pdeathsig", "KILL"]

libc = ctypes.CDLL(None, use_errno=True)


class Failure(Exception):
    """Ends the run with its message."""


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def run(argv: list[str], feed: str = "", timeout: float = PATIENCE) -> str:
    """Runs a command to its end, and returns its output."""
    try:
        done = subprocess.run(DIE_WITH_US + argv, input=feed, timeout=timeout, text=True,
                              capture_output=True)
    except subprocess.TimeoutExpired:
        raise Failure(f"`{shlex.join(argv)}` took more than {timeout:g} s") from None
    if done.returncode != 0:
        raise Failure(f"`{shlex.join(argv)}` failed:\n{done.stdout}{done.stderr}".rstrip())
    return done.stdout


def isolate() -> None:
    """Gives this process a network and a /run of its own, which the kernel frees when it ends."""
    if libc.unshare(CLONE_NEWNS | CLONE_NEWNET) != 0:
        raise Failure(f"cannot make namespaces ({os.strerror(ctypes.get_errno())}); "
                      "in a container, that takes --privileged")
    run(["mount", "--no-mtab", "--make-rprivate", "/"])
    run(["mount", "--no-mtab", "-t", "tmpfs", "tmpfs", "/run"])
    os.umask(0o077)
    DIRECTORY.mkdir()


def _enter(path: str) -> None:
    with open(path) as namespace:
        if libc.setns(namespace.fileno(), CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), f"cannot enter {path}")


class Daemon:
    """A program in the background. Start it from the main thread, since it dies with its thread."""

    def __init__(self, argv: list[str], log: Path) -> None:
        self.log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(DIE_WITH_US + argv, stdin=subprocess.DEVNULL,
                                            stdout=output, stderr=output)

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def wait_for(self, text: str, times: int = 1) -> None:
        deadline = time.monotonic() + START_PATIENCE
        while self.output().count(text) < times:
            status = self.process.poll()
            if status is not None or time.monotonic() > deadline:
                why = "in time" if status is None else f"and ended with status {status}"
                raise Failure(f"{self.log.stem} on {self.log.parent.name} did not get to "
                              f"'{text}' {why}:\n{self.output()}".rstrip())
            time.sleep(0.01)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Host:
    """A network namespace, and a directory for its files."""

    def __init__(self, name: str, cleanup: contextlib.ExitStack) -> None:
        self.name = name
        self.cleanup = cleanup
        self.directory = DIRECTORY / name
        self.directory.mkdir()
        self.daemons: list[Daemon] = []
        run(["ip", "netns", "add", name])
        self.ip("link set lo up")

    def argv(self, command: str) -> list[str]:
        return ["ip", "netns", "exec", self.name, *shlex.split(command)]

    def run(self, command: str, timeout: float = PATIENCE) -> str:
        return run(self.argv(command), timeout=timeout)

    def start(self, name: str, command: str) -> Daemon:
        daemon = Daemon(self.argv(command), self.directory / f"{name}.log")
        self.cleanup.callback(daemon.kill)
        self.daemons.append(daemon)
        return daemon

    def ip(self, *commands: str) -> None:
        run(["ip", "-netns", self.name, "-batch", "-"], "\n".join(commands) + "\n")

    def write(self, name: str, text: str) -> Path:
        path = self.directory / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        return path

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Moves the calling thread into this host's network."""
        with open("/proc/thread-self/ns/net") as home:
            _enter(f"/run/netns/{self.name}")
            try:
                yield
            finally:
                _enter(f"/proc/self/fd/{home.fileno()}")

    def socket(self, kind: int, protocol: int = 0, family: int = socket.AF_INET) -> socket.socket:
        with self.entered():
            sock = socket.socket(family, kind, protocol)
        sock.settimeout(PATIENCE)
        return sock
