# SPDX-License-Identifier: BSD-3-Clause
"""Each up is followed by its own down hooks, once, whatever happens in between."""

import signal

import pytest

from harness.config import KeyPair, Tunnel
from harness.hooks import Hooked


def up(tag=""):
    return [f"PreUp{tag}", f"PostUp{tag}"]


def down(tag=""):
    return [f"PreDown{tag}", f"PostDown{tag}"]


def test_through_reloads(net):
    site = Hooked(net)
    site.wg0.update(site.notes("1"))
    gateway = site.gateway.start()
    assert site.trace() == up("1")

    site.wg0 = site.tunnel.interface = {"MTU": 1300, **site.wg0}
    site.reload()
    site.wg0.update(site.notes("2"))
    assert "change PreUp, PostUp, PreDown, PostDown" in site.reload("--dry-run").stdout
    assert site.trace() == []
    site.reload()
    assert site.trace() == down("1") + up("2")

    site.wg0.update(dict.fromkeys(site.notes()))
    site.reload()
    assert site.trace() == down("2") and site.down_reason() is None

    site.wg0.update(site.notes("3"))
    site.reload()
    del gateway.tunnels["wg0"]
    site.reload()
    assert site.trace() == up("3") + down("3")
    gateway.stop()
    assert site.trace() == []


def test_through_crashes(net):
    site = Hooked(net)
    gateway = site.gateway
    site.wg0.update(site.notes("1"))
    gateway.start().kill()
    site.wg0.update(site.notes("2"))
    gateway.start().kill()
    assert site.trace() == up("1") + down("1") + up("2")

    site.wg0.update(dict.fromkeys(site.notes()))
    gateway.start().stop()
    assert site.trace() == down("2")

    site.wg0.update(site.notes("3"))
    gateway.start().kill()
    del gateway.tunnels["wg0"]
    gateway.start().stop()
    assert site.trace() == up("3") + down("3")


def test_down_runs_what_a_crash_has_left(net):
    site = Hooked(net)
    site.wg0.update(PostUp="nft add table inet hooked", PreDown="ip link show %i",
                    PostDown=("! ip link show %i", "nft delete table inet hooked"))
    site.gateway.start()
    site.gateway.command("hooks", "--undo")
    site.gateway.kill()
    assert site.router.run("nft list tables").stdout
    site.gateway.command("down")
    assert not site.router.run("nft list tables").stdout
    assert not site.router.path("/run/moonlane-hooks").exists()


KILL_SWITCH = ("OUTPUT -p udp --sport $(wg show %i listen-port) "
               "-m mark ! --mark $(wg show %i fwmark)")


@pytest.mark.parametrize("end", ["crash", "failure"])
def test_a_kill_switch_is_undone_when_no_daemon_answers(net, end):
    site = Hooked(net)
    site.tunnel.peers[0]["AllowedIPs"] = "0.0.0.0/0"
    site.wg0.update(PostUp=(f"iptables -I {KILL_SWITCH}", "false" if end == "failure" else "true"),
                    PreDown=f"iptables -D {KILL_SWITCH}")
    site.gateway.start()
    assert "--sport 51820 -m mark ! --mark 0xca6c" in site.router.run("iptables -S").stdout
    site.gateway.kill() if end == "crash" else site.gateway.stop()
    site.gateway.command("down")
    assert "mark" not in site.router.run("iptables -S").stdout


def test_so_it_is_when_the_next_daemon_has_another_port_and_no_mark(net):
    site = Hooked(net)
    site.tunnel.peers[0]["AllowedIPs"] = "0.0.0.0/0"
    script = site.directory / "undo"
    script.write_text(f"IFS=$'\\n'; iptables -D {KILL_SWITCH.replace('%i', 'wg0')}")
    site.wg0.update(ListenPort=None, PostUp=f"iptables -I {KILL_SWITCH}", PreDown=f"bash {script}")
    site.gateway.start().kill()
    site.tunnel.peers[0]["AllowedIPs"] = "10.2.0.0/24"
    site.wg0.update(PostUp="true", PreDown=None)
    site.gateway.start()
    assert "mark" not in site.router.run("iptables -S").stdout


