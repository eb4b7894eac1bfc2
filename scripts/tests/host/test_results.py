# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The count at the end of `make test`."""

from rig import results
from rig.results import Result, Tally

CARGO = """     Running tests/rds/main.rs (build/cargo/debug/deps/rds-0123abcd)
test frames::sound ... ok <1.250s>
test frames::broken ... FAILED <0.500s>
test frames::left_out ... ignored, slow
test result: FAILED. 1 passed; 1 failed; 1 ignored
"""


def test_tests_are_counted_and_timed_apart_from_linters(tmp_path, capsys):
    tally = Tally(linters=[Result("ruff", passed=True)])
    tally.add_run("cargo", list(results.of_cargo(CARGO)), status=101)
    assert tally.close(tmp_path / "times", ["a known one"]) == 1
    printed = capsys.readouterr().out
    assert printed.endswith("1 of 1 linters found nothing\n1 passed, 2 failed\n")
    assert "not ours:\n  a known one\n" in printed
    assert (tmp_path / "times").read_text().startswith("1.250\trds::frames::sound\n0.500\t")


def test_a_linter_or_a_runner_fails_the_run_by_itself(tmp_path):
    def status(linter_passes, tests, runner_status):
        tally = Tally(linters=[Result("ruff", linter_passes)])
        tally.add_run("pytest", tests, runner_status)
        return tally.close(tmp_path / "times", [])

    sound = [Result("a", passed=True)]
    assert status(True, sound, 0) == 0
    assert [status(False, sound, 0), status(True, sound, 2), status(True, [], 0)] == [1, 1, 1]
