# SPDX-License-Identifier: BSD-3-Clause
"""
A QEMU guest that takes a router's place, for what needs a kernel of our choice.

It boots Debian's kernel without acceleration. It sees this machine's /usr and /etc and the checkout
read-only, and can write to the lab's directory, all at their usual paths.
"""

import re
import shlex
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from .gateway import ROOT
from .wait import wait_for

KERNEL = ROOT / "build/vm/kernel"
INIT = ROOT / "tests/vm/init"
QEMU = "qemu-system-x86_64"
BOOT_MODULES = ["virtio_pci", "9pnet_virtio", "9p"]
# On a busy machine, the timer fails its test at boot.
BOOT_ARGUMENTS = "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests no_timer_check"
GUEST_PATIENCE = 300


def _make_initramfs(directory, release, shares):
    tree = directory / "initramfs"
    (tree / "modules").mkdir(parents=True)
    shutil.copy(INIT, tree / "init")
    shutil.copy(shutil.which("busybox"), tree / "busybox")
    plan = subprocess.check_output(["modprobe", "--dirname", KERNEL, "--set-version", release,
                                    "--show-depends", "--all", *BOOT_MODULES], text=True)
    for number, module in enumerate(dict.fromkeys(re.findall(r"^insmod (\S+)", plan, re.M))):
        shutil.copy(module, tree / "modules" / f"{number:02}-{Path(module).name}")
    (tree / "shares").write_text("".join(f"{path}\n" for path in shares))
    (tree / "kernel").symlink_to(KERNEL)
    subprocess.run("find . | cpio --quiet -o -H newc >../initramfs.cpio", shell=True, cwd=tree,
                   check=True)
    return directory / "initramfs.cpio"


def _make_disk(directory):
    subprocess.run(["mkfs.ext4", "-q", directory / "disk", "512M"], check=True,
                   stdout=subprocess.DEVNULL)
    return directory / "disk"


def _bridge(router, interface):
    """Returns the name of a TAP that is cabled to whatever the interface is."""
    tap, bridge = f"tap-{interface}", f"br-{interface}"
    router.ip(f"link add {bridge} up type bridge mcast_snooping 0", f"tuntap add {tap} mode tap",
              f"link set {tap} master {bridge} up", f"link set {interface} master {bridge}")
    return tap


class Guest:
    """
    Its NICs at 0000:00:10.0, 0000:00:11.0 and so on take over the router's eth0, eth1 and so on.
    With `systemd`, it boots to that target, and keeps /etc, /usr and /var on a disk of its own.
    """

    def __init__(self, router, nic="virtio-net-pci", machine="", kernel_arguments="", cpus=1,
                 nics=2, systemd=None):
        images = list(KERNEL.glob("boot/vmlinuz-*"))
        if not images or not shutil.which(QEMU):
            pytest.skip(f"needs {QEMU}, and the kernel that tests/vm/fetch-kernel unpacks")
        shares = {Path("/usr"): "on", Path("/etc"): "on", ROOT: "on", router.lab.directory: "off"}
        initramfs = _make_initramfs(router.directory, images[0].name.removeprefix("vmlinuz-"),
                                    shares)
        shell_path = router.directory / "shell"
        if systemd:
            kernel_arguments += f" net.ifnames=0 with_systemd={systemd}"
        argv = [QEMU, *shlex.split(f"-accel tcg -M q35 -cpu max -smp {cpus} -m 1536 {machine}"),
                "-nodefaults", "-display", "none", "-no-reboot", "-kernel", images[0],
                "-initrd", initramfs, "-append", f"{BOOT_ARGUMENTS} {kernel_arguments}",
                "-serial", "stdio", "-serial", f"unix:{shell_path},server=on"]
        for number, (path, readonly) in enumerate(shares.items()):
            argv += ["-virtfs", f"local,path={path},mount_tag=share{number},readonly={readonly},"
                                "security_model=none,multidevs=remap"]
        for number in range(nics):
            tap = _bridge(router, f"eth{number}")
            argv += ["-netdev", f"tap,id={tap},ifname={tap},script=no,downscript=no",
                     "-device", f"{nic},netdev={tap},addr=0x1{number},romfile="]
        if systemd:
            argv += ["-drive", f"file={_make_disk(router.directory)},format=raw,if=virtio,"
                               "cache=unsafe"]
        self._router, self._argv, self._shell_path = router, argv, shell_path
        self._boot()

    def _boot(self):
        self.process = self._router.start(self._argv)
        shell = self._router.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        wait_for(lambda: shell.connect_ex(str(self._shell_path)) == 0, "QEMU to start")
        shell.settimeout(2 * GUEST_PATIENCE)
        self._shell = self._router.lab.enter_context(shell.makefile("rw", errors="replace"))
        self._answer("booting")

    def reboot(self):
        """Has systemd shut down, which ends QEMU, and boots again from the same disk."""
        print("systemctl reboot", file=self._shell, flush=True)
        self.process.wait(2 * GUEST_PATIENCE)
        if "reboot: Restarting system" not in self.process.log():
            raise AssertionError("the guest did not shut down in order")
        self._boot()

    def _answer(self, command):
        output = ""
        for line in self._shell:
            if match := re.fullmatch(r"(.*)<exit (\d+)>\n", line):
                if match[2] != "0":
                    raise AssertionError(f"guest: `{command}` exited with {match[2]}\n{output}")
                return output + match[1]
            output += line
        raise AssertionError(f"the guest stopped during `{command}`\n{output}")

    def run(self, *commands):
        """Runs shell commands, which must all succeed, and returns their output."""
        line = " && ".join(commands)
        print(line, file=self._shell, flush=True)
        return self._answer(line)
