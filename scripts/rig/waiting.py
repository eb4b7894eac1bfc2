# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Waiting for something that a guest or a simulator brings about."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Seconds to wait by default. So long that it only ends a test that has failed.
PATIENCE = 180


def eventually(condition: Callable[[], T], what: object, *, seconds: float = PATIENCE) -> T:
    """Wait until `condition` returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.1)
    return result
