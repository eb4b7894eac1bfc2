# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Wall-clock times between two guests on Soft-RoCE."""

from .. import cluster
from ..guest import Guest
from .common import WORKS, Runs, Work, boot, figure, print_table, ratio, spread, switch

RUNS = 5
PAIRS = {
    "rust_ib": ("rust_ib", "rust_ib"),
    "to C": ("rust_ib", "rds_rdma"),
    "from C": ("rds_rdma", "rust_ib"),
    "rds_rdma": ("rds_rdma", "rds_rdma"),
    "rds_tcp": ("rds_tcp", "rds_tcp"),
}


def _once(leader: Guest, follower: Guest, work: Work) -> list[int]:
    """Return the mean in microseconds, and for round trips the median and the 99th percentile."""
    count = max(work.count // 4, 5)
    command = f"rds-check bench {work.arguments} --count {count} $ADDR1 $ADDR2 --role"
    following = follower.start(f"{command} follower")
    following.expect("ready")
    nanoseconds = leader.run(f"{command} leader").split()
    following.finish()
    return [int(each) // 1000 for each in nanoseconds]


def _measure(guests: list[Guest], modules: tuple[str, str]) -> dict[str, Runs]:
    for guest, module in zip(guests, modules, strict=True):
        switch(guest, module)
    times: dict[str, Runs] = {}
    for work in WORKS:
        if work.needs_rdma and "rds_tcp" in modules:
            continue
        mean, *percentiles = zip(
            *(_once(guests[0], guests[1], work) for _ in range(RUNS)), strict=True
        )
        if percentiles:
            times[f"{work.name}, median"], times[f"{work.name}, p99"] = percentiles
        else:
            times[work.name] = mean
    return times


def run() -> None:
    with boot("two-guests", cluster.Config(nodes=2)) as guests:
        times = {name: _measure(guests, modules) for name, modules in PAIRS.items()}
        for guest in guests:
            guest.check_kernel()

    rows = [["Work", *PAIRS, "rds_rdma/rust_ib", "spread"]]
    for work, rust in times["rust_ib"].items():
        c = times["rds_rdma"][work]
        figures = (figure(each.get(work, [])) for each in times.values())
        rows.append([work, *figures, ratio(c, rust), spread(rust, c)])
    print_table(
        f"Wall-clock microseconds per message between two emulated guests, median of {RUNS} runs.\n"
        "To C and from C have rds_rdma at the receiving end, and at the sending end.",
        rows,
    )
