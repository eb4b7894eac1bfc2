# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The gap in RDS when a path fails or a bond fails over."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, closing

from .. import availability, cluster, cx3
from ..availability import Gaps
from ..guest import Guest
from .common import RUNS, boot, print_table, switch

# A transport without failover stays down for as long as the harm lasts.
HARM_SECONDS = 6
TRANSPORTS = {"rust_ib": "rust", "mixed": "mixed", "rds_rdma": "c"}
FIRST, SECOND = cluster.ADDRESSES["ADDR1"], cluster.ADDRESSES["ADDR2"]

Harm = Callable[[list[Guest]], AbstractContextManager[None]]
HARMS: dict[str, Harm] = {
    "A cable is pulled": lambda guests: availability.pulled(guests, ("node2", 1)),
    "A switch is lost": lambda guests: availability.pulled(
        guests, *availability.switch_cables("switch1")
    ),
    "A port goes silent": lambda guests: availability.silent(guests[0], "node2", 1),
}


def _outage(guests: list[Guest], gaps: Gaps, harm: Harm, fails_over: bool) -> int:
    if fails_over:
        availability.await_path(guests, "first")
    gaps.take()
    with harm(guests):
        time.sleep(HARM_SECONDS)
    return gaps.take()["rds"]


def _measure(transport: str) -> dict[str, list[int]]:
    model = cx3.Options(topology=availability.REDUNDANT)
    config = cluster.Config(
        fabric="cx3", nodes=2, transport=transport, umad=True, cached=True, model=model
    )
    results = {}
    with boot("availability", config) as guests:
        first, second = guests
        for name, harm in HARMS.items():
            if transport == "rust":
                # With each failure a connection waits longer before it goes back.
                for guest in guests:
                    switch(guest, "rust_ib")
            with closing(Gaps(first, FIRST, SECOND)) as gaps:
                runs = RUNS if transport == "rust" else 1
                results[name] = [
                    _outage(guests, gaps, harm, transport == "rust") for _ in range(runs)
                ]

    # The manager is on the first guest's first port, so the second port is the one that fails.
    with boot("availability", config) as guests:
        first, second = guests
        with closing(Gaps(second, SECOND, FIRST, with_ip=True)) as gaps:
            availability.make_bond(first, FIRST)
            lags = results.setdefault("A bond fails over, after IP", [])
            for _ in range(RUNS):
                first.run("ip link set bond0 type bond active_slave ib1")
                time.sleep(2)
                gaps.take()
                with availability.pulled(guests, ("node1", 2)):
                    time.sleep(HARM_SECONDS)
                longest = gaps.take()
                lags.append(longest["rds"] - longest["ip"])
    return results


def run() -> None:
    columns = [_measure(transport) for transport in TRANSPORTS.values()]
    rows = [["", *TRANSPORTS]]
    rows += [
        [name, *(" ".join(f"{it:,}" for it in each[name]) for each in columns)]
        for name in columns[0]
    ]
    print_table(
        "The longest wait for an RDS ping in each run, in milliseconds of guest time, between two\n"
        f"guests on the adapter model. Each fault lasts {HARM_SECONDS} s. Mixed has rds_rdma on the\n"
        "second guest.",
        rows,
    )
