# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""`make check`, `make test` and `make test-slow`.

Guests and simulators keep the host's time, so a busy core fires their timers. All that compiles
therefore comes first, and then the tests run one at a time.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from . import build, debian_kernel, kernels, lint, paths, results
from .results import Result, Tally

LOGS = paths.BUILD / "logs/test"
TIMES = paths.BUILD / "logs/test-times.tsv"
# A run of some hours, with far more on the debug kernel.
THOROUGH = os.environ.get("RUST_IB_TESTS") == "all"
CARGO_TEST = ["cargo", "test", "--locked", "--no-fail-fast", lint.CARGO_MANIFEST]
# The harness tells each test's time only as an unstable option. The compiler never sees this.
TIMED_HARNESS = """--config=target.'cfg(all())'.runner=["env", "RUSTC_BOOTSTRAP=1"]"""


@contextmanager
def _stage(title: str) -> Iterator[None]:
    print(f"== {title}", flush=True)
    start = time.monotonic()
    yield
    print(f"== {title}: {time.monotonic() - start:.0f} s", flush=True)


def _lint(tally: Tally, checks: dict[str, lint.Command]) -> None:
    for name, command in checks.items():
        status = subprocess.run(command, check=False).returncode
        print(f"{name}: {'FAILED' if status else 'ok'}", flush=True)
        tally.linters.append(Result(name, passed=not status))


def _cargo_tests(tally: Tally) -> None:
    for options in (
        ["--tests", TIMED_HARNESS, "--", "-Zunstable-options", "--report-time"],
        ["--doc"],
    ):
        done = subprocess.run(
            [*CARGO_TEST, *options],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        if done.returncode:
            sys.stdout.write(done.stdout)
        found = list(results.of_cargo(done.stdout))
        runner = f"cargo test {options[0]}"
        print(f"{runner}: {sum(it.passed for it in found)} of {len(found)} ok", flush=True)
        tally.add_run(runner, found, done.returncode)


def _pytest(tally: Tally, folder: str, markers: str = "") -> None:
    report = LOGS / f"{folder}.xml"
    command = ["python3", "-m", "pytest", f"--junit-xml={report}", f"scripts/tests/{folder}"]
    status = subprocess.run([*command, "-m", markers], check=False).returncode
    tally.add_run(f"pytest {folder}", list(results.of_junit(report)), status)


def _begin() -> Tally:
    shutil.rmtree(LOGS, ignore_errors=True)
    LOGS.mkdir(parents=True)
    return Tally()


def _without_guests(kernel: Callable[[], kernels.Kernel]) -> Tally:
    """`kernel` is the one whose configuration the kernel crates are linted with."""
    tally = _begin()
    with _stage("Compiling and linting"), ThreadPoolExecutor() as pool:
        debian_kernel.ensure()
        # Each of the two leaves a core idle at times.
        linted = pool.submit(lambda: _lint(tally, lint.kernel_checks(kernel())))
        build.tools()
        build.module(kernels.stock())
        for series in kernels.other_series():
            _lint(tally, lint.kernel_checks(kernels.of_series(series)))
        _lint(tally, lint.checks())
        subprocess.run([*CARGO_TEST, "--quiet", "--no-run"], check=False)
        linted.result()
    with _stage("Tests on the host"):
        _cargo_tests(tally)
        _pytest(tally, "host")
    return tally


def _close(tally: Tally) -> int:
    notes = sorted(LOGS.rglob("*.known"))
    return tally.close(TIMES, [line for file in notes for line in file.read_text().splitlines()])


def check() -> int:
    return _close(_without_guests(kernels.stock))


def test() -> int:
    tally = _without_guests(kernels.debug)
    with _stage("Tests in guests"):
        _pytest(tally, "guests", "" if THOROUGH else "not slow")
    return _close(tally)


def test_slow() -> int:
    tally = _begin()
    with _stage("Slow tests in guests"):
        _pytest(tally, "guests", "slow or every_run")
    return _close(tally)
