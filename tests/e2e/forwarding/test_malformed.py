# SPDX-License-Identifier: BSD-3-Clause
"""Each malformed frame is one drop under the right reason, and harms nothing."""

from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from harness.frames import Wire, datagram, payload_of
from harness.topology import LISTEN_PORT


def check_drops(gateway, wire, mac, cases):
    for name, (reason, packet) in cases.items():
        print(name)
        wire.send(bytes(Ether(src=wire.mac, dst=mac, type=0x0800)) + bytes(packet))
        gateway.expect_drops(**{reason: 1})


def bad_ip_headers(source, destination, payload):
    def packet(**fields):
        return bytes(IP(src=source, dst=destination, **fields) / payload)
    return {
        "no header": ("malformed", b""),
        "half a header": ("malformed", packet()[:19]),
        "version 5": ("malformed", packet(version=5)),
        "header length under 20": ("malformed", packet(ihl=4)),
        "header length past the end": ("malformed", packet(ihl=15)[:40]),
        "total length under the header's": ("malformed", packet(len=19)),
        "total length past the end": ("malformed", packet()[:-1]),
        "header checksum": ("bad_checksum", packet(chksum=0x1234)),
    }


def test_on_the_lan(net, mode):
    gateway, peer = net.with_scripted_peer(mode)
    near, far = net.a.host_ip[4], net.b.host_ip[4]
    lan, mac = Wire(net.a.host, "eth0"), net.a.router.mac("lan0")
    check_drops(gateway, lan, mac, {
        **bad_ip_headers(near, far, UDP() / bytes(32)),
        "loopback source": ("martian", datagram("127.0.0.1", far)),
        "multicast source": ("martian", datagram("224.0.0.9", far)),
        "source behind the tunnel": ("forged_source", datagram("10.2.0.9", far)),
    })
    check_drops(gateway, lan, "02:00:00:00:00:99", {"MAC": ("other_mac", datagram(near, far))})

    lan.send_ip(mac, datagram(near, far, b"the first to pass"))
    assert payload_of(peer.receive_packet()) == b"the first to pass"


def test_on_the_wan(net, mode):
    gateway, peer = net.with_scripted_peer(mode)
    sock = net.a.host.udp(net.a.host_ip[4], 40000)
    wan, mac = Wire(net.b.router, "eth1"), net.a.router.mac("wan0")
    header = IP(src=net.b.wan_ip[4], dst=net.a.wan_ip[4])
    message = peer.session.seal(datagram(net.b.host_ip[4], net.a.host_ip[4], b"intact"))

    def udp(payload, **fields):
        return UDP(sport=LISTEN_PORT, dport=LISTEN_PORT, **fields) / payload

    check_drops(gateway, wan, mac, {
        **bad_ip_headers(header.src, header.dst, udp(message)),
        "half a UDP header": ("malformed", IP(src=header.src, dst=header.dst, proto=17)
                              / bytes(udp(b"", chksum=0))[:7]),
        "UDP length under 8": ("malformed", header / udp(message, len=7)),
        "UDP length past the end": ("malformed", header / udp(message, len=len(message) + 9)),
        "UDP checksum": ("bad_checksum", header / udp(peer.with_macs(peer.handshake().initiate()),
                                                      chksum=0x1234)),
        "empty": ("bad_message", header / udp(b"")),
        "type 0": ("bad_message", header / udp(b"\0" + message[1:])),
        "type 5": ("bad_message", header / udp(b"\5" + message[1:])),
        "reserved byte": ("bad_message", header / udp(b"\4\0\0\1" + message[4:])),
        "short data": ("bad_message", header / udp(message[:31])),
        **{f"type {kind} of {length} bytes":
           ("bad_message", header / udp(bytes([kind]) + bytes(length - 1)))
           for kind, right in [(1, 148), (2, 92), (3, 64)] for length in (right - 1, right + 1)},
    })
    assert peer.poll() is None

    # The UDP length decides, and IPv4 needs no UDP checksum.
    wan.send_ip(mac, header / (udp(message, chksum=0, len=8 + len(message)) / b"trailer"))
    assert sock.recv(100) == b"intact"
    gateway.expect_drops()
