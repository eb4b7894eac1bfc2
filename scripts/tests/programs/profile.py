# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Usage: profile.py PERIOD COMMAND... Prints how many samples fell to each owner during a command.

Every PERIOD nanoseconds the one CPU's call chain is sampled. A sample belongs to the innermost
module on the chain, so a module owns the copies and allocations that it asks for. Without one it
belongs to "kernel", or to "user". Idle time is left out.
"""

import bisect
import collections
import ctypes
import fcntl
import mmap
import os
import struct
import subprocess
import sys
from pathlib import Path

PERF_EVENT_OPEN = 298
SOFTWARE, CPU_CLOCK, CALLCHAIN, EXCLUDE_USER_CHAIN = 1, 0, 1 << 5, 1 << 22
DISABLE = 0x2401
RECORD_LOST, RECORD_SAMPLE = 2, 9
HEAD_OFFSET = 1024
RING_PAGES = 8192
KERNEL_TEXT = range(0xFFFF_FFFF_8000_0000, 2**64 - 4096)


def start_sampling(period):
    Path("/proc/sys/kernel/perf_cpu_time_max_percent").write_text("0")
    fields = (SOFTWARE, 128, CPU_CLOCK, period, CALLCHAIN, 0, EXCLUDE_USER_CHAIN)
    attributes = struct.pack("IIQQQQQ", *fields).ljust(128, b"\0")
    event = ctypes.CDLL(None, use_errno=True).syscall(PERF_EVENT_OPEN, attributes, -1, 0, -1, 0)
    assert event >= 0, os.strerror(ctypes.get_errno())
    return event, mmap.mmap(event, (1 + RING_PAGES) * mmap.PAGESIZE)


def chains(ring):
    (head,), at = struct.unpack_from("Q", ring, HEAD_OFFSET), mmap.PAGESIZE
    while at < mmap.PAGESIZE + head:
        kind, _, size, depth = struct.unpack_from("IHHQ", ring, at)
        assert kind != RECORD_LOST, "the ring is full"
        if kind == RECORD_SAMPLE:
            yield [ip for ip in struct.unpack_from(f"{depth}Q", ring, at + 16) if ip in KERNEL_TEXT]
        at += size


def main(period, *command):
    rows = map(str.split, Path("/proc/kallsyms").read_text().splitlines())
    symbols = sorted((int(row[0], 16), *row[2:]) for row in rows if row[1] in "tT")
    event, ring = start_sampling(int(period))
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    fcntl.ioctl(event, DISABLE)

    owners = collections.Counter()
    for chain in chains(ring):
        frames = [symbols[bisect.bisect(symbols, (ip + 1,)) - 1] for ip in chain]
        if not frames:
            owners["user"] += 1
        elif "halt" not in frames[0][1]:
            owners[next((frame[2].strip("[]") for frame in frames if frame[2:]), "kernel")] += 1
    for owner, samples in owners.most_common():
        print(owner, samples)


main(*sys.argv[1:])
