# SPDX-License-Identifier: BSD-3-Clause
"""
WireGuard's messages, after section 5.4 of its paper. It shares no code with the daemon, and has no
sockets, timers or limits: a test can make any message with it, also a wrong one.
"""

import hashlib
import hmac
import os
import struct
import time

from nacl import bindings as sodium

from .config import KeyPair

INITIATION, RESPONSE, COOKIE_REPLY, DATA = 1, 2, 3, 4
LENGTHS = {INITIATION: 148, RESPONSE: 92, COOKIE_REPLY: 64}
DATA_HEADER = struct.Struct("<IIQ")


def _hash(data):
    return hashlib.blake2s(data).digest()


def _mac(key, data):
    return hashlib.blake2s(data, key=key, digest_size=16).digest()


def _kdf(key, data, count):
    secret = hmac.digest(key, data, "blake2s")
    outputs = [b""]
    for number in range(1, count + 1):
        outputs.append(hmac.digest(secret, outputs[-1] + bytes([number]), "blake2s"))
    return outputs[1:]


def _seal(key, counter, plain, associated=b""):
    nonce = struct.pack("<4xQ", counter)
    return sodium.crypto_aead_chacha20poly1305_ietf_encrypt(plain, associated, nonce, key)


def _open(key, counter, sealed, associated=b""):
    nonce = struct.pack("<4xQ", counter)
    return sodium.crypto_aead_chacha20poly1305_ietf_decrypt(sealed, associated, nonce, key)


def _new_index():
    return int.from_bytes(os.urandom(4), "little")


def kind_of(message):
    return int.from_bytes(message[:4], "little")


def timestamp(nanoseconds=None):
    """TAI64N, of the present unless a time since 1970 is given."""
    seconds, rest = divmod(time.time_ns() if nanoseconds is None else nanoseconds, 10**9)
    return struct.pack(">QI", 2**62 + 10 + seconds, rest)


def with_macs(body, receiver_public, cookie=None):
    """Completes a handshake message."""
    body += _mac(_hash(b"mac1----" + receiver_public), body)
    return body + (_mac(cookie, body) if cookie else bytes(16))


def cookie_reply(message, own_public, cookie):
    """What a loaded peer answers to a handshake message."""
    nonce = os.urandom(24)
    sealed = sodium.crypto_aead_xchacha20poly1305_ietf_encrypt(
        cookie, message[-32:-16], nonce, _hash(b"cookie--" + own_public))
    return struct.pack("<I", COOKIE_REPLY) + message[4:8] + nonce + sealed


def cookie_from(reply, message, remote_public):
    """The cookie in a reply to our handshake message."""
    return sodium.crypto_aead_xchacha20poly1305_ietf_decrypt(
        reply[32:], message[-32:-16], reply[8:32], _hash(b"cookie--" + remote_public))


class Session:
    def __init__(self, index, remote_index, send_key, receive_key):
        self.index = index
        self.remote_index = remote_index
        self.send_key = send_key
        self.receive_key = receive_key
        self.counter = 0

    def seal(self, packet=b"", counter=None, pad=True):
        """A data message, with the next counter unless one is chosen."""
        if counter is None:
            counter, self.counter = self.counter, self.counter + 1
        plain = bytes(packet)
        if pad:
            plain += bytes(-len(plain) % 16)
        header = DATA_HEADER.pack(DATA, self.remote_index, counter)
        return header + _seal(self.send_key, counter, plain)

    def open(self, message):
        """The plaintext, with its padding."""
        _, _, counter = DATA_HEADER.unpack_from(message)
        return _open(self.receive_key, counter, message[DATA_HEADER.size:])


class Handshake:
    """One handshake, in either role. Messages are made without their MACs, and taken with them."""

    def __init__(self, keys, remote_public, preshared_key=bytes(32)):
        self.keys = keys
        self.remote_public = remote_public
        self.preshared_key = preshared_key
        self.index = _new_index()
        self._ephemeral = KeyPair()
        self._chain = _hash(b"Noise_IKpsk2_25519_ChaChaPoly_BLAKE2s")
        self._transcript = _hash(self._chain + b"WireGuard v1 zx2c4 Jason@zx2c4.com")
        self._key = None

    def _mix_hash(self, data):
        self._transcript = _hash(self._transcript + data)

    def _mix_ephemeral(self, public):
        [self._chain] = _kdf(self._chain, public, 1)
        self._mix_hash(public)

    def _mix_dh(self, keys, public):
        self._chain, self._key = _kdf(self._chain,
                                      sodium.crypto_scalarmult(keys.private, public), 2)

    def _mix_preshared(self):
        self._chain, tau, self._key = _kdf(self._chain, self.preshared_key, 3)
        self._mix_hash(tau)

    def _encrypt(self, plain):
        sealed = _seal(self._key, 0, plain, self._transcript)
        self._mix_hash(sealed)
        return sealed

    def _decrypt(self, sealed):
        plain = _open(self._key, 0, sealed, self._transcript)
        self._mix_hash(sealed)
        return plain

    def initiate(self, stamp=None):
        self._mix_hash(self.remote_public)
        self._mix_ephemeral(self._ephemeral.public)
        self._mix_dh(self._ephemeral, self.remote_public)
        static = self._encrypt(self.keys.public)
        self._mix_dh(self.keys, self.remote_public)
        stamp = self._encrypt(stamp or timestamp())
        return struct.pack("<II", INITIATION, self.index) + self._ephemeral.public + static + stamp

    def finish(self, response):
        """Returns the initiator's session."""
        _, remote_index, index, ephemeral, empty = struct.unpack_from("<III32s16s", response)
        if index != self.index:
            raise ValueError("the response is to another initiation")
        self._mix_ephemeral(ephemeral)
        self._mix_dh(self._ephemeral, ephemeral)
        self._mix_dh(self.keys, ephemeral)
        self._mix_preshared()
        self._decrypt(empty)
        return Session(self.index, remote_index, *_kdf(self._chain, b"", 2))

    def respond(self, initiation):
        """Returns the response and the responder's session, and notes the caller's timestamp."""
        _, remote_index, ephemeral, static, stamp = struct.unpack_from("<II32s48s28s", initiation)
        self._mix_hash(self.keys.public)
        self._mix_ephemeral(ephemeral)
        self._mix_dh(self.keys, ephemeral)
        if self._decrypt(static) != self.remote_public:
            raise ValueError("the initiation is from another peer")
        self._mix_dh(self.keys, self.remote_public)
        self.remote_timestamp = self._decrypt(stamp)

        self._mix_ephemeral(self._ephemeral.public)
        self._mix_dh(self._ephemeral, ephemeral)
        self._mix_dh(self._ephemeral, self.remote_public)
        self._mix_preshared()
        response = struct.pack("<III32s16s", RESPONSE, self.index, remote_index,
                               self._ephemeral.public, self._encrypt(b""))
        receive_key, send_key = _kdf(self._chain, b"", 2)
        return response, Session(self.index, remote_index, send_key, receive_key)
