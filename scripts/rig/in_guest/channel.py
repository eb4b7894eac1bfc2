# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The framing between a guest's agent and whoever gives it commands."""

import os
import struct
from _thread import allocate_lock

# To the agent. An empty STDIN frame is the end of input, and LOG is a line for the kernel.
START, STDIN, KILL, LOG = 0, 1, 2, 3
# From the agent. READY comes once, and EXIT last for each job.
READY, STDOUT, STDERR, EXIT = 4, 5, 6, 7

PEER_PORT = 7000
CHUNK = 32768

_HEADER = struct.Struct("<BII")


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


class Channel:
    """Frames of (kind, job, payload) over a byte stream. Any thread may send."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._sending = allocate_lock()

    def send(self, kind: int, job: int, payload: bytes = b"") -> None:
        with self._sending:
            write_all(self._descriptor, _HEADER.pack(kind, job, len(payload)) + payload)

    def receive(self) -> tuple[int, int, bytes]:
        kind, job, length = _HEADER.unpack(self._read(_HEADER.size))
        return kind, job, self._read(length)

    def forward(self, source: int, kind: int, job: int) -> None:
        """Send all that a file descriptor yields."""
        while data := os.read(source, CHUNK):
            self.send(kind, job, data)

    def _read(self, length: int) -> bytes:
        data = b""
        while len(data) < length:
            if not (more := os.read(self._descriptor, length - len(data))):
                raise ConnectionError("the other end has gone")
            data += more
        return data
