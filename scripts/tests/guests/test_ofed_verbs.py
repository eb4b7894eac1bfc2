# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""OFED's experimental verbs, from programs that are written for OFED."""

import re

import pytest

from rig import build
from support import programs
from support.extension_verbs import FULL, PAGE, example, expected, numbers

# In the upper half of exp_device_cap_flags
MEM_MGT_EXTENSIONS, MR_ALLOCATE = 1 << 21, 1 << 30


def program(host, case, before=""):
    return host.run(f"{before} {programs.c_program('ofed_user')} {case}", seconds=180)


def passes(host, case, before=""):
    return program(host, case, before) == "passed\n"


def count(host, name):
    return numbers(host.run("model counters node1"))[name]


@pytest.mark.on("cx3", "cx3-basic", fresh=False)
def test_the_query_has_what_the_adapter_can_do_and_no_more(hosts):
    host = hosts[0]
    found, wanted = numbers(program(host, "attributes")), dict(expected(host))
    atomics = wanted.pop("device_cap_flags2")
    assert found == wanted | {"upper_flags": atomics | MEM_MGT_EXTENSIONS | MR_ALLOCATE}
    assert passes(host, "ports")
    assert expected(host) is FULL or passes(host, "lacking")


@pytest.mark.on("cx3", fresh=False)
@pytest.mark.parametrize("case", ["creating", "modifying", "refusals", "chains", "allocating"])
def test_each_field_is_obeyed_or_refused(hosts, case):
    assert passes(hosts[0], case)


@pytest.mark.on("cx3", fresh=False)
@pytest.mark.parametrize(
    "case",
    [
        *("boundaries", "mixed", "fence", "stamps", "two-posters"),
        *("bad-atomics", "atomics-polled-plainly"),
    ],
)
def test_masked_atomics(hosts, case):
    before = count(hosts[0], "atomics")
    assert passes(hosts[0], case)
    assert count(hosts[0], "atomics") > before


@pytest.mark.on("cx3", fresh=False)
@pytest.mark.parametrize(
    "case", ["timestamps", "strides", "shared-receives", "same-as-rdma-core", "events"]
)
def test_completions(hosts, case):
    assert passes(hosts[0], case)


@pytest.mark.on("cx3", fresh=False)
def test_the_manuals_example_prints_what_the_manual_shows(hosts):
    def without_times(text):
        return re.sub(r"after \d+ us", "after a time", text)

    shown = re.search(r"\$ \./ofed\n(.*?\n)\n", PAGE.read_text(), re.DOTALL)[1].replace("    ", "")
    before = count(hosts[0], "inline_receives")
    assert without_times(hosts[0].run(str(example()))) == without_times(shown)
    assert count(hosts[0], "inline_receives") == before + 1


@pytest.mark.on("cx3", fresh=False)
def test_a_provider_with_other_structs_is_left_alone(hosts):
    preload = f"LD_PRELOAD={build.c_preload('other_provider')}"
    for where in ("cq", "qp", "buffer", "context", "srq"):
        assert passes(hosts[0], "unknown-provider", f"DIFFERS={where} {preload}"), where
    assert passes(hosts[0], "modifying", f"DIFFERS=nowhere {preload}")


@pytest.mark.on("stock-single", fresh=False)
def test_soft_roce_has_only_what_needs_no_extension(hosts):
    assert passes(hosts[0], "unserved")


@pytest.mark.on("cx3")
def test_so_has_mlx4_without_the_provider(hosts):
    hosts.reload("exp=0", "")
    assert passes(hosts[0], "unserved")
    hosts.reload()
