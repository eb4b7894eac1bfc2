# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Guest instructions per management request, beside ib_umad and the bare MAD core."""

from .. import build, cluster
from .common import Runs, boot, figure, print_table, ratio, spread
from .counting import count_beyond, manager_stopped

MADS = 2000
WINDOW = 32


def run() -> None:
    with boot("mad", cluster.Config(fabric="cx3", umad=True, icount=True)) as (guest,):

        def count(command: str) -> Runs:
            guest.run(f"{command} {MADS + 1}")
            with manager_stopped(guest):
                return [run // MADS for run in count_beyond({guest: command}, MADS + 1, 1)]

        stock = build.c_program("mad_bench", "ibumad")
        theirs = {window: count(f"{stock} {window}") for window in (1, WINDOW)}
        works = {
            "one at a time": (f"rust-ib run -- {stock}", 1),
            f"{WINDOW} in flight": (f"rust-ib run -- {stock}", WINDOW),
            f"batches of {WINDOW}": (str(build.c_program("mad_batch_bench")), WINDOW),
        }
        guest.run(f"insmod {build.c_module('mad_floor', guest.machine.kernel)}")
        core = {it: count(f"> /sys/module/mad_floor/parameters/run echo {it}") for it in theirs}
        rows = [["SMPs", "rust_ib", "ib_umad", "core", "ib_umad/rust_ib", "rust_ib/core", "spread"]]
        for name, (program, window) in works.items():
            runs = rust, c, floor = count(f"{program} {window}"), theirs[window], core[window]
            rows.append(
                [name, *map(figure, runs), ratio(c, rust), ratio(rust, floor), spread(*runs)]
            )
        guest.check_kernel()
    print_table(
        "Guest instructions per management request and its answer, on the adapter model.\n"
        "The core column is a kernel module that calls the MAD core, with no device.",
        rows,
    )
