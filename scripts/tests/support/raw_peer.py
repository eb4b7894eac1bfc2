# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""RDS's wire formats, written apart from rust/proto, and a peer that sends them on request."""

import socket
import struct
from typing import NamedTuple

from rig.dialogue import Dialogue
from rig.waiting import eventually

from . import programs
from .rigs import ADDR1, ADDR2

MAP, ACK_REQUIRED, RETRANSMITTED = 1, 2, 4
PACKING, PAGING, FAILOVER = b"RI\x01\x0f", b"RI\x03\x0f", b"RI\x07\x0f"
HEADER = struct.Struct(">QQIHHBxB3xH16s")


class Frame(NamedTuple):
    sequence: int = 0
    ack: int = 0
    length: int = 0
    source: int = 0
    destination: int = 0
    flags: int = 0
    pages: int = 0
    checksum: int = 0
    extensions: bytes = bytes(16)
    payload: bytes = b""

    def __bytes__(self):
        return HEADER.pack(*self[:-1]) + self.payload


PROBE = Frame(checksum=0xFFFF)
MESSAGE = Frame(sequence=1, source=700, destination=701)


def connect_data(source=ADDR2, destination=ADDR1, version=(4, 1), mask=3, extensions=b""):
    addresses = socket.inet_aton(source) + socket.inet_aton(destination)
    return addresses + struct.pack(">BBH16x4s", *version, mask, extensions)


class RawPeer(Dialogue):
    """Drives programs/raw_peer.py on the second guest, in place of its transport."""

    def __init__(self, host):
        host.unload()
        super().__init__(host, f"{programs.python('raw_peer')} {ADDR2} {ADDR1}")

    def ask(self, method, argument=b""):
        self.say(f"{method} {bytes(argument).hex()}")
        return self.hear()

    def connect(self, data=None):
        """Connect, trying again while the other side's own attempts get in the way."""
        data = data or connect_data()
        return eventually(
            lambda: (answer := self.ask("connect", data)).startswith("ESTABLISHED") and answer,
            "the request is accepted",
        )

    def next_frame(self):
        data = bytes.fromhex(self.ask("receive"))
        return Frame(*HEADER.unpack_from(data), data[HEADER.size :])

    def next_message(self):
        """The next frame that is neither part of a congestion map nor a probe."""
        while (frame := self.next_frame()).flags == MAP or frame == PROBE:
            pass
        return frame
