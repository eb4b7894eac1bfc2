# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Usage: outages.py LOCAL REMOTE SECONDS...

Cuts the link between a guest's two Soft-RoCE ports for each of those times, with a ping waiting.
Prints how long after each repair it is answered.
"""

import socket
import subprocess
import sys
import time


def lose(share):
    qdiscs = "".join(f"qdisc replace dev eth{n} root netem loss {share}\n" for n in (0, 1))
    subprocess.run(["tc", "-batch", "-"], input=qdiscs, text=True, check=True)


local, remote, *outages = sys.argv[1:]
sock = socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET)
sock.bind((local, 0))
lose("0%")
sock.sendto(b"", (remote, 0))
sock.recv(1)
for seconds in outages:
    lose("100%")
    sock.sendto(b"", (remote, 0))
    time.sleep(float(seconds))
    lose("0%")
    mended = time.monotonic()
    sock.recv(1)
    print(f"{time.monotonic() - mended:.2f}", flush=True)
