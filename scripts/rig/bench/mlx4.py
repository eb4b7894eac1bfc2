# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Instructions, doorbells, interrupts and send completions per message on the adapter model."""

from dataclasses import dataclass

from .. import cluster, cx3
from ..guest import Guest
from .common import (
    THROUGH_THE_ADAPTER,
    WORKS,
    Runs,
    Work,
    boot,
    figure,
    median,
    print_table,
    ratio,
    spread,
    switch,
)
from .counting import count_beyond, count_instructions, manager_stopped

FEWEST_MESSAGES = 5


@dataclass
class Cost:
    instructions: Runs
    doorbells: float
    interrupts: float
    send_completions: float


def _send_completions(guest: Guest) -> int:
    return int(guest.run("rds-check counters | grep ib_tx_cq_event").split()[1])


def _measure(guest: Guest, work: Work, addresses: str = "$ADDR1 $ADDR2") -> Cost:
    command = f"rds-check bench {work.arguments} {addresses} --count"
    # It sends a fifth more than it is asked to, as a warm-up.
    messages = (work.count - FEWEST_MESSAGES) * 6 // 5
    guest.run(f"{command} {work.count}")
    with manager_stopped(guest):
        runs = count_beyond({guest: command}, work.count, FEWEST_MESSAGES)
    completed = _send_completions(guest)
    cx3.control(guest, "counters node1 --clear")
    count_instructions({guest: f"{command} {work.count}"})
    events = cx3.control(guest, "counters node1")
    counts = (events["send_doorbells"], events["interrupts"], _send_completions(guest) - completed)
    each = [count / (work.count * 6 // 5) for count in counts]
    return Cost([run // messages for run in runs], *each)


def run() -> None:
    config = cluster.Config(fabric="cx3", umad=True, icount=True, parameters=[THROUGH_THE_ADAPTER])
    with boot("mlx4", config) as (guest,):
        floors = [
            [] if work.needs_rdma else _measure(guest, work, "127.0.0.1 127.0.0.1").instructions
            for work in WORKS
        ]
        ours = [_measure(guest, work) for work in WORKS]
        switch(guest, "rds_rdma")
        theirs = [_measure(guest, work) for work in WORKS]
        guest.check_kernel()

    rows = [
        [
            "Work",
            "rust_ib",
            "rds_rdma",
            "loop",
            "ratio",
            "above loop",
            "doorbells",
            "interrupts",
            "send CQEs",
            "spread",
        ]
    ]
    for work, rust, c, floor in zip(WORKS, ours, theirs, floors, strict=True):
        above = [
            figure([median(it.instructions) - median(floor)] if floor else []) for it in (rust, c)
        ]
        rows.append(
            [
                work.name,
                *map(figure, (rust.instructions, c.instructions, floor)),
                ratio(c.instructions, rust.instructions),
                "/".join(above),
                f"{rust.doorbells:.2f}/{c.doorbells:.2f}",
                f"{rust.interrupts:.2f}/{c.interrupts:.2f}",
                f"{rust.send_completions:.2f}/{c.send_completions:.2f}",
                spread(rust.instructions, c.instructions),
            ]
        )
    print_table(
        "Guest instructions per message on mlx4 and the adapter model, which interrupts only an\n"
        "idle guest. The ratio is rds_rdma's to rust_ib's, and pairs are rust_ib's/rds_rdma's.",
        rows,
    )
