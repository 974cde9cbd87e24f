# SPDX-License-Identifier: BSD-3-Clause
"""How each system joins the two sites. Each set-up returns a line that says what it is."""

import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from .host import Failure, Host, run
from .network import Network, Site

WIREGUARD_PORT = 51820
WIREGUARD_OVERHEAD = 80  # what wg-quick allows, which has room for IPv6
OPENVPN_OVERHEAD = 52  # IPv4, UDP, opcode and peer ID, packet ID, tag
ESP_OVERHEAD = 54  # IPv4, ESP, IV, trailer, tag
SOCKET_BUFFER = 4 << 20


@dataclass
class Programs:
    moonlane: str
    wireguard_go: str
    cores: int  # of each moonlane


@dataclass
class System:
    set_up: Callable[[Network, Programs], str]
    overhead: int
    # Commands for ip(8) that fail if the kernel lacks what the system needs.
    probe: tuple[str, ...] = ()

    def inner_mtu(self, mtu: int) -> int:
        return mtu - self.overhead

    def obstacle(self, scratch: Host) -> str | None:
        try:
            scratch.ip(*self.probe)
        except Failure as failure:
            return str(failure).splitlines()[1]
        return None


def plain(network: Network, _: Programs) -> str:
    for site, other in network.ends:
        site.route_in_kernel()
        site.router.ip(f"route add {other.lan} via {other.wan_ip}")
    return f"Linux {os.uname().release} routes, and encrypts nothing"


def wireguard_files(network: Network, programs: Programs) -> dict[Site, str]:
    """The same for all three WireGuards. Site a calls, so that two handshakes cannot cross."""
    keys = {site: run([programs.moonlane, "genkey"]) for site, _ in network.ends}
    files = {site: f"[Interface]\nPrivateKey = {keys[site]}ListenPort = {WIREGUARD_PORT}\n"
                   f"[Peer]\nPublicKey = {run([programs.moonlane, 'pubkey'], keys[other])}"
                   f"AllowedIPs = {other.lan}\n" for site, other in network.ends}
    files[network.a] += f"Endpoint = {network.b.wan_ip}:{WIREGUARD_PORT}\n"
    return files


def wireguard_name(site: Site) -> str:
    """All sites share the directory of wg(8)'s sockets, so each needs a name of its own."""
    return f"wg{os.stat(f'/run/netns/{site.router.name}').st_ino}"


def moonlane(network: Network, programs: Programs) -> str:
    cpus = sorted(os.sched_getaffinity(0))
    cores = {network.a: cpus[:programs.cores], network.b: cpus[-programs.cores:]}
    gateways = []
    for site, text in wireguard_files(network, programs).items():
        router = site.router
        router.write(f"tunnels/{wireguard_name(site)}.conf", text)
        ports = "".join(f"[Port]\nName = {role}0\nRole = {role}\nDevice = {device}\n"
                        f"Address = {address}/24\nMTU = {network.mtu}\n"
                        for role, device, address in [("lan", "eth0", site.lan_ip),
                                                      ("wan", "eth1", site.wan_ip)])
        config = router.write("moonlane.conf",
                              f"[Gateway]\nCores = {','.join(map(str, cores[site]))}\n"
                              f"Mode = {'single' if programs.cores == 1 else 'pipeline'}\n"
                              f"RuntimeDir = {router.directory}/run\n"
                              f"StateDir = {router.directory}/state\n{ports}")
        gateways.append(router.start("moonlane",
                                     f"{shlex.quote(programs.moonlane)} run -c {config}"))
    for gateway in gateways:
        gateway.wait_for("ready")
    version = run([programs.moonlane, "--version"]).splitlines()[0]
    return f"{version} on kernel interfaces, adaptive polling, CPUs for each: {programs.cores}"


def wireguard_configure(network: Network, programs: Programs) -> None:
    files = wireguard_files(network, programs)
    for site, other in network.ends:
        name = wireguard_name(site)
        site.route_in_kernel()
        site.router.run(f"wg setconf {name} {site.router.write('wg.conf', files[site])}")
        site.router.ip(f"link set {name} mtu {network.inner_mtu} txqueuelen 1000 up",
                       f"route add {other.lan} dev {name}")


