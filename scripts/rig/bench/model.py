# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""What the sections that count a transport's instructions on the adapter model share."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from .. import build, paths
from ..errors import RigError
from ..guest import Guest
from .common import RUNS, Runs, Work
from .counting import Scripts, count_beyond, manager_stopped

FEWEST_MESSAGES = 5

# Each count is large enough that the varying cost of starting a client is lost in it, and no larger
# where every message waits for the host to deliver an interrupt.
WORKS = (
    Work("64 B round trip", "round-trip --size 64", 500),
    Work("64 B stream", "stream --size 64", 10000),
    Work("4 KiB stream", "stream --size 4096", 2000),
    Work("8 KiB stream", "stream --size 8192", 1500),
    Work("64 KiB stream", "stream --size 65536", 250),
    Work("1 MiB stream", "stream --size 1048576", 25),
    Work("8 KiB RDMA", "rdma --size 8192", 450),
    Work("1 MiB RDMA", "rdma --size 1048576", 50),
)
# They run from the guest's memory, since loading one from the host costs a varying amount.
CLIENTS = {"rds-check": "/run/rds-check bench", "C": "/run/rds_bench"}


@dataclass(frozen=True)
class Row:
    work: Work
    client: str

    def script(self, arguments: str) -> str:
        """The command, which lacks only the number of messages."""
        return f"{CLIENTS[self.client]} {self.work.arguments} {arguments} --count"

    @property
    def messages(self) -> int:
        """How many more than in the shortest run. Both clients add a fifth to the count."""
        return (self.work.count - FEWEST_MESSAGES) * 6 // 5


@dataclass(frozen=True)
class Choice:
    """What a section measures, as in `mlx4.run(Choice(["4 KiB stream"], ["C"], ["max_sgl=2"]))`."""

    works: Sequence[str] = tuple(work.name for work in WORKS)
    clients: Sequence[str] = tuple(CLIENTS)
    # Of rust_ib.
    parameters: Sequence[str] = ()
    runs: int = RUNS
    # Whether to measure the columns in which rust_ib has no part.
    baselines: bool = True

    def rows(self) -> list[Row]:
        works = {work.name: work for work in WORKS}
        for chosen, known in ((self.works, works), (self.clients, CLIENTS)):
            if unknown := set(chosen) - set(known):
                raise RigError(f"no {', '.join(sorted(unknown))}; there are {', '.join(known)}")
        return [Row(works[name], client) for client in self.clients for name in self.works]

    @property
    def note(self) -> str:
        """For the end of a table's title."""
        return f"\nrust_ib has {' '.join(self.parameters)}." if self.parameters else ""


EVERYTHING = Choice()


def install_clients(guest: Guest) -> None:
    programs = paths.BUILD / "bin/rds-check", build.c_program("rds_bench")
    guest.run(shlex.join(["cp", *map(str, programs), "/run"]))


@contextmanager
def connected(first: Guest) -> Iterator[None]:
    """Make the connection, which needs the subnet manager, and then keep the manager quiet."""
    first.run("/run/rds-check ping $ADDR1 $ADDR2")
    with manager_stopped(first):
        yield


def instructions(row: Row, scripts: Scripts, runs: int) -> Runs:
    """For each message. A run must have gone before, to fill the transport's pools."""
    costs = count_beyond(scripts, row.work.count, FEWEST_MESSAGES, runs)
    return [cost // row.messages for cost in costs]
