# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""What the tracepoints cost, off and on, beside a module that is built without them."""

import subprocess

from .. import build, kernels, paths
from ..cluster import GUEST_SCRIPTS
from ..guest import Guest
from .common import RUNS, THROUGH_THE_ADAPTER, Runs, boot, figure, print_table, ratio, spread
from .iommu import TRACING
from .mlx4 import ADAPTER, CONFIG, events
from .model import Choice, connected, install_clients, instructions

ROWS = Choice(["64 B round trip", "64 B stream", "64 KiB stream", "8 KiB RDMA"], ["C"]).rows()


def _measure(guest: Guest, load: str, then: str = ":") -> list[Runs]:
    guest.run(f"{GUEST_SCRIPTS}/unload-transports; {load} {THROUGH_THE_ADAPTER}; {then}")
    costs = []
    with connected(guest):
        for row in ROWS:
            # The first run fills the transport's pools.
            events(guest, row, lambda _: {})
            costs.append(instructions(row, {guest: row.script(ADAPTER)}, RUNS))
    return costs


def run() -> None:
    kernel = kernels.stock()
    folder = paths.BUILD / f"no-trace-{kernel.key}"
    subprocess.run(build.kbuild(kernel, folder, "CONFIG_RUST_IB_TRACE=n"), check=True)
    subprocess.run(["strip", "-g", "-o", "stripped.ko", "rust_ib.ko"], cwd=folder, check=True)
    with boot("tracing", CONFIG) as (guest,):
        install_clients(guest)
        guest.run(f"mount -t tracefs none {TRACING}")
        absent = _measure(guest, f"insmod {folder}/stripped.ko")
        load = f"insmod {build.module(kernel)}"
        off = _measure(guest, load)
        on = _measure(guest, load, f"echo 1 > {TRACING}/events/rust_ib/enable")
        guest.check_kernel()
    lines = [
        [row.work.name, *map(figure, (a, b, c)), ratio(b, a), ratio(c, a), spread(a, b, c)]
        for row, a, b, c in zip(ROWS, absent, off, on, strict=True)
    ]
    print_table(
        "Guest instructions per message on mlx4: with no tracepoints built in, with all of them\n"
        "off, and with all of them on.",
        [["Work", "absent", "off", "on", "off/absent", "on/absent", "spread"], *lines],
    )
