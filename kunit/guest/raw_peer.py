# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""RDS's wire formats, written apart from rust/proto, and a peer that sends them on request."""

import os
import socket
import struct
from typing import NamedTuple

from lab import ADDR1, ADDR2, PATIENCE, PROGRAMS, eventually

MAP, ACK_REQUIRED, RETRANSMITTED = 1, 2, 4
PACKING = b"RI\x01\x0f"
HEADER = struct.Struct(">QQIHHB5xH16x")


class Frame(NamedTuple):
    sequence: int = 0
    ack: int = 0
    length: int = 0
    source: int = 0
    destination: int = 0
    flags: int = 0
    checksum: int = 0
    payload: bytes = b""

    def __bytes__(self):
        return HEADER.pack(*self[:-1]) + self.payload


def connect_data(source=ADDR2, destination=ADDR1, version=(4, 1), mask=3, extensions=b""):
    addresses = socket.inet_aton(source) + socket.inet_aton(destination)
    return addresses + struct.pack(">BBH16x4s", *version, mask, extensions)


class RawPeer:
    """Drives programs/raw_peer.py on the second guest, in place of its transport."""

    def __init__(self, host):
        host.unload()
        self._input, self._commands = os.pipe()
        program = f"python3 {PROGRAMS}/raw_peer.py {ADDR2} {ADDR1}"
        self._job = host.start(program, stdin=self._input)
        self._answers = 0

    def ask(self, method, argument=b""):
        os.write(self._commands, f"{method} {bytes(argument).hex()}\n".encode())
        job = self._job
        self._answers += 1

        def answered():
            return job.stdout.count("\n") >= self._answers

        job.guest.wait_for(lambda: answered() or job.status is not None, PATIENCE)
        assert answered(), f"no answer to {method}: {job.stderr}"
        return job.stdout.splitlines()[self._answers - 1]

    def connect(self, data=None):
        """Connect, trying again while the other side's own attempts get in the way."""
        data = data or connect_data()
        return eventually(
            lambda: (answer := self.ask("connect", data)).startswith("ESTABLISHED") and answer,
            "the request is accepted",
        )

    def next_message(self):
        """The next frame that is not part of a congestion map."""
        while True:
            data = bytes.fromhex(self.ask("receive"))
            frame = Frame(*HEADER.unpack_from(data), data[HEADER.size :])
            if frame.flags != MAP:
                return frame

    def close(self):
        os.close(self._commands)
        self._job.wait()
        os.close(self._input)
