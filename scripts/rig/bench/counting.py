# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Counting the instructions of guests that are booted with `icount` on the adapter model."""

import itertools
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager

from .. import cx3
from ..guest import COMMAND_SECONDS, Guest, Job
from .common import RUNS

IDLE_POLL_SECONDS = 0.0003

# A command for each guest. All but the first print "ready" when the first may start.
Scripts = Mapping[Guest, str]


def node_of(guest: Guest) -> str:
    """The model's name for a guest's adapter."""
    return guest.name.replace("guest", "node")


def _state(pid: int, thread: str) -> bytes:
    file = os.open(f"/proc/{pid}/task/{thread}/stat", os.O_RDONLY)
    try:
        return os.read(file, 128).rpartition(b") ")[2][:1]
    finally:
        os.close(file)


def _is_asleep(pid: int) -> bool:
    """Whether no thread of a process is running, or waiting for a CPU.

    It must be quick. A waiting guest's clock runs on, and its timer ticks add to the count.
    """
    try:
        return all(_state(pid, thread) == b"S" for thread in os.listdir(f"/proc/{pid}/task"))
    except (FileNotFoundError, ProcessLookupError):
        return False  # A thread has just ended.


def _start(scripts: Scripts) -> list[Job]:
    (first, script), *others = scripts.items()
    jobs = [guest.start(it) for guest, it in others]
    for job in jobs:
        job.expect("ready")
    return [first.start(script), *jobs]


def count_instructions(scripts: Scripts) -> int:
    """Run the commands, and return what that took on all their guests together.

    How much work one interrupt finds depends on when it comes, and so on the host's scheduler.
    Here the model keeps each one back until no guest has anything else to do. The guests then
    get theirs in turn, so that none polls a queue while another fills it.
    """
    deadline = time.monotonic() + COMMAND_SECONDS
    guests = list(scripts)
    with closing(cx3.Control(guests[0])) as model:
        # Work passes from thread to thread while they are being looked at, so look twice.
        processes = [*(guest.pid for guest in guests), model.model_pid] * 2
        # Each of these also delivers what was held so far.
        holds = [f"interrupts {node_of(guest)} hold" for guest in guests]
        for hold in holds:
            model(hold)
        turns = itertools.cycle(holds)
        before = sum(guest.instructions() for guest in guests)
        jobs = _start(scripts)
        while running := [job for job in jobs if job.status is None]:
            if any(job.status for job in jobs) or time.monotonic() > deadline:
                break
            running[0].guest.wait_for(lambda: False, IDLE_POLL_SECONDS)
            if all(map(_is_asleep, processes)):
                model(next(turns))
        count = sum(guest.instructions() for guest in guests) - before
        for guest in guests:
            model(f"interrupts {node_of(guest)} pass")
    # One that has failed is why the others still wait.
    for job in sorted(jobs, key=lambda job: job.status is None):
        job.finish(0)
    return count


def with_count(scripts: Scripts, count: int) -> Scripts:
    return {guest: f"{script} {count}" for guest, script in scripts.items()}


@contextmanager
def manager_stopped(guest: Guest) -> Iterator[None]:
    """Once the connections are made, its sweeps would only add noise."""
    guest.run("kill -STOP $(pidof opensm)")
    yield
    guest.run("kill -CONT $(pidof opensm)")


def count_beyond(scripts: Scripts, many: int, few: int, runs: int = RUNS) -> list[int]:
    """Return the instructions that each run of `script many` takes beyond one of `script few`."""
    start_up = min(count_instructions(with_count(scripts, few)) for _ in range(runs))
    return [count_instructions(with_count(scripts, many)) - start_up for _ in range(runs)]
