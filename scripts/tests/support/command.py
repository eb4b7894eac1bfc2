# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Running `rust-ib` in a guest."""

import json

FOUND_A_FAULT = 3
AS_NOBODY = "setpriv --reuid=65534 --regid=65534 --clear-groups"


def ask(host, command, status=0):
    job = host.start(f"{command} --json")
    assert job.wait() == status, job.stdout + job.stderr
    return json.loads(job.stdout)
