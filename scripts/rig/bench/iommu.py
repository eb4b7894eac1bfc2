# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The mlx4 table behind an IOMMU, with the DMA mappings that each message takes."""

from dataclasses import replace

from .. import cx3
from ..guest import Guest
from . import mlx4
from .common import print_table
from .model import EVERYTHING, Choice, Row

TRACING = "/sys/kernel/tracing"
# One hit for each call, whether it maps a buffer or a whole list.
TRACEPOINTS = [f"{TRACING}/events/dma/dma_map_{what}" for what in ("phys", "sg")]


def _set_triggers(guest: Guest, prefix: str) -> None:
    guest.run(f"mountpoint -q {TRACING} || mount -t tracefs none {TRACING}")
    adapter = guest.run("basename $(realpath /sys/class/infiniband/mlx4_0/device)").strip()
    trigger = f'{prefix}hist:keys=dir if device == "{adapter}"'
    guest.run("; ".join(f"echo '{trigger}' >> {it}/trigger" for it in TRACEPOINTS))


def _hits(guest: Guest) -> dict[str, int]:
    lines = guest.run(f"grep -h Hits: {' '.join(f'{it}/hist' for it in TRACEPOINTS)}").splitlines()
    return {"mappings": sum(int(line.split()[1]) for line in lines)}


def _mappings(guest: Guest, row: Row) -> dict[str, float]:
    """In a run of its own, since tracing costs instructions."""
    _set_triggers(guest, "")
    counts = mlx4.events(guest, row, _hits)
    _set_triggers(guest, "!")
    cx3.check_dma(guest.console.parent)
    return counts


def run(choice: Choice = EVERYTHING) -> None:
    print_table(
        "Guest instructions per message on mlx4 behind an IOMMU in caching mode. Mappings are\n"
        "calls that map a buffer or a list for the adapter. The ratio is rds_rdma's to rust_ib's,\n"
        "and pairs are rust_ib's/rds_rdma's." + choice.note,
        mlx4.table("iommu", replace(mlx4.CONFIG, iommu=True), choice, _mappings),
    )
