# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Usage: endpoint.py ADDRESS PORT UID. An RDS socket of that user.

Each line of input is a method of `Endpoint` and its arguments. Each line of output is a result.
"""

import ctypes
import errno
import fcntl
import itertools
import os
import select
import socket
import struct
import sys

SOL_RDS, RDS_GET_MR, RDS_FREE_MR, INVALIDATE = 276, 2, 3, 4
RDS_CMSG_RDMA_DEST = 2
SO_SNDBUFFORCE, SIOCRDSSETTOS = 32, 0x89E0
RDS_CMSG_RDMA_ARGS, WRITE, NOTIFY_ME = 1, 0x01, 0x20


def until_failure(action):
    """How often it has worked, and the name of the error."""
    for count in itertools.count():
        try:
            action(count)
        except OSError as error:
            return f"{count} {errno.errorcode[error.errno]}"


class Endpoint:
    def __init__(self, address, port):
        self.address, self.others = address, []
        self.socket = self._bound(int(port))
        self.memory = ctypes.create_string_buffer(2 << 20)

    def _bound(self, port, tos=0):
        bound = socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET)
        self._call("bind", bound, *self._name(self.address, port))
        fcntl.ioctl(bound, SIOCRDSSETTOS, bytes([tos]))
        return bound

    # Python has no IPv6 addresses for this family.
    @staticmethod
    def _name(address, port):
        if ":" in address:
            packed = socket.inet_pton(socket.AF_INET6, address)
            return struct.pack("H", socket.AF_INET6) + struct.pack(">H4x16s4x", port, packed), 28
        packed = socket.inet_aton(address)
        return struct.pack("H", socket.AF_INET) + struct.pack(">H4s8x", port, packed), 16

    @staticmethod
    def _call(function, on, *arguments):
        if getattr(LIBC, function)(on.fileno(), *arguments) < 0:
            raise OSError(ctypes.get_errno(), function)

    def _send(self, on, data, flags, address, port):
        self._call("sendto", on, data, len(data), flags, *self._name(address, int(port)))

    def send(self, address, port, text):
        self._send(self.socket, text.encode(), 0, address, port)
        return "sent"

    def receive(self):
        return self.socket.recv(100).decode()

    def ping(self, address, tos=0):
        with self._bound(0, int(tos)) as pinger:
            self._send(pinger, b"", 0, address, 0)
            pinger.recv(1)
        return "answered"

    def congest(self, address, port):
        """Each message is followed by a ping, so that none is under way at the end."""

        def send(_):
            self._send(self.socket, bytes(60000), socket.MSG_DONTWAIT, address, port)
            self.ping(address)

        return until_failure(send)

    def stream(self, address, count):
        """To a port without a socket, and without waiting for an acknowledgement."""
        self.socket.setsockopt(socket.SOL_SOCKET, SO_SNDBUFFORCE, 4 << 20)
        for _ in range(int(count)):
            self._send(self.socket, bytes(60000), 0, address, 9)
        return "sent"

    def drain(self):
        return until_failure(lambda _: self.socket.recv(1, socket.MSG_DONTWAIT))

    def connect_all(self, address, first_tos=0):
        """Send a byte with one type of service after another."""

        def send(count):
            self.others.append(self._bound(0, int(first_tos) + count))
            self._send(self.others[-1], b"x", 0, address, 9)

        return until_failure(send)

    def fail_all(self, address):
        """The same with an unknown cookie, which is refused once the connection exists."""

        def send(tos):
            cookie = SOL_RDS, RDS_CMSG_RDMA_DEST, bytes(8)
            with self._bound(0, tos) as bound:
                try:
                    bound.sendmsg([b"x"], [cookie], 0, (address, 9))
                except OSError as error:
                    if error.errno != errno.EINVAL:
                        raise

        return until_failure(send)

    @staticmethod
    def unshare():
        """Enter a new user namespace. Returns the process, whose users are yet to be mapped."""
        os.unshare(os.CLONE_NEWUSER)
        return os.getpid()

    @staticmethod
    def become(user):
        os.setuid(int(user))
        return os.geteuid()

    def _register(self, size):
        cookie = ctypes.c_uint64()
        # Never at the start of a page.
        places = ctypes.addressof(self.memory) | 1, size, ctypes.addressof(cookie)
        self.socket.setsockopt(SOL_RDS, RDS_GET_MR, struct.pack("4Q", *places, 0))
        return cookie.value

    def offer(self):
        """The cookie of memory that `offered` shows."""
        return self._register(100)

    def offered(self):
        return ctypes.string_at(ctypes.addressof(self.memory) | 1).decode()

    def write(self, address, port, cookie, text):
        """Write to a peer's memory, and return the status in the notification."""
        self.memory.value = text.encode()
        segment = (ctypes.c_uint64 * 2)(ctypes.addressof(self.memory), len(text))
        fields = int(cookie), 0, len(text), ctypes.addressof(segment), 1, WRITE | NOTIFY_ME, 0
        request = SOL_RDS, RDS_CMSG_RDMA_ARGS, struct.pack("7Q", *fields)
        self.socket.sendmsg([b"written"], [request], 0, (address, int(port)))
        select.select([self.socket], [], [])
        _, [(_, _, notification)], _, _ = self.socket.recvmsg(0, 100)
        return struct.unpack_from("Qi", notification)[1]

    def register_all(self, size):
        return until_failure(lambda _: self._register(int(size)))

    def keys(self, count):
        """Register and free so often, and return the keys."""
        keys = []
        for _ in range(int(count)):
            cookie = self._register(100)
            self.socket.setsockopt(SOL_RDS, RDS_FREE_MR, struct.pack("2Q", cookie, INVALIDATE))
            keys.append(f"{cookie & 0xFFFFFFFF:x}")
        return " ".join(keys)


LIBC = ctypes.CDLL(None, use_errno=True)
os.setuid(int(sys.argv[3]))
endpoint = Endpoint(*sys.argv[1:3])
print("ready", flush=True)
for line in sys.stdin:
    method, *arguments = line.split()
    print(getattr(endpoint, method)(*arguments), flush=True)
