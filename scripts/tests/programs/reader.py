# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Usage: reader.py ADDRESS PORT. Reads whatever comes, with its control messages."""

import socket
import sys
import zlib

sock = socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET)
sock.bind((sys.argv[1], int(sys.argv[2])))
print("ready", flush=True)
while True:
    data = sock.recvmsg(4 << 20, 256)[0]
    print(f"a message of {len(data)} bytes, CRC {zlib.crc32(data)}", flush=True)
