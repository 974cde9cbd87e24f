# SPDX-License-Identifier: BSD-3-Clause
"""Traffic between hosts, checked at the far end."""

import hashlib
import os
import socket
from concurrent.futures import ThreadPoolExecutor

from .host import family_of


def tcp_pair(client, server, address):
    """Both ends of a connection from one host to an address of another."""
    listener = server.socket(family_of(address), socket.SOCK_STREAM)
    listener.bind((address, 0))
    listener.listen()
    near = client.socket(family_of(address), socket.SOCK_STREAM)
    near.connect(listener.getsockname())
    far = server.lab.enter_context(listener.accept()[0])
    far.settimeout(near.gettimeout())
    return near, far


def _send_all(sock, data):
    # Piece by piece, so that the socket's time limit is on progress and not on the whole.
    for offset in range(0, len(data), 1 << 16):
        sock.sendall(data[offset:offset + (1 << 16)])
    sock.shutdown(socket.SHUT_WR)


def _hash_all(sock):
    digest = hashlib.sha256()
    while piece := sock.recv(1 << 16):
        digest.update(piece)
    return digest.hexdigest()


def transfer(client, server, address, size=1 << 20, marker=b""):
    """Sends `size` bytes each way at once over TCP, and compares hashes. `marker` recurs in it."""
    def content():
        return b"".join(marker + os.urandom(256) for _ in range(size // 256 + 1))[:size]

    near, far = tcp_pair(client, server, address)
    up, down = content(), content()
    with ThreadPoolExecutor(4) as pool:
        sends = [pool.submit(_send_all, near, up), pool.submit(_send_all, far, down)]
        got_up, got_down = pool.map(_hash_all, [far, near])
        for send in sends:
            send.result()
    assert got_up == hashlib.sha256(up).hexdigest()
    assert got_down == hashlib.sha256(down).hexdigest()


def numbered(count, start=0):
    """Payloads that show loss and reordering."""
    return [b"packet %d" % number for number in range(start, start + count)]


def receive_many(sock, count):
    return [sock.recv(65536) for _ in range(count)]
