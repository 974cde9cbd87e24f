# SPDX-License-Identifier: BSD-3-Clause
"""A gateway at site a whose hooks leave a trace, and can be made to wait for the test."""

import contextlib

from .config import encode
from .wait import wait_for


class Hooked:
    """`wg0` is the tunnel's [Interface] section. wireguard-go at site b is there if `peer` is."""

    def __init__(self, net, peer=False, **settings):
        self.net = net
        self.router = net.a.router
        self.directory = self.router.directory
        self.trace_path = self.directory / "trace"
        self.trace_path.touch()
        self.tunnel = net.a.tunnel()
        self.wg0 = self.tunnel.interface
        self.gateway = net.a.gateway(tunnel=self.tunnel, **settings)
        self.file = self.gateway.directory / "tunnels/wg0.conf"
        if peer:
            net.b.wireguard_go(net.b.tunnel(calls=False))

    def note(self, words):
        """A command that adds a line to the trace."""
        return f"echo {words} >>{self.trace_path}"

    def notes(self, tag=""):
        """One hook of each kind, which notes its own name."""
        return {key: self.note(key + tag) for key in ("PreUp", "PostUp", "PreDown", "PostDown")}

    def trace(self):
        """The lines since the last call."""
        lines = self.trace_path.read_text().splitlines()
        self.trace_path.write_text("")
        return lines

    def pause(self, name):
        """A command that goes on after resume(name). It gives up when its helper has gone."""
        return (f"touch {self.directory}/{name}.reached; until [ -e {self.directory}/{name} ]; "
                "do kill -0 $PPID; sleep 0.02; done")

    def reached(self, name):
        wait_for((self.directory / f"{name}.reached").exists, f"the hook to reach {name}")

    def resume(self, name):
        (self.directory / name).touch()

    def key_file(self, name, key):
        path = self.directory / name
        path.touch(0o600)
        path.write_text(encode(key))
        return path

    def launch(self):
        """Starts the daemon, and does not wait until it is ready."""
        gateway = self.gateway
        gateway.write()
        process = gateway.process = self.router.start(gateway.argv("run"))
        self.net.lab.callback(lambda: gateway.process is process and gateway.stop())
        return process

    @contextlib.contextmanager
    def under_wg_quick(self):
        """Has the real wg-quick run the tunnel's file meanwhile."""
        self.gateway.write()
        self.router.run(["sh", "-c", f"wg-quick up {self.file} >/dev/null 2>&1"])
        try:
            yield
        finally:
            self.router.run(f"wg-quick down {self.file}")

    def reload(self, *arguments, **options):
        return self.gateway.reload(*arguments, **options)

    def down_reason(self, name="wg0"):
        return next(each["down"] for each in self.gateway.show()["tunnels"] if each["name"] == name)

    def forwards(self, **options):
        return self.net.a.host.ping(self.net.b.host_ip[4], **options)
