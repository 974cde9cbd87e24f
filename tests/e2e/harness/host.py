# SPDX-License-Identifier: BSD-3-Clause
"""
A host: a network namespace, with a /run and a /sys of its own.

Its namespaces have no names. They last as long as a process that waits on a pipe from the test,
so runs in parallel cannot collide, and nothing outlives a run, however it ends.
"""

import contextlib
import ctypes
import json
import shlex
import re
import socket
import subprocess
from pathlib import Path

from .process import Process
from .wait import PATIENCE

CLONE_NEWNET = 0x40000000
SO_RCVBUFFORCE = 33
HOLDER = "mount -t tmpfs tmpfs /run && mount -t sysfs sysfs /sys && echo up && read -r _"
# A new namespace inherits some settings from the machine. IPv6 addresses must work at once.
SYSCTLS = {
    "net.ipv4.ip_forward": 0,
    "net.ipv4.conf.all.rp_filter": 0,
    "net.ipv4.conf.default.rp_filter": 0,
    "net.ipv6.conf.all.accept_dad": 0,
    "net.ipv6.conf.default.accept_dad": 0,
    "net.ipv6.conf.default.router_solicitations": 0,
}

libc = ctypes.CDLL(None, use_errno=True)


def family_of(address):
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _setns(file):
    if libc.setns(file.fileno(), CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "setns failed")


def _words(command):
    return shlex.split(command) if isinstance(command, str) else [str(word) for word in command]


class Host:
    """A command is a list of words, or a string to be split into them. No shell is involved."""

    def __init__(self, lab, name):
        self.lab = lab
        self.name = name
        self.directory = lab.directory / name
        self.directory.mkdir()
        holder = lab.enter_context(subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-c", HOLDER],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        if holder.stdout.readline() != b"up\n":
            raise OSError("cannot make a network and a mount namespace")
        self.pid = holder.pid
        self.sysctl(SYSCTLS)
        self.ip("link set lo up")

    def argv(self, command):
        """The words that run a command on this host."""
        return ["nsenter", f"--target={self.pid}", "--net", "--mount", *_words(command)]

    def path(self, path):
        """Where the test finds one of this host's own files, such as /run/wireguard/wg0.sock."""
        return Path(f"/proc/{self.pid}/root{path}")

    def run(self, command, check=True, input="", timeout=PATIENCE, env=None):
        """Runs a command to its end, and returns the CompletedProcess."""
        done = subprocess.run(self.argv(command), input=input, timeout=timeout, env=env,
                              capture_output=True, text=True)
        if check and done.returncode != 0:
            raise AssertionError(f"{self.name}: `{shlex.join(_words(command))}` exited with "
                                 f"{done.returncode}\n{done.stdout}{done.stderr}")
        return done

    def start(self, command, env=None):
        """Starts a command in the background, and returns its Process."""
        name = f"{self.name}-{Path(_words(command)[0]).name}-{len(self.lab.processes)}"
        process = Process(self.argv(command), self.directory / f"{name}.log", env)
        self.lab.processes.append(process)
        self.lab.callback(process.kill)
        return process

    def ip(self, *commands):
        # Otherwise an IPv6 address is tentative for a moment, even with detection turned off.
        commands = [f"{command} nodad" if re.match(r"address (add|replace) \S*:", command)
                    else command for command in commands]
        self.run("ip -batch -", input="\n".join(commands) + "\n")

    def ip_json(self, command):
        return json.loads(self.run(f"ip -json {command}").stdout)

    def interfaces(self):
        return {link["ifname"] for link in self.ip_json("link")}

    def mac(self, interface):
        return self.path(f"/sys/class/net/{interface}/address").read_text().strip()

    def sysctl(self, settings):
        with self.entered():
            for name, value in settings.items():
                Path("/proc/sys", *name.split(".")).write_text(str(value))

    def forward(self):
        self.sysctl({"net.ipv4.ip_forward": 1, "net.ipv6.conf.all.forwarding": 1})

    @contextlib.contextmanager
    def entered(self):
        """Moves the calling thread into this host's network."""
        with open("/proc/thread-self/ns/net") as home, open(f"/proc/{self.pid}/ns/net") as here:
            _setns(here)
            try:
                yield self
            finally:
                _setns(home)

    def socket(self, family, kind, protocol=0):
        """A socket on this host, with a time limit. The lab closes it."""
        with self.entered():
            sock = self.lab.enter_context(socket.socket(family, kind, protocol))
        sock.settimeout(PATIENCE)
        if kind != socket.SOCK_STREAM:
            sock.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 32 << 20)
        return sock

    def udp(self, address, port=0):
        sock = self.socket(family_of(address), socket.SOCK_DGRAM)
        sock.bind((address, port))
        return sock

    def listener(self, port):
        """A TCP socket that listens on all addresses of both families."""
        sock = self.socket(socket.AF_INET6, socket.SOCK_STREAM)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind(("::", port))
        sock.listen()
        return sock

    def ping(self, address, options="", timeout=PATIENCE):
        """Whether one echo request, the only one sent, is answered."""
        command = f"ping -n -c 1 -W {timeout} {options} {address}"
        return self.run(command, check=False, timeout=timeout + PATIENCE).returncode == 0
