# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Usage: many_sockets.py ADDRESS. Binds and closes sockets, one after another."""

import socket
import sys

ports = []
for _ in range(3000):
    with socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET) as sock:
        sock.bind((sys.argv[1], 0))
        ports.append(sock.getsockname()[1])
print(sum(port != 0 for port in ports), "sockets")
