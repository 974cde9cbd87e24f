# SPDX-License-Identifier: BSD-3-Clause
"""`moonlane capture`: what it shows, what it must never show, and that it holds nothing up."""

import os
import re
import shlex
import shutil
import signal
import socket
import struct
from dataclasses import dataclass

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from harness import protocol
from harness.frames import Wire, datagram, parse_ip, payload_of
from harness.wait import PATIENCE, wait_for

COOKED_LEN = 16
SIDES = ["clear", "encrypted", "drops"]


@dataclass
class Captured:
    side: str
    outbound: bool
    ether_type: int
    data: bytes  # behind the cooked header
    whole_len: int
    comment: str


def pcapng_read(path):
    """The packets in all whole blocks."""
    data, at, packets = path.read_bytes(), 0, []
    while at + 8 <= len(data):
        kind, size = struct.unpack_from("=II", data, at)
        block, at = data[at + 8:at + size - 4], at + size
        if kind != 6 or at > len(data):
            continue
        side, _, _, length, whole = struct.unpack_from("=5I", block)
        direction, ether_type = struct.unpack_from("!H12xH", block, 20)
        options = block[20 + length + -length % 4:]
        code, option_len = struct.unpack_from("=HH", options)
        packets.append(Captured(SIDES[side], direction == 4, ether_type,
                                block[20 + COOKED_LEN:20 + length], whole - COOKED_LEN,
                                options[4:4 + option_len].decode() if code == 1 else ""))
    return packets


class Capture:
    def __init__(self, gateway, *arguments):
        self.path = gateway.directory / "capture.pcapng"
        self.process = gateway.host.start(gateway.argv("capture", "-w", self.path, *arguments))
        self.process.wait_for_log("capturing")

    def result(self):
        assert self.process.wait() == 0, self.process.log()
        captured, self.missed = map(int, re.search(r"(\d+) packets captured, (\d+) missed",
                                                   self.process.log()).groups())
        packets = pcapng_read(self.path)
        assert len(packets) == captured
        return packets

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        return self.result()


def inward(net, payload, version=4, **fields):
    return datagram(net.b.host_ip[version], net.a.host_ip[version], payload, **fields)


def pipe(gateway, arguments, reader):
    command = f"{shlex.join(map(str, gateway.argv('capture', *arguments)))} | {reader}"
    process = gateway.host.start(["bash", "-o", "pipefail", "-c", command])
    process.wait_for_log("capturing")
    return process


@pytest.mark.parametrize("mode, version", [("single", 4), ("pipeline", 6)])
def test_both_sides_show_exactly_what_passed(net, mode, version):
    gateway, peer = net.with_scripted_peer(mode, outer=version)
    sock = net.a.host.udp(net.a.host_ip[version], 40000)
    capture = Capture(gateway, "clear,encrypted")
    peer.connect()
    packet = inward(net, b"inward", version)
    message = peer.send_packet(packet)
    assert sock.recv(100) == b"inward"
    sock.sendto(b"outward", (net.b.host_ip[version], 40000))
    sealed = peer.receive(protocol.DATA)
    packets = capture.stop()

    came, left = [each for each in packets if each.side == "clear"]
    assert (came.data, came.outbound) == (bytes(packet), False)
    assert left.outbound and left.data.endswith(b"outward")
    outer = [(each.outbound, payload_of(parse_ip(each.data)))
             for each in packets if each.side == "encrypted"]
    assert sorted((outbound, protocol.kind_of(text), len(text)) for outbound, text in outer) == [
        (False, 1, 148), (False, 4, 32), (False, 4, len(message)),
        (True, 2, 92), (True, 4, len(sealed))]
    assert (False, message) in outer and (True, sealed) in outer
    assert all(len(each.data) == each.whole_len for each in packets)
    assert capture.missed == 0
    assert capture.path.stat().st_mode & 0o777 == 0o600

    lines = gateway.host.run(["tcpdump", "-Z", "root", "-nr", capture.path]).stdout.splitlines()
    assert len(lines) == len(packets) and all("UDP, length" in line for line in lines)


