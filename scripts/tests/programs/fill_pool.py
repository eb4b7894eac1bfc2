# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Usage: fill_pool.py ADDRESS BYTES. Registers all that it may, and keeps it until it is killed."""

import contextlib
import ctypes
import signal
import socket
import struct
import sys

GET_MR = 2

memory = ctypes.create_string_buffer(int(sys.argv[2]))
with socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET) as rds:
    rds.bind((sys.argv[1], 0))
    request = struct.pack("4Q", ctypes.addressof(memory), len(memory), 0, 0)
    with contextlib.suppress(BlockingIOError):
        while True:
            rds.setsockopt(socket.SOL_RDS, GET_MR, request)
    print("holding", flush=True)
    signal.pause()
