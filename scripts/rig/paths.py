# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Where things live. Each path is the same on the host, in the environment and in a guest."""

import os
from pathlib import Path


def _cache() -> Path:
    if chosen := os.environ.get("RUST_IB_CACHE"):
        return Path(chosen).resolve()
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return (Path(base) / "rust_ib").resolve()


CHECKOUT = Path(__file__).resolve().parents[2]
BUILD = CHECKOUT / "build"
CACHE = _cache()