@pytest.mark.parametrize("mode, outer", [("single", 6), ("pipeline", 4)])
def test_drops_have_their_reason_and_no_unproven_text(net, mode, outer):
    gateway, peer = net.with_scripted_peer(mode, outer=outer)
    sock = net.a.host.udp(net.a.host_ip[4], 40000)
    lan = Wire(net.a.host, "eth0")
    capture = Capture(gateway, "clear,drops")

    peer.send(peer.session.seal(inward(net, b"forged" * 100))[:-16] + bytes(16))
    peer.send(peer.send_packet(bytes(inward(net, b"once")) + b"beyond the packet"))
    peer.send_packet(b"no IP packet" * 3)
    peer.send_packet(b"")
    stranger = datagram("10.77.0.1", net.a.host_ip[4], b"stranger")
    peer.send_packet(bytes(stranger) + b"beyond the packet")
    peer.send(struct.pack("<II", protocol.DATA, 7) + bytes(40))
    peer.send(protocol.with_macs(peer.handshake().initiate(), os.urandom(32)))
    lan.send(Ether(src=lan.mac, dst="02:00:00:00:00:99", type=0x88b5) / (b"elsewhere" * 9))
    outward = {reason: datagram(net.a.host_ip[4], net.b.host_ip[4], **fields) for reason, fields in
               [("ttl_expired", {"ttl": 1}), ("bad_checksum", {"chksum": 1}),
                ("malformed", {"len": 999})]}
    for packet in outward.values():
        lan.send_ip(net.a.router.mac("lan0"), packet)
    reasons = ["bad_tag", "replay", "bad_inner", "source_not_allowed", "unknown_session",
               "bad_mac1", "other_mac", *outward]
    gateway.expect_drops(**dict.fromkeys(reasons, 1))
    assert sock.recv(100) == b"once"
    packets = capture.stop()

    drops = {each.comment: each for each in packets if each.side == "drops"}
    assert sorted(each.comment for each in packets if each.side == "drops") == sorted(reasons)
    headers = {4: 20, 6: 40}[outer] + 8 + 16
    for reason in "bad_tag", "replay", "bad_inner":
        assert len(drops[reason].data) == headers < drops[reason].whole_len
    for reason in "bad_tag", "replay", "bad_inner", "unknown_session", "bad_mac1":
        assert parse_ip(drops[reason].data).src == net.b.wan_ip[outer]
    assert IP(drops["source_not_allowed"].data).src == "10.77.0.1"
    for reason, packet in outward.items():
        assert (drops[reason].ether_type, drops[reason].data) == (0x0800, bytes(packet))
    assert (drops["other_mac"].ether_type, drops["other_mac"].data) == (0x88b5, b"elsewhere" * 9)
    assert [each.data for each in packets if each.side == "clear"] == [
        bytes(inward(net, b"once")), bytes(stranger)]
    for text in b"forged", b"beyond", b"no IP":
        assert text not in capture.path.read_bytes()


def test_filter_count_snap_length_and_file(net):
    gateway, peer = net.with_scripted_peer()
    sock = net.a.host.udp(net.a.host_ip[4], 40000)
    old = gateway.directory / "capture.pcapng"
    old.write_text("old")
    old.chmod(0o644)
    with old.open("rb") as onlooker:
        capture = Capture(gateway, "-n", "2", "-s", "100", "clear", "inbound and udp[900] = 7")
        sock.sendto(bytes([7]) * 1000, (net.b.host_ip[4], 40000))
        for number, fill in enumerate([6, 7, 8, 7, 7]):
            peer.send_packet(inward(net, bytes([fill]) * 1000, sport=number))
        packets = capture.result()
        assert onlooker.read() == b"old"
    assert [IP(each.data)[UDP].sport for each in packets] == [1, 3]
    assert {(COOKED_LEN + len(each.data), each.whole_len) for each in packets} == {(100, 1028)}
    assert old.stat().st_mode & 0o777 == 0o600


def test_tcpdump_reads_it_live_and_its_end_ends_the_capture(net):
    gateway, peer = net.with_scripted_peer()
    process = pipe(gateway, ["clear"], "tcpdump -Z root -nlr - -c 2")
    net.a.host.udp(net.a.host_ip[4], 40000)
    for port in 1111, 2222:
        peer.send_packet(inward(net, b"live", sport=port))
        process.wait_for_log(rf"IP 10.2.0.2.{port} > 10.1.0.2.40000: UDP, length 4")
    assert process.wait() == 0
    gateway.process.wait_for_log("the capture has ended")


