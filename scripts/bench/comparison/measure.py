# SPDX-License-Identifier: BSD-3-Clause
"""The measurements, from host a to host b. Each returns its figures by their names in the JSON."""

import contextlib
import filecmp
import json
import math
import os
import socket
import statistics
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

from .datagrams import BURST, PAYLOAD, open_stream
from .host import DIRECTORY, PATIENCE, Failure, say
from .network import Network

INTERVAL = 0.001
LOST_AFTER = 2  # seconds
ECHO_REQUEST = 8
FILE_PORT = 5301
MEBIBYTE = 1 << 20
SOURCE, COPY = DIRECTORY / "file", DIRECTORY / "copy"
PF_KTHREAD = 0x00200000

Figures = dict[str, float]


def make_file(mebibytes: int) -> None:
    with SOURCE.open("wb") as file:
        for _ in range(mebibytes):
            file.write(os.urandom(MEBIBYTE))


def cpu_seconds(pids: set[int]) -> float:
    """The CPU time of those processes, of our children that have ended, and of kernel threads."""
    ticks = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            fields = path.read_text().rpartition(")")[2].split()
            flags, user, system = int(fields[6]), int(fields[11]), int(fields[12])
            if flags & PF_KTHREAD or int(path.parent.name) in pids:
                ticks += user + system
    ours = os.times()
    return ticks / os.sysconf("SC_CLK_TCK") + ours.children_user + ours.children_system


def echo_request(number: int) -> bytes:
    checksum = 0xffff - (ECHO_REQUEST << 8) - number
    return struct.pack("!BBHHH", ECHO_REQUEST, 0, checksum, 0, number) + bytes(PAYLOAD)


def echo_time(sock: socket.socket, number: int) -> float | None:
    """In microseconds, or None if no answer came."""
    request = echo_request(number)
    start = time.perf_counter()
    sock.send(request)
    try:
        while not sock.recv(100).endswith(request[4:]):
            pass
    except TimeoutError:
        return None
    return (time.perf_counter() - start) * 1e6


def file_receive(connection: socket.socket) -> None:
    buffer = memoryview(bytearray(MEBIBYTE))
    connection.settimeout(PATIENCE)
    with COPY.open("wb", buffering=0) as file:
        while size := connection.recv_into(buffer):
            file.write(buffer[:size])


def file_send(sock: socket.socket) -> None:
    with SOURCE.open("rb") as file:
        sock.sendfile(file)
    sock.shutdown(socket.SHUT_WR)


class Meter:
    def __init__(self, network: Network, seconds: int, rate: int) -> None:
        self.network = network
        self.seconds = seconds
        self.rate = rate
        self.server = network.b.host.start("iperf3", "iperf3 --server --interval 0 --forceflush")
        self.tests = 0

    def tcp(self) -> Figures:
        self.tests += 1
        self.server.wait_for("Server listening", self.tests)
        pids = {daemon.process.pid for daemon in self.network.daemons()}
        before = cpu_seconds(pids)
        report = json.loads(self.network.a.host.run(
            f"iperf3 --client {self.network.b.host_ip} --json --interval 0 --zerocopy "
            f"--time {self.seconds}", self.seconds + PATIENCE))
        used = cpu_seconds(pids) - before
        if "error" in report:
            raise Failure(f"iperf3 through {self.network.name}: {report['error']}")
        received = report["end"]["sum_received"]
        return {"tcp_gbps": received["bits_per_second"] / 1e9, "cpu": used / received["seconds"]}

    def flood(self) -> Figures:
        with open_stream(self.network) as stream:
            start = time.perf_counter()
            while (taken := time.perf_counter() - start) < self.seconds:
                stream.send(BURST)
            arrived = stream.arrived()
            stream.settle(0.1)  # or the backlog would disturb the next system's turn
        return {"udp_mpps": arrived / taken / 1e6, "udp_offered_mpps": stream.sent / taken / 1e6}

    def loss(self) -> Figures:
        burst = min(BURST, math.ceil(self.rate * INTERVAL))
        wanted = self.rate * self.seconds
        with open_stream(self.network) as stream:
            start = time.perf_counter()
            while stream.sent < wanted and time.perf_counter() - start < self.seconds:
                time.sleep(max(0, start + stream.sent / self.rate - time.perf_counter()))
                stream.send(burst)
            if stream.sent < 0.95 * wanted:
                say(f"The loss of {self.network.name} is at {stream.sent // self.seconds} packets "
                    "a second, as the sender managed no more; lower --rate")
            return {"loss": 1 - stream.settle(LOST_AFTER) / stream.sent}

    def latency(self) -> Figures:
        """Not ping(8), which spins between probes at this rate, and so takes a CPU."""
        times = []
        with self.network.a.host.socket(socket.SOCK_RAW, socket.IPPROTO_ICMP) as sock:
            sock.connect((self.network.b.host_ip, 0))
            sock.settimeout(LOST_AFTER)
            deadline, number = time.monotonic() + self.seconds / 2, 0
            while time.monotonic() < deadline or number < 10:
                number += 1
                if taken := echo_time(sock, number % 0x8000):
                    times.append(taken)
                time.sleep(INTERVAL)
        if len(times) < 2:
            raise Failure(f"{self.network.name} has stopped carrying echo requests")
        return {"rtt_us": statistics.median(times),
                "jitter_us": statistics.mean(abs(one - next) for one, next in pairwise(times))}

    def transfer(self) -> Figures:
        address = self.network.b.host_ip, FILE_PORT
        with (self.network.b.host.socket(socket.SOCK_STREAM) as listener,
              self.network.a.host.socket(socket.SOCK_STREAM) as sender,
              ThreadPoolExecutor() as threads):
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
            listener.listen()
            start = time.perf_counter()
            sender.connect(address)
            threads.submit(file_send, sender)
            try:
                with listener.accept()[0] as connection:
                    file_receive(connection)
                taken = time.perf_counter() - start
            finally:
                with contextlib.suppress(OSError):
                    sender.shutdown(socket.SHUT_RDWR)  # or Ctrl-C would wait for the thread
        filecmp.clear_cache()
        if not filecmp.cmp(SOURCE, COPY, shallow=False):
            raise Failure(f"the file did not come through {self.network.name} intact")
        COPY.unlink()
        return {"transfer_s": taken}


MEASUREMENTS = {"latency": Meter.latency, "loss": Meter.loss, "tcp": Meter.tcp,
                "transfer": Meter.transfer, "flood": Meter.flood}
