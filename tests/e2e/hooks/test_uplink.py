# SPDX-License-Identifier: BSD-3-Clause
"""wg-quick starts once the network is up, and hooks count on that."""

from harness.hooks import Hooked
from harness.wait import wait_for


def finding_the_uplink(net):
    site = Hooked(net, peer=True)
    site.wg0["PostUp"] = ("way=$(ip route get 203.0.113.1); "
                          + site.note("$(echo $way | cut -d' ' -f5)"))
    return site


def test_the_first_hooks_wait_for_the_link(net):
    site = finding_the_uplink(net)
    site.gateway.ports[1]["Gateway"] = net.b.wan_ip[4]
    site.router.ip("link add other type veth", "link set other up", "link set veth0 up",
                   "route add default dev other metric 2000000")
    net.b.router.ip("link set eth1 down")
    site.launch().wait_for_log("wan0: link is down")
    wait_for(lambda: site.gateway.command("show", check=False).returncode == 0)
    assert not site.forwards(timeout=0.5) and site.trace() == []
    net.b.router.ip("link set eth1 up")
    site.gateway.process.wait_for_log("is ready")
    assert site.trace() == ["wan0"]


def test_they_do_not_wait_for_ever(net):
    site = Hooked(net)
    site.wg0["PostUp"] = site.note("up")
    net.b.router.ip("link set eth1 down")
    site.gateway.start()
    assert site.trace() == ["up"]


def test_failed_hooks_run_again_when_a_lease_brings_a_default_route(net):
    site = finding_the_uplink(net)
    site.wg0["PreUp"] = site.note("try")
    site.gateway.start()
    assert site.down_reason() == "its hooks have failed"
    site.file.chmod(0o600)
    site.router.ip(f"route add default via {net.b.wan_ip[4]} proto dhcp")
    wait_for(lambda: site.down_reason() is None)
    assert site.trace() == ["try", "try", "wan0"] and site.forwards()


def test_a_hook_that_fails_for_another_reason_runs_once_for_each_new_uplink(net):
    site = Hooked(net)
    site.wg0.update(PreUp=site.note("try"), PostUp="false")
    site.gateway.start()
    site.router.ip(f"route add default via {net.b.wan_ip[4]}")
    wait_for(lambda: site.gateway.log().count("down behind its guards") == 2)
    site.wg0["PostUp"] = "true"
    site.reload()
    assert site.trace() == ["try"] * 3


def test_a_file_that_has_been_edited_waits_for_a_reload(net):
    site = finding_the_uplink(net)
    site.gateway.start()
    site.wg0["PostUp"] = site.note("draft")
    site.gateway.write()
    site.router.ip(f"route add default via {net.b.wan_ip[4]}")
    site.gateway.process.wait_for_log("not tried again")
    assert site.trace() == []
    site.reload()
    assert site.trace() == ["draft"]


def test_the_retries_end(net):
    site = Hooked(net)
    site.wg0.update(PreUp=site.note("try"), PostUp="false")
    site.gateway.start()
    for metric in range(1, 7):
        wait_for(lambda: site.gateway.log().count("down behind its guards") == metric)
        site.router.ip(f"route add default via {net.b.wan_ip[4]} metric {metric}")
    site.gateway.process.wait_for_log("not tried again")
    assert site.trace() == ["try"] * 6
