# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Running Debian's qperf between two guests."""

from . import build
from .guest import Guest


def run(client: Guest, server: Guest, test: str, seconds: int) -> str:
    """Return the output of one test."""
    serving = server.start(f"LD_PRELOAD={build.c_preload('listen_at_bind')} qperf")
    options = f"--wait_server 60 --timeout 60 --time {seconds}"
    output = client.run(f"qperf $ADDR2 {options} {test}")
    serving.kill()
    return output
