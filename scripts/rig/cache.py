# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Slow set-up steps, each kept in a folder named after its inputs."""

import fcntl
import hashlib
import shlex
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from . import paths
from .errors import RigError

PROGRESS_INTERVAL = 30
LOG_LINES_SHOWN = 30


@dataclass(frozen=True)
class Step:
    """A cache entry being filled."""

    folder: Path
    log: TextIO

    def run(self, *command: str | Path) -> None:
        """Run a command in the entry's folder, with its output in the log."""
        print("+", shlex.join(map(str, command)), file=self.log, flush=True)
        subprocess.run(
            command,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=self.log,
            stderr=subprocess.STDOUT,
            check=True,
        )


@contextmanager
def locked(path: Path, what: str) -> Iterator[None]:
    """Keep other processes out of a piece of work."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"{what}: waiting for another process", file=sys.stderr)
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _clock(seconds: float) -> str:
    return f"{int(seconds) // 60}:{int(seconds) % 60:02}"


@contextmanager
def _progress(title: str, expected: int) -> Iterator[None]:
    start = time.monotonic()
    finished = threading.Event()

    def report(state: str) -> None:
        print(f"[set-up] {title}: {state}", file=sys.stderr, flush=True)

    def tick() -> None:
        while not finished.wait(PROGRESS_INTERVAL):
            report(f"{_clock(time.monotonic() - start)} of about {_clock(expected)}")

    report(f"about {_clock(expected)} on two cores, once")
    threading.Thread(target=tick, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
    report(f"done in {_clock(time.monotonic() - start)}")


def entry(
    name: str, inputs: Sequence[str], *, title: str, seconds: int, fill: Callable[[Step], None]
) -> Path:
    """Return the folder made from `inputs`, calling `fill` unless a finished one exists.

    Kernel build folders record their own path, so an entry is filled in place and then
    stamped, not renamed. One without its stamp was interrupted and starts over.
    """
    key = hashlib.sha256("\0".join(inputs).encode()).hexdigest()[:12]
    folder = paths.CACHE / f"{name}-{key}"
    stamp = folder / ".complete"
    if stamp.exists():
        return folder
    with locked(folder.with_suffix(".lock"), f"[set-up] {title}"):
        if stamp.exists():
            return folder
        if folder.exists():
            shutil.rmtree(folder)
        folder.mkdir()
        log_path = folder.with_suffix(".log")
        try:
            with log_path.open("w") as log, _progress(title, seconds):
                fill(Step(folder, log))
        except subprocess.CalledProcessError as error:
            tail = log_path.read_text(errors="replace").splitlines()[-LOG_LINES_SHOWN:]
            raise RigError("\n".join([f"{title} failed; {log_path} ends:", *tail])) from error
        stamp.touch()
    return folder
