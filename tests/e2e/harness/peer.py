# SPDX-License-Identifier: BSD-3-Clause
"""A WireGuard peer that has no thread and no timer, and does only what the test tells it to."""

import select
import time
from dataclasses import dataclass

from . import protocol
from .frames import parse_ip
from .protocol import DATA, DATA_HEADER, INITIATION, RESPONSE, Handshake, Session
from .wait import PATIENCE

# A responder refuses a peer's initiations that are less than 20 ms apart.
INITIATION_GAP = 0.05


@dataclass
class Data:
    """An authentic data message."""
    session: Session
    counter: int
    plain: bytes  # with the padding; empty for a keepalive

    @property
    def packet(self):
        return parse_ip(self.plain)


class ScriptedPeer:
    """To roam, give it another `socket`. Every session that it ever had can still receive."""

    def __init__(self, socket, keys, remote, remote_public, preshared_key=bytes(32)):
        self.socket = socket
        self.keys = keys
        self.remote = remote
        self.remote_public = remote_public
        self.preshared_key = preshared_key
        self.cookie = None  # if set, handshake messages carry a mac2
        self.session = None
        self.sessions = {}
        self.last_source = None
        self._unread = []
        self._counters_seen = set()
        self._last_handshake = 0

    def send(self, message):
        self.socket.sendto(message, self.remote)

    def poll(self, kind=None, timeout=0):
        """The next message of a kind, or None. Those of other kinds stay for later."""
        deadline = time.monotonic() + timeout
        looked_at = 0
        while True:
            for position in range(looked_at, len(self._unread)):
                if kind in (None, protocol.kind_of(self._unread[position][0])):
                    message, self.last_source = self._unread.pop(position)
                    return message
            looked_at = len(self._unread)
            waiting = select.poll()
            waiting.register(self.socket, select.POLLIN)
            if not waiting.poll(max(deadline - time.monotonic(), 0) * 1000):
                return None
            self._unread.append(self.socket.recvfrom(65536))

    def receive(self, kind, timeout=PATIENCE):
        message = self.poll(kind, timeout)
        if message is None:
            raise TimeoutError(f"waited {timeout} s for a WireGuard message of type {kind}")
        assert len(message) == protocol.LENGTHS.get(kind, len(message))
        if kind in (INITIATION, RESPONSE):
            mac1 = protocol.with_macs(message[:-32], self.keys.public)[-32:-16]
            assert message[-32:-16] == mac1
        return message

    def handshake(self):
        return Handshake(self.keys, self.remote_public, self.preshared_key)

    def with_macs(self, body):
        return protocol.with_macs(body, self.remote_public, self.cookie)

    def adopt(self, session):
        self.session = self.sessions[session.index] = session
        self._last_handshake = time.monotonic()
        return session

    def initiate(self, stamp=None):
        """Sends an initiation, and returns its Handshake for finish()."""
        time.sleep(max(self._last_handshake + INITIATION_GAP - time.monotonic(), 0))
        handshake = self.handshake()
        self.send(self.with_macs(handshake.initiate(stamp)))
        return handshake

    def finish(self, handshake):
        """Takes the response. The other end may not use the new session until we have."""
        return self.adopt(handshake.finish(self.receive(RESPONSE)))

    def connect(self):
        """A whole handshake as the initiator, with the keepalive that confirms it."""
        session = self.finish(self.initiate())
        self.send_packet(b"")
        return session

    def respond(self, initiation):
        response, session = self.handshake().respond(initiation)
        self.send(self.with_macs(response))
        return self.adopt(session)

    def accept(self):
        """A whole handshake as the responder, up to the keepalive that confirms it."""
        session = self.respond(self.receive(INITIATION))
        assert self.receive_data() == Data(session, 0, b"")
        return session

    def send_packet(self, packet, **options):
        """Seals as Session.seal does, sends, and returns the message."""
        message = self.session.seal(packet, **options)
        self.send(message)
        return message

    def receive_data(self, timeout=PATIENCE):
        """The next data message, which must be authentic and have an unused counter."""
        message = self.receive(DATA, timeout)
        _, index, counter = DATA_HEADER.unpack_from(message)
        assert (index, counter) not in self._counters_seen
        self._counters_seen.add((index, counter))
        session = self.sessions[index]
        return Data(session, counter, session.open(message))

    def receive_packet(self, timeout=PATIENCE):
        """The next inner packet, parsed. Skips keepalives."""
        while not (data := self.receive_data(timeout)).plain:
            pass
        return data.packet
