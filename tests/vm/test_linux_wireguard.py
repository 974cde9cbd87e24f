# SPDX-License-Identifier: BSD-3-Clause
"""moonlane against the reference: Linux's own WireGuard, in a guest at site b."""

import os

import pytest

from harness.frames import Wire
from harness.guest import Guest
from harness.interop import check_tunnel


def start_wireguard(guest, site, tunnel):
    config, batch = site.router.directory / "wg0.conf", site.router.directory / "wg0.batch"
    config.write_text(tunnel.stripped().text())
    batch.write_text("\n".join(tunnel.ip_commands("wg0")) + "\n")
    guest.run("ip link add wg0 type wireguard", f"wg setconf wg0 {config}", f"ip -batch {batch}")


@pytest.mark.timeout(600)
def test_both_modes_and_both_roles(net):
    """One test, since the boot takes longer than all the rest."""
    a, b = net.a, net.b
    guest = Guest(b.router)
    guest.run("modprobe --all virtio_net wireguard", "echo 1 >/proc/sys/net/ipv4/ip_forward",
              f"ip address add {b.lan_ip[4]}/24 dev eth0", "ip link set eth0 up",
              f"ip address add {b.wan_ip[4]}/24 dev eth1", "ip link set eth1 up")
    assert b.host.ping(b.lan_ip[4])

    for mode, caller, key in [("single", a, None), ("single", b, os.urandom(32)),
                              ("pipeline", a, os.urandom(32)), ("pipeline", b, None)]:
        print(f"{mode}, site {caller.name} calls")
        wan = Wire(b.router, "eth1", outgoing=True)
        start_wireguard(guest, b, b.tunnel(calls=caller is b, PresharedKey=key))
        gateway = a.gateway(mode, a.tunnel(calls=caller is a, PresharedKey=key)).start()
        check_tunnel(net, wan, caller, size=1 << 18)
        assert not {"bad_tag", "replay", "bad_inner", "bad_checksum"} & gateway.new_drops().keys()
        assert guest.run("cat /sys/class/net/wg0/statistics/rx_errors") == "0\n"
        guest.run("ip link delete wg0")
        gateway.stop()