def test_so_it_is_when_post_up_sets_the_mark_and_then_fails(net):
    site = Hooked(net)
    site.wg0.update(PostUp=f"wg set %i fwmark 1234; iptables -I {KILL_SWITCH}; false",
                    PreDown=f"iptables -D {KILL_SWITCH}")
    site.gateway.start()
    site.reload(check=False)
    assert site.router.run("iptables -S").stdout.count("--mark 0x4d2") == 1
    site.gateway.stop()
    assert "mark" not in site.router.run("iptables -S").stdout


def test_a_kill_switch_follows_a_new_port_or_mark(net):
    site = Hooked(net)
    site.wg0.update(FwMark=7, PostUp=f"iptables -I {KILL_SWITCH}",
                    PreDown=f"iptables -D {KILL_SWITCH}")
    site.gateway.start()
    for change, rule in (({"FwMark": 9}, "--sport 51820 -m mark ! --mark 0x9"),
                         ({"ListenPort": 999}, "--sport 999 -m mark ! --mark 0x9")):
        site.wg0.update(change)
        site.reload()
        rules = site.router.run("iptables -S").stdout
        assert rule in rules and rules.count("--mark") == 1


def test_rules_do_not_pile_up_when_a_line_fails_half_way(net):
    site = Hooked(net)
    site.wg0.update(PostUp="iptables -A FORWARD -i %i; false; iptables -A FORWARD -o %i",
                    PostDown="iptables -D FORWARD -o %i; iptables -D FORWARD -i %i")
    site.gateway.start()
    site.reload(check=False)
    assert site.router.run("iptables -S FORWARD").stdout.count("wg0") == 1


def test_a_crash_in_the_middle_of_a_hook(net):
    site = Hooked(net)
    site.wg0.update(site.notes(), PostUp=site.pause("up") + "; " + site.note("PostUp"))
    site.launch()
    site.reached("up")
    site.gateway.kill()
    site.wg0.update(site.notes("2"))
    site.gateway.start()
    site.resume("up")
    assert site.trace() == ["PreUp"] + down() + up("2")


def test_a_down_hook_that_fails_stops_no_other(net):
    site = Hooked(net)
    site.wg0.update(PreDown="false", PostDown=("false", site.note("last")))
    site.gateway.start()
    site.wg0.update(PreDown=None, PostDown=None, PostUp=site.note("new"))
    done = site.reload(check=False)
    assert done.returncode == 1 and done.stderr.count("exited with status 1") == 2
    assert site.trace() == ["last", "new"] and site.down_reason() is None


def test_a_refused_reload(net):
    site = Hooked(net)
    site.wg0.update(site.notes("1"), PreDown=None)
    site.gateway.start()
    site.trace()
    site.router.udp("0.0.0.0", 999)
    site.wg0.update(site.notes("2"), ListenPort=999)
    assert "changed nothing\n" in site.reload(check=False).stderr
    assert site.trace() == [] and site.down_reason() is None

    site.wg0["ListenPort"] = 998
    site.reload()
    site.trace()
    site.wg0["ListenPort"] = 999
    assert "changed nothing\n" in site.reload(check=False).stderr
    assert site.trace() == [] and site.down_reason() is None
    site.wg0.update(site.notes("3"))
    assert "changed nothing but what PreDown has done" in site.reload(check=False).stderr
    assert site.trace() == ["PreDown2"] and site.down_reason()
    site.wg0["ListenPort"] = 998
    site.reload()
    assert site.trace() == ["PostDown2"] + up("3")


def test_reloads_wait_for_each_other_and_end_with_the_daemon(net):
    site = Hooked(net)
    gateway = site.gateway.start()
    site.wg0["PostUp"] = site.pause("first")
    gateway.write()
    first = site.router.start(gateway.argv("reload"))
    site.reached("first")
    gateway.tunnels["wg1"] = Tunnel({"PrivateKey": KeyPair().private, **site.notes(),
                                     "PostUp": site.pause("second")})
    gateway.write()
    gateway.process.send_signal(signal.SIGHUP)
    second = site.router.start(gateway.argv("reload"))
    assert len(gateway.show()["tunnels"]) == 1 and first.running()
    site.resume("first")
    assert first.wait() == 0
    site.reached("second")
    gateway.stop()
    assert second.wait() == 1
    assert site.trace() == ["PreUp"] + down()
