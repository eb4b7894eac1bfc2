# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""What scripts/vm promises its caller."""

import subprocess

import pytest

from rig import paths


def vm(*arguments, stdin=""):
    command = [paths.CHECKOUT / "scripts/vm", *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--transport", "mixed", "--nodes", "1"], "needs two guests"),
        (["--set", "max_sgl"], "is not NAME=VALUE"),
        (["--iommu"], "needs --fabric cx3"),
        (["--iommu", "--fabric", "cx3", "--kernel", "debug"], "needs --kernel stock"),
        (["--share", "/no/such/folder"], "no such folder"),
    ],
)
def test_a_bad_option_is_named(arguments, complaint):
    result = vm(*arguments, "--", "true")
    assert result.returncode != 0
    assert complaint in result.stderr


@pytest.mark.slow
def test_input_output_status_shares_and_parameters_pass(tmp_path):
    script = f"""cat /sys/module/rust_ib/parameters/max_sgl -
        echo aside > /dev/stderr; peer hostname > {tmp_path}/name; exit 3"""
    options = ["--nodes", "2", "--set", "max_sgl=2", "--share", tmp_path]
    result = vm(*options, "--", "sh", "-c", script, stdin="typed\n")
    assert (result.returncode, result.stdout) == (3, "2\ntyped\n"), result.stderr
    assert result.stderr.endswith("aside\n")
    assert (tmp_path / "name").read_text() == "guest2\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("echo 'WARNING: planted' > /dev/kmsg", "the kernel reported a fault"),
        pytest.param("echo c > /proc/sysrq-trigger", "Kernel panic", marks=pytest.mark.thorough),
        pytest.param("sleep 1000", "time limit", marks=pytest.mark.thorough),
    ],
)
def test_a_fault_or_the_time_limit_fails_the_run(script, complaint):
    limit = "1" if complaint == "time limit" else "0"
    result = vm("--timeout", limit, "--", "sh", "-c", script)
    assert result.returncode == 125
    assert complaint in result.stderr