def wireguard_go(network: Network, programs: Programs) -> str:
    for site, _ in network.ends:
        # Its verbose log has no line for a data packet.
        site.router.start("wireguard-go", f"env LOG_LEVEL=verbose "
                          f"{shlex.quote(programs.wireguard_go)} --foreground "
                          f"{wireguard_name(site)}").wait_for("UAPI listener started")
    wireguard_configure(network, programs)
    features = network.a.router.run(f"ethtool --show-offload {wireguard_name(network.a)}")
    offloads = "with" if "tcp-segmentation-offload: on" in features else "without"
    version = run([programs.wireguard_go, "--version"]).splitlines()[0]
    return f"{version}, on all CPUs, a version {offloads} segmentation offloads"


def wireguard_kernel(network: Network, programs: Programs) -> str:
    for site, _ in network.ends:
        site.router.ip(f"link add {wireguard_name(site)} type wireguard")
    wireguard_configure(network, programs)
    return f"WireGuard of Linux {os.uname().release}, on all CPUs"


def openvpn_identity(router: Host) -> str:
    """Makes a key and a certificate, and returns the fingerprint by which the peer knows it."""
    home = router.directory
    router.run("openssl req -x509 -newkey ed25519 -nodes -subj /CN=site "
               f"-keyout {home}/key.pem -out {home}/cert.pem")
    line = router.run(f"openssl x509 -in {home}/cert.pem -noout -fingerprint -sha256")
    return line.split("=")[1].strip()


def openvpn(cipher: str, network: Network, _: Programs) -> str:
    fingerprints = {site: openvpn_identity(site.router) for site in (network.a, network.b)}
    daemons = []
    for site, other in reversed(network.ends):
        site.route_in_kernel()
        home = site.router.directory
        role = (f"--tls-client --remote {other.wan_ip}" if site is network.a
                else "--tls-server --dh none")
        daemons.append(site.router.start(
            "openvpn",
            f"openvpn {role} --proto udp4 --dev tun --topology subnet --verb 3 "
            f"--key {home}/key.pem --cert {home}/cert.pem --peer-fingerprint {fingerprints[other]} "
            f"--data-ciphers {cipher} --data-ciphers-fallback {cipher} "
            f"--ifconfig {site.tunnel_ip} 255.255.255.0 --tun-mtu {network.inner_mtu} --mssfix 0 "
            f"--fast-io --sndbuf {SOCKET_BUFFER} --rcvbuf {SOCKET_BUFFER} --txqueuelen 1000"))
        daemons[-1].wait_for("link local")  # or the client's first packet is lost
    for daemon in daemons:
        daemon.wait_for("Initialization Sequence Completed")
    for site, other in network.ends:
        site.router.ip(f"route add {other.lan} via {other.tunnel_ip}")
    log = daemons[0].output()
    version = re.findall(r"OpenVPN \d\S*", log)[0]
    place = "in the kernel (DCO)" if re.search(r"DCO device \S+ opened", log) else "in user space"
    return f"{version}, {cipher} over UDP, data channel {place}, fast-io, large socket buffers"


def esp_state(source: str, destination: str, spi: int) -> str:
    return (f"xfrm state add src {source} dst {destination} proto esp spi {spi} reqid 1 "
            "mode tunnel replay-window 4096 flag esn "
            f"aead rfc4106(gcm(aes)) 0x{os.urandom(32 + 4).hex()} 128")


def ipsec(network: Network, _: Programs) -> str:
    states = [esp_state(site.wan_ip, other.wan_ip, 1000 + site.number)
              for site, other in network.ends]
    for site, other in network.ends:
        site.route_in_kernel()
        policies = [f"xfrm policy add src {near.lan} dst {far.lan} dir {direction} tmpl "
                    f"src {near.wan_ip} dst {far.wan_ip} proto esp reqid 1 mode tunnel"
                    for near, far, direction in [(site, other, "out"), (other, site, "fwd")]]
        site.router.ip(*states, *policies, f"route add {other.lan} via {other.wan_ip}")
    return f"ESP of Linux {os.uname().release}, tunnel mode, AES-256-GCM, static keys"


SYSTEMS = {
    "plain": System(plain, 0),
    "moonlane": System(moonlane, WIREGUARD_OVERHEAD),
    "wireguard-go": System(wireguard_go, WIREGUARD_OVERHEAD),
    "openvpn-aes": System(partial(openvpn, "AES-256-GCM"), OPENVPN_OVERHEAD),
    "openvpn-chacha": System(partial(openvpn, "CHACHA20-POLY1305"), OPENVPN_OVERHEAD),
    "wireguard-kernel": System(wireguard_kernel, WIREGUARD_OVERHEAD,
                               ("link add probe type wireguard",)),
    "ipsec-kernel": System(ipsec, ESP_OVERHEAD, (esp_state("192.0.2.1", "192.0.2.2", 1000),)),
}