@pytest.mark.long
def test_tshark_reads_it_live(net):
    if not shutil.which("tshark"):
        pytest.skip("tshark is not installed")
    gateway, peer = net.with_scripted_peer()
    process = pipe(gateway, ["encrypted,drops"],
                   "tshark -nlr - -T fields -e frame.interface_name -e wg.type -e frame.comment")
    peer.connect()
    peer.send(peer.session.seal(inward(net, b"forged"))[:-16] + bytes(16))
    for line in "encrypted\t1\t", "encrypted\t2\t", "encrypted\t4\t", "drops\t.*\tbad_tag":
        process.wait_for_log(f"^{line}$", 4 * PATIENCE)


def flood(net, gateway, count):
    """Sends so many long packets into the tunnel, in steps that no ring overflows with."""
    sock = net.a.host.udp(net.a.host_ip[4])
    control = net.b.router.udp(net.b.wan_ip[4], 51820)
    for _ in range(count // 100):
        for _ in range(100):
            sock.sendto(bytes(1300), (net.b.host_ip[4], 40000))
        for _ in range(100):
            control.recv(2000)
    control.close()
    gateway.expect_drops()
    return sock


def test_a_stalled_client_holds_up_nothing_and_learns_what_it_missed(net):
    gateway, peer = net.with_scripted_peer()
    peer.socket.close()
    capture = Capture(gateway, "clear")
    capture.process.send_signal(signal.SIGSTOP)
    flood(net, gateway, 5000)
    assert "another capture" in gateway.command("capture", "drops", check=False).stderr
    capture.process.send_signal(signal.SIGCONT)
    assert len(capture.stop()) + capture.missed == 5000
    assert capture.missed > 0

    # The filter comes before the queue, so the same flood cannot crowd out a rare packet.
    capture = Capture(gateway, "clear", "port 7")
    capture.process.send_signal(signal.SIGSTOP)
    flood(net, gateway, 5000).sendto(b"rare", (net.b.host_ip[4], 7))
    wait_for(lambda: gateway.peer()["tx_packets"] > 10001, "the rare packet")
    capture.process.send_signal(signal.SIGCONT)
    [rare] = capture.stop()
    assert rare.data.endswith(b"rare") and capture.missed == 0


def test_either_end_may_die(net):
    gateway = net.a.gateway().start()
    Capture(gateway, "drops").process.kill()
    gateway.process.wait_for_log("the capture has ended")
    capture = Capture(gateway, "drops")
    gateway.stop()
    assert capture.process.wait() == 1
    assert "the daemon has ended the capture" in capture.process.log()
    assert "moonlane run" in gateway.command("capture", "drops", check=False).stderr


def test_bad_requests_are_refused(net):
    gateway = net.a.gateway().start()
    link, target = gateway.directory / "link", gateway.directory / "target"
    target.write_text("kept")
    link.symlink_to(target)
    for arguments, status, words in [(["inner"], 2, "is no side"),
                                     (["clear", "port port"], 2, "bad filter"),
                                     (["clear", "ip6 protochain 6"], 1, "loops"),
                                     (["-w", link, "clear"], 1, "it is a link"),
                                     (["-w", "/dev/full", "clear"], 1, "No space")]:
        done = gateway.command("capture", *arguments, check=False)
        assert done.returncode == status and words in done.stderr
    assert target.read_text() == "kept"

    accept, unknown = struct.pack("=HBBI", 6, 0, 0, 1), struct.pack("=HBBI", 0xff, 0, 0, 0)
    started, refused = 0, 2
    for head, program, answer in [((1, 64, 1), accept, started), ((8, 64, 1), accept, refused),
                                  ((1, 8, 1), accept, refused), ((1, 64, 513), accept, refused),
                                  ((1, 64, 0), b"", refused),
                                  ((1, 64, 2), unknown + accept, refused)]:
        with socket.socket(socket.AF_UNIX) as sock:
            sock.settimeout(PATIENCE)
            sock.connect(str(gateway.runtime_dir / "capture.sock"))
            sock.sendall(struct.pack("=3I", *head) + program.ljust(4096, b"\0"))
            assert sock.recv(32)[24] == answer
            sock.shutdown(socket.SHUT_WR)
            while sock.recv(4096):
                pass
