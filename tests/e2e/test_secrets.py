# SPDX-License-Identifier: BSD-3-Clause
"""Keys lie in locked pages only, for no longer than they are needed, and reach no core dump."""

import base64
import os
import re
import signal
import stat
import time

import pytest

from harness.frames import datagram
from harness.traffic import receive_many
from harness.vitals import kibibytes, proc
from harness.wait import wait_for

MAPPING = re.compile(r"^(\w+)-(\w+) rw.*\n(?:.*\n)*?VmFlags:(.*)", re.M)
LOCKED, NOWHERE = {"locked"}, set()
PAGE = os.sysconf("SC_PAGESIZE")


def pages_in_use(memory, pages, first, end):
    """Their content. The top two bits of a pagemap entry say present and swapped."""
    tops = os.pread(pages.fileno(), 8 * (end - first), 8 * first)[7::8]
    return b"".join(os.pread(memory.fileno(), len(run[0]) * PAGE, (first + run.start()) * PAGE)
                    for run in re.finditer(rb"[\x40-\xff]+", tops))


def whereabouts(gateway, *secrets):
    """For each: the kinds of page that hold either half of it, clamped or not."""
    smaps = proc(gateway, "smaps").read_text()
    if re.search(r"lib[at]san", smaps):
        pytest.skip("a sanitizer's memory is too large to search")
    found = [set() for _ in secrets]
    with open(proc(gateway, "mem"), "rb") as memory, open(proc(gateway, "pagemap"), "rb") as pages:
        for start, end, flags in MAPPING.findall(smaps):
            if "mm" in flags.split():  # a packet socket's ring
                continue
            content = pages_in_use(memory, pages, int(start, 16) // PAGE, int(end, 16) // PAGE)
            content = content.replace(bytes(256), bytes(16))  # most of it, and slow to search
            for places, secret in zip(found, secrets):
                if secret[1:16] in content or secret[16:31] in content:
                    places.add("locked" if "lo" in flags.split() else f"unlocked, at {start}")
    return found


def keys_of(session):
    return session.send_key, session.receive_key


def exchange(net, peer, sock, count=20):
    inner = bytes(datagram(net.b.host_ip[4], net.a.host_ip[4], b"in"))
    for _ in range(count):
        peer.send_packet(inner)
        sock.sendto(b"out", (net.b.host_ip[4], 40000))
    assert receive_many(sock, count) == [b"in"] * count
    assert [peer.receive_packet().load for _ in range(count)] == [b"out"] * count


def start_under(gateway, *wrapper):
    plain = gateway.argv
    gateway.argv = lambda name, *more: [*(wrapper if name == "run" else ()), *plain(name, *more)]
    return gateway.start()


@pytest.mark.parametrize("mode, engine", [
    ("pipeline", "auto"), pytest.param("single", "libsodium", marks=pytest.mark.long)])
def test_keys_are_locked_while_they_live_and_gone_afterwards(net, mode, engine):
    private, preshared = net.a.keys.private, os.urandom(32)
    peer = net.b.scripted_peer(preshared_key=preshared)
    gateway = net.a.gateway(mode, net.a.tunnel(PresharedKey=preshared), Crypto=engine).start()
    sock = net.a.host.udp(net.a.host_ip[4], 40000)
    first = peer.accept()
    exchange(net, peer, sock)
    gateway.command("reload")
    net.a.router.run("wg show wg0")
    net.a.router.run("wg set wg0 private-key /dev/stdin", input=base64.b64encode(private).decode())
    texts = [base64.b64encode(private), private.hex().encode(), base64.b64encode(preshared)]
    assert whereabouts(gateway, private, preshared, *keys_of(first), *texts) == \
        [LOCKED] * 4 + [NOWHERE] * 3

    for _ in range(2):
        last = peer.connect()
        wait_for(lambda: gateway.peer()["handshakes"] == len(peer.sessions), "the new session")
        exchange(net, peer, sock)
    assert whereabouts(gateway, *keys_of(first), *keys_of(last)) == [NOWHERE] * 2 + [LOCKED] * 2

    gateway.tunnels["wg0"].peers = []
    gateway.write()
    gateway.command("reload")
    wait_for(lambda: not any(whereabouts(gateway, preshared, *keys_of(last))), "the keys to go")


@pytest.mark.long
@pytest.mark.timeout(600)
def test_an_idle_peers_keys_are_gone_after_540_s(net):
    gateway, peer = net.with_scripted_peer()
    erased = time.monotonic() + 540
    assert whereabouts(gateway, *keys_of(peer.session)) == [LOCKED] * 2
    time.sleep(erased - time.monotonic())
    wait_for(lambda: not any(whereabouts(gateway, *keys_of(peer.session))), "the keys to go")


def test_a_low_limit_on_locked_memory_costs_one_warning(net):
    peer = net.b.scripted_peer()
    gateway = start_under(net.a.gateway(), "prlimit", "--memlock=200000",
                          "setpriv", "--bounding-set=-ipc_lock", "--inh-caps=-ipc_lock")
    peer.accept()
    gateway.command("reload")
    exchange(net, peer, net.a.host.udp(net.a.host_ip[4], 40000))
    assert gateway.log().count("cannot lock all keys") == 1
    assert kibibytes(gateway, "VmLck") > 0


def dumps_core(process):
    process.send_signal(signal.SIGQUIT)
    return os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT).si_code == os.CLD_DUMPED


def test_only_root_reaches_the_sockets_and_a_crash_dumps_no_core(net):
    wrapper = ["env", "--default-signal=QUIT", "-C", net.lab.directory,
               "sh", "-c", 'ulimit -c "$(ulimit -Hc)" && exec "$@"', "sh"]
    gateway = start_under(net.a.gateway(), *wrapper)
    sockets = [path for directory in (gateway.runtime_dir, net.a.router.path("/run/wireguard"))
               for path in directory.iterdir() if path.is_socket()]
    assert len(sockets) >= 2
    assert not any(path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) for path in sockets)

    other = net.a.router.start([*wrapper, "sh", "-c", "echo started && exec sleep 100"])
    other.wait_for_log("started")
    if not dumps_core(other):
        pytest.skip("no program dumps core here")
    assert not dumps_core(gateway.process)
    assert gateway.wait() == -signal.SIGQUIT
