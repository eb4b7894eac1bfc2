# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Usage: socket_calls.py SENDER RECEIVER. Prints how the corners of the socket API behave."""

import ctypes
import errno
import socket
import sys
import threading
import time
from pathlib import Path

SO_SNDBUFFORCE = 32
MESSAGE = bytes(at % 251 for at in range(10000))


def bound(address):
    sock = socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET)
    sock.bind((address, 0))
    return sock


def error_of(call):
    try:
        call()
    except OSError as error:
        return errno.errorcode[error.errno]
    return None


def show(what, holds):
    print(what if holds else f"NOT {what}", flush=True)


sender, receiver = bound(sys.argv[1]), bound(sys.argv[2])
to = receiver.getsockname()

sender.sendto(MESSAGE, to)
show(
    "peek: whole message twice",
    receiver.recv(20000, socket.MSG_PEEK) == receiver.recv(20000) == MESSAGE,
)

sender.sendto(MESSAGE, to)
data, _, flags, _ = receiver.recvmsg(10)
show("short buffer: 10 bytes, truncated", data == MESSAGE[:10] and flags & socket.MSG_TRUNC)

sender.sendto(MESSAGE, to)
parts = [bytearray(size) for size in (1, 4096, 0, 5903)]
receiver.recvmsg_into(parts)
show("scattered: whole message", b"".join(parts) == MESSAGE)

sender.sendto(MESSAGE, to)
libc = ctypes.CDLL(None, use_errno=True)
failed = libc.recv(receiver.fileno(), ctypes.c_void_p(8), ctypes.c_size_t(20000), 0) == -1
faulted = failed and ctypes.get_errno() == errno.EFAULT
show("bad buffer: EFAULT, and the message stays", faulted and receiver.recv(20000) == MESSAGE)

sender.setsockopt(socket.SOL_SOCKET, SO_SNDBUFFORCE, 4 << 20)
print("too long:", error_of(lambda: sender.sendto(bytes((1 << 20) + 1), to)))

receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 20000)
sent, bystander = 0, bound(sys.argv[1])
while not (error := error_of(lambda: sender.sendto(MESSAGE, socket.MSG_DONTWAIT, to))):
    sent += 1
    # Its answer follows the message's arrival.
    bystander.sendto(b"", (to[0], 0))
    bystander.recv(1)
print("unread port:", error)

blocked = threading.Thread(target=sender.sendto, args=(b"last", to))
blocked.start()
while "rds_cong_wait" not in Path(f"/proc/self/task/{blocked.native_id}/stack").read_text():
    time.sleep(0.01)
received = [receiver.recv(20000) for _ in range(sent + 1)]
show("once read: a blocked sender goes on", received == [MESSAGE] * sent + [b"last"])
