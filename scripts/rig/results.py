# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""What the linters and the tests of one run came to."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

SLOWEST = 15
CARGO_BINARY = re.compile(r"^ +(?:Running .*/(\w+)-\w+\)|Doc-tests (\w+))$")
CARGO_TEST = re.compile(r"^test (.+) \.\.\. (ok|FAILED|ignored)\b.*?(?: <([\d.]+)s>)?$")


@dataclass(frozen=True)
class Result:
    name: str
    passed: bool
    seconds: float = 0


def of_cargo(output: str) -> Iterator[Result]:
    """An ignored test counts as failed."""
    binary = ""
    for line in output.splitlines():
        if found := CARGO_BINARY.match(line):
            binary = found[1] or found[2]
        elif found := CARGO_TEST.match(line):
            yield Result(f"{binary}::{found[1]}", found[2] == "ok", float(found[3] or 0))


def of_junit(report: Path) -> Iterator[Result]:
    for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
        name = f"{case.get('classname')}::{case.get('name')}"
        # A skipped test has a child element too, and so counts as failed.
        yield Result(name, len(case) == 0, float(case.get("time", 0)))


@dataclass
class Tally:
    linters: list[Result] = field(default_factory=list)
    tests: list[Result] = field(default_factory=list)

    def add_run(self, runner: str, results: list[Result], status: int) -> None:
        """A runner that failed with no test to show for it, or ran none, is a failure itself."""
        self.tests += results
        if not results or (status != 0 and all(it.passed for it in results)):
            self.tests.append(Result(runner, passed=False))

    def close(self, times: Path, known_reports: list[str]) -> int:
        """Write each test's time, print the summary, and return the exit status."""
        times.write_text("".join(f"{it.seconds:.3f}\t{it.name}\n" for it in self.tests))
        print(f"\nThe slowest tests, with the boots that they waited for. All are in {times}.")
        for test in sorted(self.tests, key=lambda it: -it.seconds)[:SLOWEST]:
            print(f"{test.seconds:6.1f} s  {test.name}")
        if known_reports:
            print("\nKnown reports from code that is not ours:", *known_reports, sep="\n  ")
        print()
        failures = [it for it in (*self.linters, *self.tests) if not it.passed]
        for failure in failures:
            print(f"FAILED {failure.name}")
        clean, passed = (sum(it.passed for it in group) for group in (self.linters, self.tests))
        if self.linters:
            print(f"{clean} of {len(self.linters)} linters found nothing")
        print(f"{passed} passed, {len(self.tests) - passed} failed")
        return int(bool(failures))
