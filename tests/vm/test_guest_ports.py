# SPDX-License-Identifier: BSD-3-Clause
"""moonlane in a guest at site a, on emulated NICs: through vfio-pci, or the guest's kernel."""

import json
import re
import shlex

import pytest

from harness.frames import Wire
from harness.generator import Generator, assert_flawless, rows_of
from harness.guest import GUEST_PATIENCE, Guest
from harness.interop import check_tunnel
from harness.networks import eventually_pings
from harness.wait import wait_for

DEVICES = ["0000:00:10.0", "0000:00:11.0"]


def guest_on_vfio(router, nic):
    guest = Guest(router, nic, "-device intel-iommu,intremap=on,caching-mode=on",
                  "intel_iommu=on iommu=pt hugepages=256")
    guest.run("modprobe --all tun vfio-pci", "mkdir /dev/hugepages",
              "mount -t hugetlbfs none /dev/hugepages")
    for device in DEVICES:
        guest.run(f"cd /sys/bus/pci/devices/{device}", "echo vfio-pci >driver_override",
                  f"if [ -e driver ]; then echo {device} >driver/unbind; fi",
                  f"echo {device} >/sys/bus/pci/drivers_probe")
    return guest


def check_gateway(net, guest, devices):
    net.b.wireguard_go(net.b.tunnel())
    gateway = net.a.gateway(tunnel=net.a.tunnel(calls=False), Cores=0, RuntimeDir="/run/moonlane")
    for port, device in zip(gateway.ports, devices):
        port["Device"] = device
    gateway.write()

    def command(*arguments):
        return shlex.join(map(str, gateway.argv(*arguments)))

    def show():
        return json.loads(guest.run(command("show", "--json")))

    def links():
        return {link["ifname"]: link["ifindex"] for link in json.loads(guest.run("ip -json link"))}

    def ready():
        assert not status.exists(), log.read_text()
        return log.exists() and re.search(r"\bready\b", log.read_text())

    def start():
        guest.run(f"rm -f {log} {status}",
                  f"{{ ({command('run')} & echo $! >/run/pid; wait $!; echo $? >{status}) "
                  f">{log} 2>&1 & }}")
        wait_for(ready, "the daemon to be ready", GUEST_PATIENCE)
        wait_for(lambda: all(port["link"] for port in show()["ports"]), "the links", GUEST_PATIENCE)

    def end(signal):
        guest.run(f"kill -{signal} $(cat /run/pid)")
        return int(wait_for(lambda: status.exists() and status.read_text(), "the daemon to exit"))

    log, status = gateway.directory / "log", gateway.directory / "status"
    start()
    assert net.a.host.ping(net.a.lan_ip[4])
    assert net.b.router.ping(net.a.wan_ip[4])

    try:
        check_tunnel(net, Wire(net.b.router, "eth1", outgoing=True), net.b, size=1 << 18)
    finally:
        print(log.read_text(), guest.run(command("show")))
    assert [port["device"] for port in show()["ports"]] == devices
    assert not any(port["tx_errors"] for port in show()["ports"])

    # Only the state file knows where the peer is.
    wait_for(lambda: net.b.wan_ip[4] in guest.run(f"cat {gateway.state_dir}/peers || true"),
             "the endpoint in the file")
    before = links()
    assert {"lan0", "wan0", "wg0"} <= before.keys()
    assert end("KILL") == 128 + 9
    assert "blackhole 10.2.0.0/24" in guest.run("ip route")
    start()
    eventually_pings(net.a.host, net.b.host_ip[4], GUEST_PATIENCE)
    assert links() == before
    assert end("TERM") == 0, log.read_text()

    guest.run(command("down"))
    assert not {"lan0", "wan0", "wg0"} & links().keys()
    assert "proto 77" not in guest.run("ip route show table all")


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("nic", ["e1000", "virtio-net-pci,disable-legacy=on,iommu_platform=on"])
def test_pci_ports(net, nic):
    check_gateway(net, guest_on_vfio(net.a.router, nic), DEVICES)


@pytest.mark.long
@pytest.mark.timeout(900)
def test_kernel_interfaces(net):
    """Linux before 6.2, as in Debian 12, refuses merged UDP. The port must then send it singly."""
    guest = Guest(net.a.router)
    guest.run("modprobe --all tun virtio_net", "ip link set eth0 up", "ip link set eth1 up")
    check_gateway(net, guest, ["eth0", "eth1"])


@pytest.mark.long
@pytest.mark.timeout(900)
def test_the_generator_on_pci_ports(lab):
    host, router = lab.host("generator"), lab.host("router")
    for number, name in enumerate(["lan", "wan"]):
        lab.link(host, f"eth{number}", router, name)
    generator = Generator(host, memif=False)
    generator.wireguard_go(router)
    generator.devices[1::2], generator.cpus = DEVICES, {0}
    argv = generator.argv("--sizes 46,1420 --window 16 --check 1 --memory 8 --wait 5000")
    results = lab.directory / "results"  # apart from the progress, which goes to the terminal
    print(guest_on_vfio(host, "e1000").run(f"{shlex.join(map(str, argv))} >{results}"))
    rows = rows_of(results.read_text())
    assert len(rows) == 4
    for row in rows:
        assert_flawless(row)
