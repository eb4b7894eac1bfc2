# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The kinds of work, and the tables that report them."""

import statistics
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from .. import cluster, paths
from ..guest import Guest

RUNS = 3
THROUGH_THE_ADAPTER = "local_delivery=0"

Runs = Sequence[int]


@dataclass(frozen=True)
class Work:
    name: str
    arguments: str
    count: int

    @property
    def command(self) -> str:
        return f"rds-check bench {self.arguments} --count {self.count}"

    @property
    def needs_rdma(self) -> bool:
        return self.arguments.startswith("rdma")


WORKS = (
    Work("64 B round trip", "round-trip --size 64", 1000),
    Work("64 B stream", "stream --size 64", 10000),
    Work("4 KiB stream", "stream --size 4096", 1000),
    Work("64 KiB stream", "stream --size 65536", 100),
    Work("1 MiB stream", "stream --size 1048576", 10),
    Work("1 MiB RDMA", "rdma --size 1048576", 10),
)


def boot(name: str, config: cluster.Config) -> AbstractContextManager[list[Guest]]:
    return cluster.boot(config, paths.BUILD / f"logs/bench/{name}")


def switch(guest: Guest, module: str) -> None:
    """Put another transport in place of whichever is loaded."""
    print(f"measuring {module} on {guest.name}", file=sys.stderr, flush=True)
    guest.run(f"{paths.CHECKOUT}/scripts/rig/in_guest/unload-transports; modprobe {module}")


def median(runs: Runs) -> int:
    return statistics.median_low(runs)


def figure(runs: Runs) -> str:
    return f"{median(runs):,}" if runs else "-"


def ratio(above: Runs, below: Runs) -> str:
    return f"{median(above) / median(below):.2f}" if above and below else "-"


def spread(*all_runs: Runs) -> str:
    """The widest range of any one figure's runs."""
    return f"{max((max(runs) - min(runs)) / min(runs) for runs in all_runs if runs):.1%}"


def print_table(title: str, rows: list[list[str]]) -> None:
    print(f"\n{title}\n")
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        numbers = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
        print(name.ljust(widths[0]), *numbers, sep="  ", flush=True)
