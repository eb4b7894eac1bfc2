# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Loading the 648-port IS5600 and finding the routes between all its chips."""

import time

from .. import build, sysapi
from ..errors import RigError
from .common import figure, print_table, ratio, spread

RUNS = 21


def _once(ours: bool) -> tuple[int, str]:
    start = time.perf_counter_ns()
    done = sysapi.run("time", "IS5600", ours=ours)
    if done.returncode:
        raise RigError(f"the routes were not found: {done.stderr}")
    return (time.perf_counter_ns() - start) // 1000, done.stdout.strip()


def run() -> None:
    build.tools()
    sysapi.program()
    ours, theirs = zip(*((_once(True), _once(False)) for _ in range(RUNS)), strict=True)
    rust, c = ([time for time, _ in runs] for runs in (ours, theirs))
    print_table(
        f"Microseconds to load the IS5600 and find all routes, median of {RUNS} processes.",
        [
            ["", "rust_ib", "libibdm", "libibdm/rust_ib", "spread"],
            ["Time", figure(rust), figure(c), ratio(c, rust), spread(rust, c)],
            ["Routes found", ours[0][1], theirs[0][1], "", ""],
        ],
    )
