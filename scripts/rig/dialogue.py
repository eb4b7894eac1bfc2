# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Talking to a program in a guest."""

import os
import time

from .guest import Guest
from .waiting import PATIENCE


class Dialogue:
    """A program in a guest that prints a line for each line of its input."""

    def __init__(self, guest: Guest, command: str) -> None:
        self._input, self._lines = os.pipe()
        self.job = guest.start(command, stdin=self._input)
        self._heard, self._asked = 0, time.monotonic()

    def say(self, line: str) -> None:
        self._asked = time.monotonic()
        os.write(self._lines, f"{line}\n".encode())

    def has_spoken(self, seconds: float) -> bool:
        """Whether there is a line that has not been heard, after waiting so long for one."""
        return self.job.guest.wait_for(lambda: self.job.stdout.count("\n") > self._heard, seconds)

    def check_patience(self) -> None:
        job, waited = self.job, time.monotonic() - self._asked
        assert job.status is None, f"{job.guest.name}: `{job.script}` has ended: {job.stderr}"
        assert waited < PATIENCE, f"{job.guest.name}: `{job.script}` does not answer"

    def hear(self) -> str:
        while not self.has_spoken(0.1):
            self.check_patience()
        self._heard += 1
        return self.job.stdout.splitlines()[self._heard - 1]

    def close(self) -> int:
        """End its input, and return its exit status."""
        os.close(self._lines)
        status = self.job.wait()
        os.close(self._input)
        return status
