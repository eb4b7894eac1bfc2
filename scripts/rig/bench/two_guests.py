# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Wall-clock times between two guests on Soft-RoCE."""

from .. import cluster
from ..guest import Guest
from .common import WORKS, Work, boot, figure, print_table, ratio, spread, switch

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


def _measure(guests: list[Guest], modules: tuple[str, str], times: dict[str, list[int]]) -> None:
    for guest, module in zip(guests, modules, strict=True):
        switch(guest, module)
    for work in WORKS:
        if work.needs_rdma and "rds_tcp" in modules:
            continue
        mean, *percentiles = _once(guests[0], guests[1], work)
        names = [f"{work.name}, median", f"{work.name}, p99"] if percentiles else [work.name]
        for name, time in zip(names, percentiles or [mean], strict=True):
            times.setdefault(name, []).append(time)


def run() -> None:
    times: dict[str, dict[str, list[int]]] = {name: {} for name in PAIRS}
    with boot("two-guests", cluster.Config(nodes=2)) as guests:
        # In turns, since the host's speed drifts by more than the transports differ.
        for _ in range(RUNS):
            for name, modules in PAIRS.items():
                _measure(guests, modules, times[name])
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
