# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""An RDS socket in a guest that does what a test says."""

from contextlib import contextmanager

from rig.dialogue import Dialogue

from . import programs


@contextmanager
def endpoint(host, address=None, port=0, user=0):
    """Yields a function that calls a method of programs/endpoint.py, and returns its result."""
    command = f"{programs.python('endpoint')} {address or host.address} {port} {user}"
    program = Dialogue(host, command)
    assert program.hear() == "ready"

    def call(*words):
        program.say(" ".join(map(str, words)))
        return program.hear()

    yield call
    assert program.close() == 0
