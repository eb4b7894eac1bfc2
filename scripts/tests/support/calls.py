# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The notes and calls of failover on RoCE, written from the manual and apart from rust/proto."""

import socket
import struct
from typing import NamedTuple

from .raw_peer import Frame

NOTE = 0x80
KEY_NOTE, PORT_NOTE = 1, 2
PROBE, CLAIM, ANSWER = 1, 4, 5
CALL = struct.Struct(">xBB2sBHII16s16s")
MASK = (1 << 64) - 1


def siphash(key, text):
    low, high = struct.unpack("<2Q", key)
    start = struct.unpack(">4Q", b"somepseudorandomlygeneratedbytes")
    v = [word ^ half for word, half in zip(start, (low, high, low, high), strict=True)]

    def rotate(at, bits):
        v[at] = (v[at] << bits | v[at] >> (64 - bits)) & MASK

    def mix(rounds):
        for _ in range(rounds):
            for total, other, bits in ((0, 1, 13), (2, 3, 16), (0, 3, 21), (2, 1, 17)):
                v[total] = (v[total] + v[other]) & MASK
                rotate(other, bits)
                v[other] ^= v[total]
                if other == 1:
                    rotate(total, 32)

    padded = text + bytes(7 - len(text) % 8) + bytes([len(text) & 0xFF])
    for (word,) in struct.iter_unpack("<Q", padded):
        v[3] ^= word
        mix(2)
        v[0] ^= word
    v[2] ^= 0xFF
    mix(4)
    return v[0] ^ v[1] ^ v[2] ^ v[3]


def gid(address):
    return socket.inet_pton(socket.AF_INET6, f"::ffff:{address}")


def key_note(key):
    return Frame(sequence=KEY_NOTE << 56, flags=NOTE, extensions=key)


class End(NamedTuple):
    """A host with one port, whose GID is its address."""

    address: str
    key: bytes

    def call(self, receiver, kind, serial, echo=0):
        ends = gid(self.address), gid(receiver.address)
        fields = CALL.pack(kind, 0, b"\x04\x00", 1, 0, serial, echo, *ends)
        text = fields + bytes(8) + b"".join(ends) + bytes(4) + self.key
        return fields + siphash(receiver.key, text).to_bytes(8)
