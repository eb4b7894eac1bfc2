# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Usage: gaps.py LOCAL REMOTE [--ip]

Keeps pinging over RDS, and with --ip over ICMP too. For each line of input it waits for an answer
to each, and prints the longest times between two answers since the last line, in milliseconds.
"""

import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

PAUSE = 0.01
# An ICMP echo request. The kernel fills in the rest.
ECHO = bytes([8, 0, 0, 0, 0, 0, 0, 0])


class Watch:
    def __init__(self, ping: Callable[[], object]) -> None:
        self._longest, self._answered = 0.0, threading.Condition()
        threading.Thread(target=self._run, args=[ping], daemon=True).start()

    def _run(self, ping: Callable[[], object]) -> None:
        last = time.monotonic()
        while True:
            time.sleep(PAUSE)
            with suppress(OSError):
                ping()
                with self._answered:
                    before, last = last, time.monotonic()
                    self._longest = max(self._longest, last - before)
                    self._answered.notify()

    def take(self) -> int:
        with self._answered:
            self._answered.wait()
            longest, self._longest = self._longest, 0.0
        return round(1000 * longest)


def watch(sock: socket.socket, payload: bytes, local: str, remote: str) -> Watch:
    sock.bind((local, 0))
    return Watch(lambda: (sock.sendto(payload, (remote, 0)), sock.recv(64)))


def main(local: str, remote: str, *options: str) -> None:
    rds = socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET)
    watches = {"rds": watch(rds, b"", local, remote)}
    if "--ip" in options:
        with open("/proc/sys/net/ipv4/ping_group_range", "w") as groups:
            groups.write("0 0")
        icmp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM, socket.IPPROTO_ICMP)
        icmp.settimeout(5 * PAUSE)
        watches["ip"] = watch(icmp, ECHO, local, remote)
    for _ in sys.stdin:
        print(" ".join(f"{name}={it.take()}" for name, it in watches.items()), flush=True)


main(*sys.argv[1:])
