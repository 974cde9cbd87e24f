# SPDX-License-Identifier: BSD-3-Clause
"""The daemon under test: $MOONLANE, or build/moonlane."""

import contextlib
import json
import os
import random
import re
import signal
import subprocess
from pathlib import Path

import pytest

from .config import section
from .wait import PATIENCE, wait_for

ROOT = Path(__file__).resolve().parents[3]
BINARY = Path(os.environ.get("MOONLANE", ROOT / "build/moonlane")).resolve()
SANITIZER_START = re.compile(rb"__(asan|tsan)_init")
SANITIZER_REPORT = re.compile(r"(ERROR|WARNING): \w+Sanitizer|runtime error:")
# The mode "wide" is the pipeline as a bigger machine places it: each rx and tx has a thread, and so
# has one more worker. Its CPUs do not exist, and their threads run on any that do.
WIDE_CORES = "900-904"
ANY_CPU = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>

static int made_up(size_t size, const cpu_set_t *cpus)
{
    for (int cpu = 900; cpu < 1000; cpu++)
        if (CPU_ISSET_S(cpu, size, cpus))
            return 1;
    return 0;
}

#define UNLESS_MADE_UP(name, type) \\
    int name(type who, size_t size, const cpu_set_t *cpus) \\
    { \\
        __typeof__(name) *real = dlsym(RTLD_NEXT, #name); \\
        return made_up(size, cpus) ? 0 : real(who, size, cpus); \\
    }
UNLESS_MADE_UP(sched_setaffinity, pid_t)
UNLESS_MADE_UP(pthread_attr_setaffinity_np, pthread_attr_t *)
"""


def library_of(source, path):
    """Builds C source whose functions, if preloaded, take the place of the libraries' own."""
    subprocess.run(["cc", "-shared", "-fPIC", "-o", path, "-xc", "-"], check=True, text=True,
                   input=source)
    return path


def sanitizer():
    """The one that the binary was built with: "asan", "tsan" or None."""
    found = SANITIZER_START.search(BINARY.read_bytes())
    return found and found[1].decode()


def placement(mode):
    """The [Gateway] keys for a mode. A random choice of CPUs spreads parallel tests."""
    cpus = sorted(os.sched_getaffinity(0))
    if mode == "single":
        return {"Mode": mode, "Cores": random.choice(cpus)}
    if mode == "wide":
        return {"Mode": "pipeline", "Cores": WIDE_CORES}
    if len(cpus) < 2:
        pytest.skip("the pipeline needs two CPUs")
    return {"Mode": mode, "Cores": [str(cpu) for cpu in random.sample(cpus, 2)], "Workers": 1}


class Gateway:
    """
    `settings`, `ports` and `tunnels` (by name) are its files; change them, then start() or
    write(). If it still runs when the test ends, it must stop cleanly.
    """

    def __init__(self, host, ports, tunnels, mode="single", **settings):
        self.host = host
        self.directory = host.directory / f"gateway{len(host.lab.gateways)}"
        self.config_path = self.directory / "moonlane.conf"
        self.runtime_dir = self.directory / "run"
        self.state_dir = self.directory / "state"
        self.settings = {**placement(mode), "RuntimeDir": self.runtime_dir,
                         "StateDir": self.state_dir, **settings}
        self.ports = ports
        self.tunnels = tunnels
        self.binary = BINARY
        self.prefix = []  # words that go before `moonlane run`
        self.process = None
        self.ignored_drops = set()
        self._drops_seen = {}
        host.lab.gateways.append(self)

    def write(self):
        tunnels = self.directory / "tunnels"
        tunnels.mkdir(parents=True, exist_ok=True)
        ports = "".join(section("Port", port) for port in self.ports)
        draft = self.config_path.with_suffix(".new")  # another thread may be running `show`
        draft.write_text(section("Gateway", self.settings) + ports)
        draft.replace(self.config_path)
        for path in tunnels.glob("*.conf"):
            path.unlink()
        for name, tunnel in self.tunnels.items():
            path = tunnels / f"{name}.conf"
            path.touch(0o600)
            path.write_text(tunnel.text())

    def argv(self, name, *arguments):
        words = [self.binary, *name.split(), "-c", self.config_path, *arguments]
        if name != "run" or self.settings.get("Cores") != WIDE_CORES:
            return words
        return ["sh", "-c", 'LD_PRELOAD="$LD_PRELOAD $0" '
                'ASAN_OPTIONS="$ASAN_OPTIONS:verify_asan_link_order=0" exec "$@"',
                library_of(ANY_CPU, self.directory / "any_cpu.so"), *words]

    def command(self, name, *arguments, **options):
        """Runs `moonlane NAME -c FILE ...` to its end. The options are those of Host.run."""
        done = self.host.run(self.argv(name, *arguments), **options)
        assert not SANITIZER_REPORT.search(done.stderr), done.stderr
        return done

    def start(self, timeout=2 * PATIENCE, prefix=()):
        self.write()
        process = self.host.start([*prefix, *self.prefix, *self.argv("run")])
        process.wait_for_log(r"\bready\b", timeout)
        self.process = process
        self._drops_seen = {}
        self.host.lab.callback(lambda: self.process is process and self.stop())
        return self

    def start_fails(self):
        """Starts it, demands that it refuses, and returns what it said."""
        self.write()
        done = self.host.run([*self.prefix, *self.argv("run")], check=False)
        assert not SANITIZER_REPORT.search(done.stderr), done.stderr
        assert done.returncode == 1, done.stderr
        assert not re.search(r"\bready\b", done.stderr)
        return done.stderr

    def reload(self, *arguments, **options):
        self.write()
        return self.command("reload", *arguments, **options)

    def running(self):
        return self.process is not None and self.process.running()

    def wait(self):
        """For a daemon that is meant to end: returns its exit status."""
        process, self.process = self.process, None
        status = process.wait()
        assert not SANITIZER_REPORT.search(process.log()), process.log()
        return status

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        status = self.wait()
        assert status == 0

    def kill(self):
        self.process.send_signal(signal.SIGKILL)
        status = self.wait()
        assert status == -signal.SIGKILL

    def log(self):
        return self.process.log()

    def show(self):
        return json.loads(self.command("show", "--json").stdout)

    def describe(self):
        try:
            done = self.host.run(self.argv("show"), check=False, timeout=5)
        except subprocess.TimeoutExpired:
            return "no answer"
        return done.stdout + done.stderr

    def port(self, name):
        return next(port for port in self.show()["ports"] if port["name"] == name)

    def peer(self, name=None):
        """What `show` says of the named peer, or of the only one."""
        [peer] = [peer for tunnel in self.show()["tunnels"] for peer in tunnel["peers"]
                  if name in (None, peer["name"])]
        return peer

    def new_drops(self):
        """The drops since the start, or since the last expect_drops() or forget_drops()."""
        return {reason: count - self._drops_seen.get(reason, 0)
                for reason, count in self.show()["drops"].items()
                if count != self._drops_seen.get(reason, 0) and reason not in self.ignored_drops}

    def forget_drops(self):
        self._drops_seen = self.show()["drops"]

    def expect_drops(self, **expected):
        """Waits for exactly these new drops, and demands that there are no others."""
        def arrived():
            drops = self.new_drops()
            return all(drops.get(reason, 0) >= count for reason, count in expected.items())
        with contextlib.suppress(TimeoutError):
            wait_for(arrived)
        assert self.new_drops() == {reason: count for reason, count in expected.items() if count}
        for reason, count in expected.items():
            self._drops_seen[reason] = self._drops_seen.get(reason, 0) + count
