# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Running `rust-ib` in a guest."""

import json
from contextlib import contextmanager

FOUND_A_FAULT = 3
# For a client of `stress` or `selftest`, so that the host's speed does not matter.
PATIENT = "--wait 180 -W 180"


def ask(host, command, status=0):
    job = host.start(f"{command} --json")
    assert job.wait() == status, job.stdout + job.stderr
    return json.loads(job.stdout)


@contextmanager
def serving(host, command, timeout=180):
    server = host.start(f"exec rust-ib {command} --server --timeout {timeout}")
    server.expect(f"serving at {host.address}")
    yield server
    server.kill()
