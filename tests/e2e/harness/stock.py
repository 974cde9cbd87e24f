# SPDX-License-Identifier: BSD-3-Clause
"""A stock peer: wireguard-go, set up as wg-quick would."""

import os

from .wait import wait_for


def wg_quick_up(host, tunnel):
    """Brings a tunnel up as wg0 with the real wg-quick."""
    plain = tunnel.stripped()
    plain.interface.update({key: tunnel.interface[key] for key in ("Address", "Table", "FwMark")
                            if key in tunnel.interface})
    path = host.directory / "wg0.conf"
    path.touch(0o600)
    path.write_text(plain.text())
    # The shell stays, so that wireguard-go is ended with it.
    shell = host.start(["sh", "-c", f"wg-quick up {path} && echo done && sleep infinity"])
    shell.wait_for_log("^done")


class WireguardGo:
    def __init__(self, host, tunnel, name="wg0"):
        self.host = host
        self.name = name
        self.process = host.start(["wireguard-go", "--foreground", name],
                                  env={**os.environ, "LOG_LEVEL": "verbose"})
        self.process.wait_for_log("UAPI listener started")
        host.run(f"wg setconf {name} /dev/stdin", input=tunnel.stripped().text())
        host.ip(*tunnel.ip_commands(name))
        port = tunnel.interface["ListenPort"]
        wait_for(lambda: host.run(f"ss -Hlun sport = {port}").stdout, "wireguard-go to listen")

    def show(self, field):
        """The last word of `wg show NAME FIELD`: the value, if there is one peer."""
        return self.host.run(f"wg show {self.name} {field}").stdout.split()[-1]

    def stop(self):
        self.process.stop()
