# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""`make bench`: guest instructions per message, beside rds_rdma and the loop transport."""

import statistics
import sys
from dataclasses import dataclass

from . import cluster, paths
from .guest import Guest

RUNS = 3


@dataclass(frozen=True)
class Work:
    name: str
    arguments: str


WORKS = (
    Work("64 B round trip", "round-trip --size 64 --count 2000"),
    Work("64 B stream", "stream --size 64 --count 10000"),
    Work("4 KiB stream", "stream --size 4096 --count 2000"),
    Work("64 KiB stream", "stream --size 65536 --count 150"),
)


def _measure(guest: Guest, transport: str, addresses: str) -> list[list[int]]:
    """Return the cost of each run of each work."""
    print(f"measuring {transport}", file=sys.stderr, flush=True)
    return [
        [int(guest.run(f"rds-check bench {work.arguments} {addresses}")) for _ in range(RUNS)]
        for work in WORKS
    ]


def _print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        numbers = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
        print(name.ljust(widths[0]), *numbers, sep="  ")


def run() -> int:
    with cluster.boot(cluster.Config(icount=True), paths.BUILD / "logs/bench") as (guest,):
        release = guest.run("uname -r").strip()
        ours = _measure(guest, "rust_ib", "$ADDR1 $ADDR2")
        guest.run("rmmod rust_ib; modprobe rds_rdma")
        theirs = _measure(guest, "rds_rdma", "$ADDR1 $ADDR2")
        loop = _measure(guest, "the loop transport", "127.0.0.1 127.0.0.1")
        guest.check_kernel()

    rows = [["Work", "rust_ib", "rds_rdma", "loop", "rds_rdma/rust_ib", "rust_ib/loop", "spread"]]
    for work, *runs in zip(WORKS, ours, theirs, loop, strict=True):
        rust, c, floor = costs = [statistics.median_low(each) for each in runs]
        spread = max((max(each) - min(each)) / min(each) for each in runs)
        ratios = [f"{c / rust:.2f}", f"{rust / floor:.2f}", f"{spread:.1%}"]
        rows.append([work.name, *(f"{cost:,}" for cost in costs), *ratios])
    print(f"Guest instructions per message, both ends together, median of {RUNS} runs.")
    print(f"Linux {release} under emulation, Soft-RoCE, default parameters.\n")
    _print_table(rows)
    return 0
