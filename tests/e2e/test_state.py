# SPDX-License-Identifier: BSD-3-Clause
"""What StateDir keeps across a restart: learned endpoints, and our handshakes' timestamps."""

import hashlib
import re
import struct
import time

from harness import protocol
from harness.config import KeyPair, encode
from harness.wait import wait_for

SECOND = 10**9


def state_file(*lines, version=1):
    text = "".join(f"{line}\n" for line in [f"moonlane-state {version}", *lines]).encode()
    return text + b"end %s\n" % hashlib.blake2b(text, digest_size=16).hexdigest().encode()


def saved(gateway):
    path = gateway.state_dir / "peers"
    return path.read_text(errors="replace") if path.exists() else ""


def accept(peer):
    """Answers the next initiation, and returns its timestamp in nanoseconds since 1970."""
    initiation, handshake = peer.receive(protocol.INITIATION), peer.handshake()
    response, session = handshake.respond(initiation)
    peer.send(peer.with_macs(response))
    peer.adopt(session)
    seconds, nanoseconds = struct.unpack(">QI", handshake.remote_timestamp)
    return (seconds - 2**62 - 10) * SECOND + nanoseconds


def test_a_peer_behind_nat_is_called_after_kill_9(net):
    peer = net.b.scripted_peer()
    peer.socket = net.b.router.udp(net.b.wan_ip[4], 40001)
    gateway = net.a.gateway(tunnel=net.a.tunnel(calls=False)).start()
    peer.connect()
    wait_for(lambda: "192.0.2.2 40001 192.0.2.1" in saved(gateway), "the endpoint in the file")
    # So there is no room for a secret.
    assert re.fullmatch(rf"moonlane-state 1\ndeparted 0\n"
                        rf"peer wg0 {re.escape(encode(net.b.keys.public))} \d{{1,19}} "
                        r"192.0.2.2 40001 192.0.2.1\nend [0-9a-f]{32}\n", saved(gateway))
    gateway.kill()
    gateway.start()
    peer.accept()
    gateway.stop()

    gateway.tunnels["wg0"] = net.a.tunnel(Endpoint="192.0.2.2:9")
    assert gateway.start().peer()["endpoint"] == "192.0.2.2:9"


def test_the_file_is_replaced_and_never_written_in_place(net):
    peer, gateway, old = net.b.scripted_peer(), net.a.gateway(), state_file("departed 1")
    gateway.state_dir.mkdir(parents=True)
    (gateway.state_dir / "peers").write_bytes(old)
    with open(gateway.state_dir / "peers", "rb") as reader:
        gateway.start()
        peer.accept()
        wait_for(lambda: "192.0.2.2 51820" in saved(gateway), "the endpoint in the file")
        assert reader.read() == old


def test_timestamps_keep_rising_although_the_clock_is_a_day_behind(net):
    peer, gateway = net.b.scripted_peer(), net.a.gateway()
    stamps = [time.time_ns() + 86400 * SECOND]
    gateway.state_dir.mkdir(parents=True)
    (gateway.state_dir / "peers").write_bytes(
        state_file(f"peer wg0 {encode(net.b.keys.public)} {stamps[0]} - 0 -"))

    def reload():
        gateway.write()
        gateway.command("reload")

    gateway.start()
    stamps.append(accept(peer))
    wait_for(lambda: str(stamps[-1]) in saved(gateway), "the timestamp in the file")
    gateway.kill()
    gateway.start()
    stamps.append(accept(peer))

    keys, tunnel = KeyPair(), gateway.tunnels["wg0"]
    tunnel.interface["PrivateKey"], peer.remote_public = keys.private, keys.public
    reload()
    stamps.append(accept(peer))
    gateway.tunnels = {"renamed": tunnel}
    reload()
    stamps.append(accept(peer))

    gateway.tunnels = {}
    reload()
    gateway.stop()
    gateway.start()
    gateway.tunnels = {"wg0": tunnel}
    reload()
    stamps.append(accept(peer))
    assert stamps == sorted(set(stamps))


def test_a_corrupt_file_and_a_full_disk_cost_a_warning_each(net):
    peer, gateway = net.b.scripted_peer(), net.a.gateway(StateDir="/run/state")
    net.a.router.run("mount --mkdir -t tmpfs -o size=8k tmpfs /run/state")
    gateway.state_dir = net.a.router.path("/run/state")
    (gateway.state_dir / "peers").write_bytes(state_file("departed 1").replace(b"d 1", b"d 7"))
    (gateway.state_dir / "filler").write_bytes(bytes(4096))
    gateway.start()
    peer.accept()
    gateway.process.wait_for_log("cannot write /run/state/peers: No space left")
    assert "departed 7" in saved(gateway)
    gateway.command("health", "--timeout", 15)
    (gateway.state_dir / "filler").unlink()
    gateway.process.wait_for_log("is being written again")
    assert "192.0.2.2 51820" in saved(gateway)
    assert gateway.log().count("cannot use /run/state/peers: it is damaged") == 1
    assert gateway.log().count("cannot write") == 1


def test_so_does_a_disk_that_is_too_full_for_the_directory(net):
    peer, gateway = net.b.scripted_peer(), net.a.gateway(StateDir="/run/full/state")
    net.a.router.run("mount --mkdir -t tmpfs -o nr_inodes=1 tmpfs /run/full")
    gateway.start()
    peer.accept()
    gateway.process.wait_for_log("cannot write /run/full/state/peers: No space left")
    net.a.router.run("mount -o remount,nr_inodes=9 /run/full")
    gateway.process.wait_for_log("is being written again")


def test_a_rekey_that_the_file_has_missed_locks_nobody_out(net):
    """The power failed while the writer rested, and took the clock with it."""
    peer, gateway = net.b.scripted_peer(), net.a.gateway()
    newest = time.time_ns() + 86400 * SECOND
    gateway.state_dir.mkdir(parents=True)
    (gateway.state_dir / "peers").write_bytes(state_file(
        f"peer wg0 {encode(net.b.keys.public)} {newest - 100 * SECOND} - 0 -",
        *(f"peer wg0 {encode(KeyPair().public)} {newest} - 0 -" for _ in range(400))))
    gateway.start()
    assert accept(peer) > newest + 21 * SECOND  # the rest after 401 peers
