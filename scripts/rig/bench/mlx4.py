# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Instructions, doorbells, interrupts and send completions per message on the adapter model."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from .. import cluster, cx3
from ..guest import Guest
from .common import (
    THROUGH_THE_ADAPTER,
    Runs,
    boot,
    figure,
    median,
    print_table,
    ratio,
    spread,
    switch,
)
from .counting import count_instructions
from .model import EVERYTHING, Choice, Row, connected, install_clients, instructions

CONFIG = cluster.Config(fabric="cx3", umad=True, icount=True)
ADAPTER = "$ADDR1 $ADDR2"
LOOP = "127.0.0.1 127.0.0.1"

# Gives running totals, by the names of their columns.
Counters = Callable[[Guest], dict[str, int]]


@dataclass
class Cost:
    """Of one message."""

    instructions: Runs = ()
    events: dict[str, float] = field(default_factory=dict)


def _adapter_events(guest: Guest) -> dict[str, int]:
    completions = int(guest.run("/run/rds-check counters | grep ib_tx_cq_event").split()[1])
    model = cx3.control(guest, "counters node1")
    return {
        "doorbells": model["send_doorbells"],
        "interrupts": model["interrupts"],
        "send CQEs": completions,
    }


def events(guest: Guest, row: Row, counters: Counters) -> dict[str, float]:
    """Run a row once, and return how far each message moved the counters."""
    before = counters(guest)
    count_instructions({guest: f"{row.script(ADAPTER)} {row.work.count}"})
    messages = row.work.count * 6 // 5
    return {name: (count - before[name]) / messages for name, count in counters(guest).items()}


def _floor(guest: Guest, row: Row, runs: int) -> Runs:
    if row.work.needs_rdma:
        return ()
    guest.run(f"{row.script(LOOP)} {row.work.count}")
    return instructions(row, {guest: row.script(LOOP)}, runs)


def _pair(name: str, *costs: Cost) -> str:
    return "/".join(f"{it.events[name]:.2f}" if it.events else "-" for it in costs)


def _cells(row: Row, rust: Cost, c: Cost, floor: Runs) -> dict[str, str]:
    above = (figure([median(it.instructions) - median(floor)] if floor else []) for it in (rust, c))
    return {
        "Work": row.work.name,
        "client": row.client,
        "rust_ib": figure(rust.instructions),
        "rds_rdma": figure(c.instructions),
        "loop": figure(floor),
        "ratio": ratio(c.instructions, rust.instructions),
        "above loop": "/".join(above),
        **{name: _pair(name, rust, c) for name in rust.events},
        "spread": spread(rust.instructions, c.instructions),
    }


def table(
    name: str,
    config: cluster.Config,
    choice: Choice,
    more_events: Callable[[Guest, Row], dict[str, float]] = lambda guest, row: {},
) -> list[list[str]]:
    rows = choice.rows()

    def measure(guest: Guest, row: Row) -> Cost:
        counts = events(guest, row, _adapter_events)
        runs = instructions(row, {guest: row.script(ADAPTER)}, choice.runs)
        return Cost(runs, counts | more_events(guest, row))

    config = replace(config, parameters=[THROUGH_THE_ADAPTER, *choice.parameters])
    floors: dict[Row, Runs] = {}
    theirs: dict[Row, Cost] = {}
    with boot(name, config) as (guest,):
        install_clients(guest)
        with connected(guest):
            if choice.baselines:
                floors = {row: _floor(guest, row, choice.runs) for row in rows}
            ours = {row: measure(guest, row) for row in rows}
        if choice.baselines:
            switch(guest, "rds_rdma")
            with connected(guest):
                theirs = {row: measure(guest, row) for row in rows}
        guest.check_kernel()
    lines = [_cells(row, ours[row], theirs.get(row, Cost()), floors.get(row, ())) for row in rows]
    return [list(lines[0]), *(list(line.values()) for line in lines)]


def run(choice: Choice = EVERYTHING) -> None:
    print_table(
        "Guest instructions per message on mlx4 and the adapter model, which interrupts only an\n"
        "idle guest. The ratio is rds_rdma's to rust_ib's, and pairs are rust_ib's/rds_rdma's."
        + choice.note,
        table("mlx4", CONFIG, choice),
    )
