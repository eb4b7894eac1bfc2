# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Usage: burst.py LOCAL REMOTE COUNT. Sends small messages to no socket, and then a ping."""

import socket
import sys

local, remote, count = sys.argv[1:]
sock = socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET)
sock.bind((local, 0))
for _ in range(int(count)):
    sock.sendto(bytes(64), (remote, 9))
sock.sendto(b"", (remote, 0))
print("sent", flush=True)
sock.recv(1)
