# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Finding the kernel's reports on a console, and knowing those that are not about our code."""

import re
from dataclasses import dataclass

FIRST_LINE = re.compile(
    r"^.*(?:WARNING:|BUG:|Oops|Kernel panic|kernel BUG|UBSAN:|panicked at|INFO: task "
    r"|INFO: trying to|rcu: INFO:|DMA-API: .*(?:device driver|cacheline)"
    r"|new suspected memory leaks)",
    re.MULTILINE,
)
LAST_LINE = re.compile(r"---\[ end trace .*")
# The function that warned, or one of the call trace. A "?" marks a word that is only on the stack.
FRAME = re.compile(r"(?:RIP: \w+:|^\[[ \d.]+\] +)([\w.]+)\+0x\w+/0x\w+", re.MULTILINE)
OUR_FRAME = re.compile(r"\+0x\w+/0x\w+ \[rust_ib\b")
LINES_SHOWN = 60


@dataclass(frozen=True)
class Known:
    """A warning that comes from a fault of the kernel's own."""

    # The function that warns, and then some of its callers, from the inside out.
    stack: tuple[str, ...]
    cause: str

    def matches(self, frames: list[str]) -> bool:
        rest = iter(frames[1:])
        return frames[:1] == [self.stack[0]] and all(name in rest for name in self.stack[1:])


_DYING_QP = "Soft-RoCE queues a packet for a QP that another CPU is destroying"

KNOWN = (
    Known(("rxe_sched_task", "rxe_udp_encap_recv"), _DYING_QP),
    Known(("__reserve_if_idle", "rxe_sched_task", "rxe_udp_encap_recv"), _DYING_QP),
    Known(
        ("rxe_post_recv", "ib_mad_post_receive_mads", "ib_mad_recv_done"),
        "a MAD arrives as its adapter is removed, and the MAD core destroys the QP before the CQ",
    ),
    Known(
        ("rdma_resolve_addr", "rds_ib_conn_path_connect"),
        "rdma_cm loses an adapter while it binds an id of rds_rdma to it",
    ),
    Known(
        ("rds_ib_recv_exit", "rds_ib_exit"),
        "rds_rdma is unloaded before one of its connections has closed",
    ),
)


@dataclass(frozen=True)
class Report:
    text: str

    @property
    def is_unfinished(self) -> bool:
        """Whether it starts like a known one, and the rest of it has yet to be printed."""
        head = self.text.partition("\n")[0]
        could_be_known = any(re.search(rf" at {it.stack[0]}\b", head) for it in KNOWN)
        return could_be_known and not LAST_LINE.search(self.text)

    @property
    def known(self) -> Known | None:
        is_whole_warning = "WARNING:" in self.text.partition("\n")[0] and LAST_LINE.search(
            self.text
        )
        if not is_whole_warning or OUR_FRAME.search(self.text):
            return None
        # Without the suffixes that the compiler gives to a function's parts and copies.
        frames = [name.partition(".")[0] for name in FRAME.findall(self.text)]
        return next((it for it in KNOWN if it.matches(frames)), None)

    def __str__(self) -> str:
        return "\n".join(self.text.splitlines()[:LINES_SHOWN])


def find(log: str) -> list[Report]:
    """Each runs to its last line, or else to the next report."""
    starts = [found.start() for found in FIRST_LINE.finditer(log)]
    texts = (log[start:end] for start, end in zip(starts, [*starts[1:], len(log)], strict=False))
    return [Report(it[: last.end()] if (last := LAST_LINE.search(it)) else it) for it in texts]
