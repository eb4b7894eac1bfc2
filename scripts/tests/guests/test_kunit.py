# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The KUnit suites, with their KTAP results parsed."""

import re

import pytest

from rig import paths


def declared_suites():
    """Each suite's test names, read from the source, so that one that does not run is missed."""
    sources = (file.read_text() for file in sorted((paths.CHECKOUT / "kunit/suites").glob("*.rs")))
    return {
        suite[1]: re.findall(r"#\[test\]\s+fn (\w+)", source)
        for source in sources
        if (suite := re.search(r"#\[kunit_tests\((\w+)\)\]", source))
    }


SUITES = declared_suites()


@pytest.mark.on("debug", "cx3-debug", fresh=False)
@pytest.mark.parametrize("suite", SUITES)
def test_suite(hosts, suite):
    host = hosts[0]
    assert sorted(host.run("cd /sys/kernel/debug/kunit; ls -d rust_ib*").split()) == sorted(SUITES)
    folder = f"/sys/kernel/debug/kunit/{suite}"
    ktap = host.run(f"echo 1 > {folder}/run; cat {folder}/results")
    results = re.findall(r"^ +((?:not )?ok) \d+ (.*)$", ktap, re.MULTILINE)
    assert results == [("ok", name) for name in SUITES[suite]], ktap + host.log()
