# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Usage: many_sockets.py ADDRESS. Binds 3,000 sockets, and keeps 500 while it has input."""

import collections
import socket
import sys

kept = collections.deque(maxlen=500)
bound = 0
for _ in range(3000):
    kept.append(socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET))
    kept[-1].bind((sys.argv[1], 0))
    bound += kept[-1].getsockname()[1] != 0
print(bound, "sockets", flush=True)
sys.stdin.read()
