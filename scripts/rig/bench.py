# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""`make bench`: guest instructions per message, on each fabric and beside each peer."""

import statistics
import sys
from dataclasses import dataclass

from . import build, cluster, cx3, paths
from .guest import Guest

RUNS = 3
FEWEST_MESSAGES = 5
MADS = 2000
MAD_WINDOW = 32


@dataclass(frozen=True)
class Work:
    name: str
    arguments: str
    count: int


WORKS = (
    Work("64 B round trip", "round-trip --size 64", 2000),
    Work("64 B stream", "stream --size 64", 10000),
    Work("4 KiB stream", "stream --size 4096", 2000),
    Work("64 KiB stream", "stream --size 65536", 150),
)


def _measure(guest: Guest, transport: str, addresses: str) -> list[list[int]]:
    """Return the cost of each run of each work."""
    print(f"measuring {transport}", file=sys.stderr, flush=True)
    commands = [
        f"rds-check bench {work.arguments} --count {work.count} {addresses}" for work in WORKS
    ]
    return [[int(guest.run(command)) for _ in range(RUNS)] for command in commands]


def _count(guest: Guest, command: str, many: int, few: int) -> list[int]:
    """Return what each run of `command many` costs beyond a run of `command few`."""
    guest.run(f"{command} {many}")
    # The connections are made now, and the manager's sweeps would only add noise.
    guest.run("kill -STOP $(pidof opensm)")
    start_up = min(cx3.count_instructions(guest, f"{command} {few}") for _ in range(RUNS))
    costs = [cx3.count_instructions(guest, f"{command} {many}") - start_up for _ in range(RUNS)]
    guest.run("kill -CONT $(pidof opensm)")
    return costs


def _count_rds(guest: Guest, transport: str) -> list[list[int]]:
    print(f"measuring {transport} on mlx4", file=sys.stderr, flush=True)
    costs = []
    for work in WORKS:
        command = f"rds-check bench {work.arguments} $ADDR1 $ADDR2 --count"
        # It sends a fifth more than it is asked to, as a warm-up.
        messages = (work.count - FEWEST_MESSAGES) * 6 // 5
        costs.append(
            [run // messages for run in _count(guest, command, work.count, FEWEST_MESSAGES)]
        )
    return costs


def _count_mads(guest: Guest) -> list[list[str]]:
    """Return the table of the MAD device beside ib_umad."""
    print("measuring the MAD device and ib_umad", file=sys.stderr, flush=True)

    def count(command: str) -> list[int]:
        return [run // MADS for run in _count(guest, command, MADS + 1, 1)]

    stock = build.c_program("mad_bench", "ibumad")
    theirs = {window: count(f"{stock} {window}") for window in (1, MAD_WINDOW)}
    works = {
        "one at a time": (f"rust-ib run -- {stock}", 1),
        f"{MAD_WINDOW} in flight": (f"rust-ib run -- {stock}", MAD_WINDOW),
        f"batches of {MAD_WINDOW}": (str(build.c_program("mad_batch_bench")), MAD_WINDOW),
    }
    guest.run(f"insmod {build.c_module('mad_floor', guest.machine.kernel)}")
    core = {it: count(f"> /sys/module/mad_floor/parameters/run echo {it}") for it in theirs}
    rows = [["SMPs", "rust_ib", "ib_umad", "core", "ib_umad/rust_ib", "rust_ib/core", "spread"]]
    for name, (program, window) in works.items():
        runs = [count(f"{program} {window}"), theirs[window], core[window]]
        rust, c, floor = costs = [statistics.median_low(each) for each in runs]
        ratios = [f"{c / rust:.2f}", f"{rust / floor:.2f}", _spread(runs)]
        rows.append([name, *(f"{cost:,}" for cost in costs), *ratios])
    return rows


def _spread(runs: list[list[int]]) -> str:
    return f"{max((max(each) - min(each)) / min(each) for each in runs):.1%}"


def _print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        numbers = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
        print(name.ljust(widths[0]), *numbers, sep="  ")


def _on_soft_roce() -> None:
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
        ratios = [f"{c / rust:.2f}", f"{rust / floor:.2f}", _spread(runs)]
        rows.append([work.name, *(f"{cost:,}" for cost in costs), *ratios])
    print(f"Guest instructions per message, both ends together, median of {RUNS} runs.")
    print(f"Linux {release} under emulation, Soft-RoCE, default parameters.\n")
    _print_table(rows)


def _on_mlx4() -> None:
    config = cluster.Config(fabric="cx3", umad=True, icount=True)
    with cluster.boot(config, paths.BUILD / "logs/bench-cx3") as (guest,):
        mads = _count_mads(guest)
        ours = _count_rds(guest, "rust_ib")
        guest.run("rmmod rust_ib; modprobe rds_rdma")
        theirs = _count_rds(guest, "rds_rdma")
        guest.check_kernel()

    print("\nThe same on mlx4 and the adapter model, which interrupts only an idle guest.\n")
    rows = [["Work", "rust_ib", "rds_rdma", "rds_rdma/rust_ib", "spread"]]
    for work, *runs in zip(WORKS, ours, theirs, strict=True):
        rust, c = map(statistics.median_low, runs)
        rows.append([work.name, f"{rust:,}", f"{c:,}", f"{c / rust:.2f}", _spread(runs)])
    _print_table(rows)
    print("\nGuest instructions per management request and its answer.")
    print("The core column is a kernel module that calls the MAD core, with no device.\n")
    _print_table(mads)


def run() -> int:
    _on_soft_roce()
    _on_mlx4()
    return 0
