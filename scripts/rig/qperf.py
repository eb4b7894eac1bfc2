# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Running Debian's qperf between two guests."""

from .guest import Guest

TRIES = 4


def run(client: Guest, server: Guest, test: str, seconds: int) -> str:
    """Return the output of one test.

    qperf's server names the port of an RDS test before it listens on it. A client that gets there
    first is refused, so that is tried again.
    """
    for _ in range(TRIES):
        serving = server.start("qperf")
        job = client.start(f"qperf $ADDR2 --wait_server 60 --timeout 60 --time {seconds} {test}")
        job.wait()
        serving.kill()
        if "Connection refused" not in job.stderr:
            break
    return job.finish()
