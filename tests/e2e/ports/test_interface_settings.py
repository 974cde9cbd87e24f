# SPDX-License-Identifier: BSD-3-Clause
"""What the daemon changes on a kernel interface is put back, even if it was killed in between."""


def settings(host):
    [link] = host.ip_json("link show eth0")
    return link["mtu"], "UP" in link["flags"]


def test_a_clean_run_undoes_what_a_killed_one_changed(net):
    router = net.a.router
    router.ip("link set eth0 mtu 1400 down")
    gateway = net.a.gateway().start()
    gateway.kill()
    assert settings(router) == (1500, True)

    gateway.ports[0]["MTU"] = 2000
    gateway.start()
    assert settings(router) == (2000, True)
    gateway.stop()
    assert settings(router) == (1400, False)
    assert not list(gateway.runtime_dir.glob("*.interface"))


def test_so_does_down(net):
    net.a.router.ip("link set eth0 mtu 1400 down")
    gateway = net.a.gateway().start()
    gateway.kill()
    gateway.command("down")
    assert settings(net.a.router) == (1400, False)
