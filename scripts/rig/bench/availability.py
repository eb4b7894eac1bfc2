# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The gap in RDS when a path fails, a script moves an address, or a bond fails over."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, closing

from .. import availability, cluster, cx3
from ..availability import Gaps
from ..guest import Guest
from ..waiting import eventually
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


def _lag(gaps: Gaps) -> int:
    """How much longer than IP it has taken RDS to resume."""
    longest = gaps.take()
    return longest["rds"] - longest["ip"]


def _moves(first: Guest, gaps: Gaps) -> list[int]:
    """The address is on no port for long enough to make the tries to connect rare."""
    first.run("ip link set ib1 up")
    eventually(lambda: first.run("cat /sys/class/net/ib1/carrier") == "1\n", "it has a carrier")
    lags = []
    for old, new in [(0, 1), (1, 0)] * 2:
        first.run(
            f"ip address del {FIRST}/24 dev ib{old}; sleep 3; ip address add {FIRST}/24 dev ib{new}"
        )
        lags.append(_lag(gaps))
    return lags


def _bond_failovers(guests: list[Guest], gaps: Gaps) -> list[int]:
    """The subnet manager is on the first port, so the second is the one that fails."""
    availability.make_bond(guests[0], FIRST)
    lags = []
    for _ in range(RUNS):
        availability.activate_slave(guests[0], "ib1")
        time.sleep(2)
        gaps.take()
        with availability.pulled(guests, ("node1", 2)):
            time.sleep(HARM_SECONDS)
        lags.append(_lag(gaps))
    return lags


def _measure(transport: str) -> dict[str, list[int]]:
    model = cx3.Options(topology=availability.REDUNDANT)
    config = cluster.Config(
        fabric="cx3", nodes=2, transport=transport, umad=True, cached=True, model=model
    )
    fails_over, results = transport == "rust", {}
    with boot("availability", config) as guests:
        for name, harm in HARMS.items():
            # With each failure a connection waits longer before it goes back.
            for guest in guests if fails_over else ():
                switch(guest, "rust_ib")
            with closing(Gaps(guests[0], FIRST, SECOND)) as gaps:
                runs = range(RUNS if fails_over else 1)
                results[name] = [_outage(guests, gaps, harm, fails_over) for _ in runs]
    with (
        boot("availability", config) as guests,
        closing(Gaps(guests[0], FIRST, SECOND, with_ip=True)) as gaps,
    ):
        results["A script moves the address, beyond IP"] = _moves(guests[0], gaps)
        results["A bond fails over, beyond IP"] = _bond_failovers(guests, gaps)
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
        f"guests on the adapter model. Each fault lasts {HARM_SECONDS} s. Mixed has rds_rdma on\n"
        "the second guest.",
        rows,
    )
