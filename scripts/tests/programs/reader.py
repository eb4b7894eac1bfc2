# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Usage: reader.py ADDRESS PORT. Reads whatever comes, with its control messages."""

import socket
import sys

sock = socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET)
sock.bind((sys.argv[1], int(sys.argv[2])))
print("ready", flush=True)
while True:
    sock.recvmsg(1 << 20, 256)
    print("a message", flush=True)
