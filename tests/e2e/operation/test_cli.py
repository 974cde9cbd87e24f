# SPDX-License-Identifier: BSD-3-Clause
"""The commands that need no daemon, no root and no namespace."""

import base64
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
MOONLANE = Path(os.environ.get("MOONLANE", ROOT / "build/moonlane")).resolve()
PORT = "[Port]\nName = wan0\nRole = wan\nDevice = eth0\n"

needs_wg = pytest.mark.skipif(not shutil.which("wg"), reason="wg(8) is not installed")


def run(program, *words, stdin="", stdout=subprocess.PIPE, **options):
    return subprocess.run([program, *words], input=stdin, stdout=stdout, stderr=subprocess.PIPE,
                          text=True, timeout=60, **options)


def output(program, *words, **options):
    result = run(program, *words, **options)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def random_key():
    return base64.b64encode(os.urandom(32)).decode()


def write_secret(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o600)
    path.write_text(text)


def check(directory):
    return run(MOONLANE, "check", "-c", "moonlane.conf", cwd=directory)


def write_site(directory, rest_of_tunnel):
    (directory / "moonlane.conf").write_text(PORT)
    write_secret(directory / "tunnels/wg0.conf",
                 f"[Interface]\nPrivateKey = {random_key()}\n{rest_of_tunnel}")


def test_every_command_has_help():
    commands = re.findall(r"^  (\w+) ", output(MOONLANE, "--help"), re.MULTILINE)
    assert {"check", "genkey", "pubkey", "genpsk"} <= set(commands)
    for command in commands:
        assert output(MOONLANE, command, "--help").startswith(f"Usage: moonlane {command} ")


def test_version():
    assert re.fullmatch(r"moonlane \d+\.\d+\.\d+\n", output(MOONLANE, "--version"))


@pytest.mark.parametrize("words, message", [
    ("", "Usage: moonlane COMMAND"),
    ("chekc", "did you mean 'check'?"),
    ("frobnicate", "unknown command 'frobnicate'"),
    ("-c a.conf check", "the command's name comes first"),
    ("check -c", "--config needs a value"),
    ("check --confg a.conf", "did you mean '--config'?"),
    ("check --help=yes", "--help takes no value"),
    ("check a.conf", "a configuration file goes after -c"),
    ("genkey -c a.conf", "unknown option '-c'"),
])
def test_wrong_usage_exits_2(words, message):
    result = run(MOONLANE, *words.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_key_given_as_an_argument_is_not_quoted():
    key = random_key()
    for words in ([key], ["pubkey", key], ["pubkey", f"--key={key}"]):
        result = run(MOONLANE, *words)
        assert result.returncode == 2
        assert key[:16] not in result.stderr


@pytest.mark.parametrize("words", ["genkey", "--version", "--help", "check --help"])
def test_lost_output_exits_1(words):
    with open("/dev/full", "w") as full:
        result = run(MOONLANE, *words.split(), stdout=full)
    assert result.returncode == 1
    assert "cannot write to standard output" in result.stderr


@pytest.mark.parametrize("command, clamped", [("genkey", True), ("genpsk", False)])
def test_keys_are_fresh_and_only_private_ones_clamped(command, clamped):
    keys = {base64.b64decode(output(MOONLANE, command)) for _ in range(8)}
    assert [len(key) for key in keys] == [32] * 8
    assert all(key[0] & 7 == 0 and key[31] >> 6 == 1 for key in keys) == clamped


@pytest.mark.parametrize("mode, warns", [(0o600, False), (0o644, True)])
def test_genkey_warns_of_a_readable_file(tmp_path, mode, warns):
    with open(tmp_path / "key", "w") as file:
        os.fchmod(file.fileno(), mode)
        result = run(MOONLANE, "genkey", stdout=file)
    assert (result.returncode, "umask 077" in result.stderr) == (0, warns)


@needs_wg
def test_pubkey_agrees_with_wg():
    key = random_key()
    good = [output(MOONLANE, "genkey"), output("wg", "genkey"), key, key + " \r\n\n"]
    bad = ["", key[:-1], key + "x", " " + key, key[:42] + "B=", "-" + key[1:], f"{key}\n{key}"]
    for text in good + bad:
        ours, theirs = run(MOONLANE, "pubkey", stdin=text), run("wg", "pubkey", stdin=text)
        assert (ours.returncode, ours.stdout) == (theirs.returncode, theirs.stdout)
        assert ours.returncode == (text in bad)
        assert key[1:17] not in ours.stderr


@pytest.mark.parametrize("uncommented", [False, True])
def test_the_examples_pass_once_their_keys_are_filled_in(tmp_path, uncommented):
    shutil.copytree(ROOT / "conf", tmp_path, dirs_exist_ok=True)
    assert check(tmp_path).returncode == 1

    peer = tmp_path / "tunnels/wg0.d/branch.conf"
    peer.write_text(peer.read_text().replace("PUBLIC-KEY-OF-THE-PEER", random_key()))
    write_secret(tmp_path / "tunnels/wg0.key", output(MOONLANE, "genkey"))
    write_secret(peer.with_suffix(".psk"), output(MOONLANE, "genpsk"))
    if uncommented:
        for path in tmp_path.rglob("*.conf"):
            path.write_text(re.sub(r"^#(?=\w)", "", path.read_text(), flags=re.MULTILINE))
    result = check(tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.endswith("2 ports, 1 tunnel, 1 peer, 3 prefixes; mode "
                                  + ("pipeline with 6 workers\n" if uncommented else "single\n"))


def test_check_reports_each_error_and_warning(tmp_path):
    write_site(tmp_path, "ListenPort = many\nDNS = 10.0.0.53\n[Peer]\n")
    result = check(tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert re.findall(r"^(.*):(\d+): (warning: )?", result.stderr, re.MULTILINE) == [
        (str(tmp_path / "tunnels/wg0.conf"), line, level)
        for line, level in [("3", ""), ("4", "warning: "), ("5", "")]
    ]


def test_check_takes_ten_thousand_peer_files(tmp_path):
    write_site(tmp_path, "")
    (tmp_path / "tunnels/wg0.d").mkdir()
    for peer in range(10_000):
        prefixes = ", ".join(f"fd00:{peer:x}:{net}::/48" for net in range(10))
        (tmp_path / f"tunnels/wg0.d/{peer}.conf").write_text(
            f"[Peer]\nPublicKey = {random_key()}\nAllowedIPs = {prefixes}\n")
    assert "10000 peers, 100000 prefixes" in check(tmp_path).stdout


@pytest.mark.parametrize("arguments, fault", [
    ("role=server,rsize=14", None),
    ("role=sever", "role must be server or client"),
    ("secret=open,sesame", "its argument number 2 is unknown"),
    ("bsize=64,rsize=2", "its whole ring is too small for MTU 1500"),
])
def test_check_reads_the_arguments_of_memif(tmp_path, arguments, fault):
    write_site(tmp_path, "")
    (tmp_path / "moonlane.conf").write_text(PORT.replace("eth0", f"net_memif0,{arguments}"))
    result = check(tmp_path)
    assert result.returncode == bool(fault) and "sesame" not in result.stderr
    assert not fault or f"moonlane.conf:1: bad Device for port wan0: {fault}" in result.stderr
