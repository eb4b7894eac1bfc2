# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The transport's state machines under seeded faults, in virtual time."""

import re
import subprocess

import pytest

from rig import build, paths
from support.rigs import SEED

RUNS = 30_000


def simulate(*arguments):
    build.tools()
    command = [paths.BUILD / "bin/rds-sim", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_guarantees_hold_and_every_fault_occurs():
    done = simulate("--seed", (SEED - 1) * RUNS, "--runs", RUNS)
    assert done.returncode == 0, done.stdout + done.stderr
    *counts, last = done.stdout.splitlines()
    assert last == f"{RUNS} runs passed."
    assert counts and [line for line in counts if int(line.split()[0]) == 0] == []


@pytest.mark.parametrize(
    ("bug", "violation"),
    [
        ("rdma-notify", r"is still (open|blocked) [\d.]+ s after the last fault"),
        # A new sender's messages pass for duplicates, and a returning sender's duplicates for new.
        ("ignore-greetings", "was lost|arrived twice"),
        ("skip-pause", "failed although no path did"),
        ("free-early", "was lost|got no notification|succeeded and"),
    ],
)
def test_a_planted_bug_is_caught_and_its_seed_repeats_the_trace(bug, violation):
    found = simulate("--runs", RUNS, "--plant", bug)
    verdict = re.fullmatch(r"Seed (\d+) fails: (.*)", found.stdout.splitlines()[-1])
    assert found.returncode == 1 and verdict and re.search(violation, verdict[2])
    assert " sends 1: " in found.stdout
    assert simulate("--seed", verdict[1], "--plant", bug).stdout == found.stdout
    assert simulate("--seed", verdict[1]).returncode == 0
