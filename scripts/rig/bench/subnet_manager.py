# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""rust-ibsm beside OpenSM, on simulated fat trees."""

import re
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from .. import build, ibsim, topologies
from .common import RUNS, figure, print_table, ratio

MANAGERS = {
    "rust-ibsm": ("rust-ibsm",),
    "OpenSM ftree": ("opensm", "--log_file=opensm.log", "--routing_engine=ftree"),
    "OpenSM minhop": ("opensm", "--log_file=opensm.log"),
}
QUIET_SECONDS = 2
COLD_START, MEMORY = "Cold start, ms", "Peak memory, KiB"
JOINS = 1000
JOINERS = ("H1", "H100", "H600")

Figures = dict[str, list[int]]


def _cold_starts(topology: topologies.Topology, command: tuple[str, ...], runs: int) -> Figures:
    figures: Figures = defaultdict(list)
    for run in range(runs):
        with tempfile.TemporaryDirectory() as it, ibsim.simulate(topology, Path(it)) as simulator:
            peak, start = Path(it, "peak"), time.monotonic()
            simulator.run("/usr/bin/time", "--format=%M", f"--output={peak}", *command, "--once")
            figures[COLD_START].append(round((time.monotonic() - start) * 1000))
            figures[MEMORY].append(int(peak.read_text()))
            if run == 0:
                busiest = max(simulator.read_back().loads().values())
                figures["Pairs on the busiest link"].append(busiest)
    return figures


def _settled_activity(simulator: ibsim.Simulator) -> int:
    """The SMPs that a manager has sent, once it sends no more."""
    counts = [-2, -1]
    while counts[-1] != counts[-2]:
        time.sleep(QUIET_SECONDS)
        found = re.search(r"count (\d+) .*MASTER", simulator.attempt("sminfo", host="H1").stdout)
        # OpenSM counts its answer to each of these questions too.
        count = int(found[1]) if found else -len(counts) - 1
        counts.append(counts[-1] if count == counts[-1] + 1 else count)
    return counts[-1]


def _without_sweeps(command: tuple[str, ...]) -> tuple[str, ...]:
    return (*command, "--sweep=0" if command[0] == "opensm" else "--sweep-interval=0")


def _cpu_milliseconds(process: int) -> int:
    threads = Path(f"/proc/{process}/task").iterdir()
    return sum(int((it / "schedstat").read_text().split()[0]) for it in threads) // 10**6


def _joins(topology: topologies.Topology, command: tuple[str, ...]) -> Figures:
    """Hosts on three leaves join each group, one join at a time."""
    join, times = build.c_program("join_groups", "ibumad"), []
    with (
        tempfile.TemporaryDirectory() as it,
        ibsim.simulate(topology, Path(it), "-M", "8192") as simulator,
    ):
        manager = simulator.start(*_without_sweeps(command))
        try:
            for first in range(1, 4 * JOINS, JOINS):
                _settled_activity(simulator)
                times.append(_cpu_milliseconds(manager.pid))
                for host in JOINERS:
                    simulator.run(join, str(first), str(JOINS), host=host)
            _settled_activity(simulator)
            times.append(_cpu_milliseconds(manager.pid))
        finally:
            manager.kill()
            manager.wait()
    return {
        "First 1,000 groups, CPU ms": [times[1] - times[0]],
        "Fourth 1,000 groups, CPU ms": [times[4] - times[3]],
    }


def _with_qos(topology: topologies.Topology, command: tuple[str, ...]) -> Figures:
    figures = _cold_starts(topology, (*command, "--qos"), RUNS)
    return {f"With QoS: {name}": figures[name] for name in (COLD_START, MEMORY)}


def _repair(topology: topologies.Topology, command: tuple[str, ...]) -> Figures:
    with tempfile.TemporaryDirectory() as it, ibsim.simulate(topology, Path(it)) as simulator:
        manager = simulator.start(*_without_sweeps(command))
        try:
            before = _settled_activity(simulator)
            simulator.tell('Unlink "L5"[19]')
            after = _settled_activity(simulator)
            busiest = max(simulator.read_back().loads().values())
        finally:
            manager.kill()
            manager.wait()
    return {
        "SMPs of a cold start": [before],
        "SMPs for a lost link": [after - before],
        "Busiest link after it": [busiest],
    }


def run() -> None:
    build.tools()
    small, large = topologies.two_levels(18), topologies.three_levels(18, 16)
    rows = [["Hosts", "", *MANAGERS, "best OpenSM/rust-ibsm"]]
    for topology in (small, large):
        results = []
        for name, command in MANAGERS.items():
            print(f"measuring {name} on {topology.hosts} hosts", file=sys.stderr, flush=True)
            results.append(_cold_starts(topology, command, RUNS if topology is small else 1))
            for measure in (_with_qos, _repair, _joins) if topology is small else ():
                results[-1] |= measure(topology, command)
        for name, ours in results[0].items():
            best = min((it[name] for it in results[1:]), key=sorted)
            figures = (figure(it[name]) for it in results)
            rows.append([f"{topology.hosts:,}", name, *figures, ratio(best, ours)])
    print_table(
        f"Subnet managers on ibsim: the median of {RUNS} cold starts at 648 hosts, one run of the\n"
        "rest. The busiest link is between switches, by the tables read back from the fabric.",
        rows,
    )
