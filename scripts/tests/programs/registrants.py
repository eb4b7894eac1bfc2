# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Usage: registrants.py ADDRESS THREADS FLAGS... Each thread registers and frees without pause.

It frees with each of FLAGS in turn. A line of input stops the threads. The answer is how many keys
came twice, and the names of the errors. The sockets stay open until the input ends.
"""

import ctypes
import errno
import itertools
import socket
import struct
import sys
import threading
import time

LIBC = ctypes.CDLL(None, use_errno=True)
GET_MR, FREE_MR = 2, 3
SIZES = (100, 8192, 70000)

memory = ctypes.create_string_buffer(max(SIZES))
keys: list[int] = []
errors: set[str] = set()
stop = threading.Event()


def call(rds, option, request):
    """Python's own setsockopt keeps the other threads out."""
    if LIBC.setsockopt(rds.fileno(), socket.SOL_RDS, option, request, len(request)):
        raise OSError(ctypes.get_errno(), "setsockopt")


def work(rds):
    cookie = ctypes.c_uint64()
    for size, flags in zip(itertools.cycle(SIZES), itertools.cycle(map(int, sys.argv[3:]))):
        if stop.is_set():
            return
        request = struct.pack("4Q", ctypes.addressof(memory), size, ctypes.addressof(cookie), 0)
        try:
            call(rds, GET_MR, request)
            keys.append(cookie.value & 0xFFFFFFFF)
            call(rds, FREE_MR, struct.pack("2Q", cookie.value, flags))
        except OSError as error:
            errors.add(errno.errorcode[error.errno])
            time.sleep(0.05)


sockets = [socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET) for _ in range(int(sys.argv[2]))]
for each in sockets:
    each.bind((sys.argv[1], 0))
threads = [threading.Thread(target=work, args=[each]) for each in sockets]
for thread in threads:
    thread.start()
print("ready", flush=True)
sys.stdin.readline()
stop.set()
for thread in threads:
    thread.join()
print(len(keys) - len(set(keys)), *sorted(errors), flush=True)
sys.stdin.read()
