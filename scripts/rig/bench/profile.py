# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Where the instructions of each kind of work go, and so what a transport could still save."""

from collections import Counter

from .. import cluster, paths
from ..guest import Guest
from . import model
from .common import THROUGH_THE_ADAPTER, WORKS, Work, boot, print_table, switch

PROFILER = paths.CHECKOUT / "scripts/tests/programs/profile.py"
# A prime, which no loop's length divides.
PERIOD = 100_003
# More messages than are timed, since a sample is needed for every few of the small ones.
MORE = {"rxe": 3, "cx3": 5, "local": 10}

# Every other module is the adapter's driver, or what Soft-RoCE sends through.
OWNERS = {
    "rust_ib": "transport",
    "rds": "rds.ko",
    "kernel": "kernel",
    "user": "program",
}
COLUMNS = ["transport", "driver", "rds.ko", "kernel", "program"]


def _shares(guest: Guest, work: Work, path: str) -> list[str]:
    # On Soft-RoCE a few large messages are enough to outweigh the client's start.
    count = work.count * (MORE[path] if work.count >= 1000 or path == "cx3" else 1)
    command = f"rds-check bench {work.arguments} $ADDR1 $ADDR2 --count {count}"
    samples: Counter[str] = Counter()
    for line in guest.run(f"python3 {PROFILER} {PERIOD} {command}").splitlines():
        owner, number = line.split()
        samples[OWNERS.get(owner, "driver")] += int(number)
    return [f"{samples[name] / samples.total():.0%}" for name in COLUMNS]


def run() -> None:
    rows = [["Work", "Path", *COLUMNS]]
    for fabric, path in (("rxe", "Soft-RoCE"), ("cx3", "mlx4")):
        with boot("profile", cluster.Config(fabric=fabric, umad=True, icount=True)) as (guest,):
            if fabric == "rxe":
                rows += [[w.name, "one host", *_shares(guest, w, "local")] for w in WORKS[:2]]
            switch(guest, f"rust_ib {THROUGH_THE_ADAPTER}")
            works = model.WORKS if fabric == "cx3" else WORKS
            rows += [[work.name, path, *_shares(guest, work, fabric)] for work in works]
            guest.check_kernel()
    print_table(
        "Shares of the guest's instructions under rust_ib, by the innermost module on the call\n"
        "chain. The kernel's are system calls, scheduling and interrupts.",
        rows,
    )
