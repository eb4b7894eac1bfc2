# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The checks of `make check` and `make test`, and their one tally."""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import astuple, dataclass
from xml.etree import ElementTree

from . import build, debian_kernel, kernels, lint, paths

PYTEST = ["python3", "-m", "pytest", "-p", "no:cacheprovider", "-c", "kunit/pytest.ini"]


@dataclass
class Tally:
    passed: int = 0
    failed: int = 0

    def add(self, passed: int, failed: int, status: int) -> None:
        """Count a runner's results. One that failed or ran nothing counts as a failure."""
        self.passed += passed
        self.failed += failed or int(status != 0 or passed == 0)

    def close(self) -> int:
        print(f"{self.passed} passed, {self.failed} failed")
        return int(self.failed != 0)


def _lint(tally: Tally, checks: dict[str, lint.Command]) -> None:
    for name, command in checks.items():
        status = subprocess.run(command, check=False).returncode
        print(f"{name}: {'FAILED' if status else 'ok'}", flush=True)
        tally.add(int(not status), 0, status)


def _cargo_tests(tally: Tally) -> None:
    command = ["cargo", "test", "--quiet", "--locked", "--no-fail-fast", lint.CARGO_MANIFEST]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    counts = re.findall(r"^test result: \w+\. (\d+) passed; (\d+) failed", result.stdout, re.M)
    passed, failed = (sum(int(row[column]) for row in counts) for column in (0, 1))
    if result.returncode:
        sys.stdout.write(result.stdout)
    print(f"cargo test: {passed} ok, {failed} not ok", flush=True)
    tally.add(passed, failed, result.returncode)


def _pytest(tally: Tally, folder: str, marks: str = "") -> None:
    report = paths.BUILD / "logs" / f"{'-'.join([folder, *marks.split()])}.xml"
    report.unlink(missing_ok=True)
    command = [*PYTEST, f"--junit-xml={report}", f"--basetemp=/tmp/{report.stem}", "-m", marks]
    with subprocess.Popen([*command, f"kunit/{folder}"], stdout=subprocess.PIPE) as runner:
        # Whole lines, since another run may be printing too.
        for line in runner.stdout or ():
            print(line.decode(errors="replace"), end="", flush=True)
    cases = ElementTree.parse(report).iter("testcase") if report.exists() else ()
    # A skipped test has a child element too, and so counts as failed.
    outcomes = [len(case) == 0 for case in cases]
    tally.add(outcomes.count(True), outcomes.count(False), runner.returncode)


def check() -> int:
    tally = Tally()
    _lint(tally, lint.kernel_checks(kernels.stock()) | lint.checks())
    _cargo_tests(tally)
    build.tools()
    _pytest(tally, "host")
    return tally.close()


def _on_stock_guests(tally: Tally) -> None:
    build.module(kernels.stock())
    build.tools()
    _pytest(tally, "host")
    _pytest(tally, "guest", "not debug and not installing")


def _on_debug_guests(tally: Tally, kernel: Future[kernels.Kernel]) -> None:
    kernel.result()
    _pytest(tally, "guest", "debug")


def _compiling(tally: Tally, kernel: Future[kernels.Kernel]) -> None:
    _lint(tally, lint.checks())
    _cargo_tests(tally)
    _pytest(tally, "guest", "installing")
    _lint(tally, lint.kernel_checks(kernel.result()))


def test() -> int:
    debian_kernel.ensure()
    shutil.rmtree(paths.BUILD / "logs/test", ignore_errors=True)
    tallies = stock, debug, compiling = Tally(), Tally(), Tally()
    # Guests mind delays, so the compilers take only the time that they leave.
    with (
        ThreadPoolExecutor() as guests,
        ThreadPoolExecutor(initializer=os.nice, initargs=(10,)) as compilers,
    ):
        kernel = compilers.submit(kernels.debug)
        for lane in (
            guests.submit(_on_stock_guests, stock),
            guests.submit(_on_debug_guests, debug, kernel),
            compilers.submit(_compiling, compiling, kernel),
        ):
            lane.result()
    passed, failed = (sum(column) for column in zip(*map(astuple, tallies), strict=True))
    return Tally(passed, failed).close()
