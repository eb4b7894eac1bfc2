# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""What rust-ibsm tells an operator, and its multicast tables, on ibsim."""

import re

import pytest

from rig import build, ibsim
from rig.topologies import two_levels
from support.managers import RUST_IBSM, eventually, running


@pytest.fixture
def subnet(tmp_path):
    with (
        ibsim.simulate(two_levels(4), tmp_path) as simulator,
        running(simulator, *RUST_IBSM) as manager,
    ):
        manager.until_up()
        yield simulator, manager


def logged(manager, pattern):
    """`<NAME>` in the pattern stands for a node's GUID and description."""
    pattern = re.sub(r"<(.+?)>", r'0x[0-9a-f]{16} "(\1)"', pattern)
    return eventually(lambda: re.search(pattern, manager.log()), pattern)


def test_it_names_each_link_host_and_switch_that_comes_or_goes(subnet):
    simulator, manager = subnet
    cases = {
        '"L5"[6]': "the link between <L5|S1> port 6 and <L5|S1> port 6",
        '"H9"': r"host <H9> port 1 with LID \d+ on <L2> port 2",
        '"S3"': r"switch <S3> with LID \d+",
    }
    assert "has come" not in manager.log()
    for name, subject in cases.items():
        simulator.tell(f"Unlink {name}")
        logged(manager, f"WARN .*{subject} has gone\n")
        simulator.tell(f"ReLink {name}")
        logged(manager, f"INFO .*{subject} has come(, at 10 Gb/s)?\n")


def test_it_says_why_it_refuses_and_does_not_repeat_itself(subnet):
    simulator, manager = subnet
    join = build.c_program("join_groups", "ibumad")
    simulator.run(join, "1", "1", "7", host="H1")
    for _ in range(3):
        assert simulator.attempt(join, "1", "1", "8", host="H9").stdout == "0x0200\n"
    simulator.run("saquery", "--timeout=5000", "--slid=1", "--dlid=999", "PR", host="H9")
    simulator.attempt("saquery", "--smkey=5", "--timeout=200", "-c", host="H9")

    asker = r"<H9> port 1 with LID \d+"
    logged(manager, f"ignored a query with a wrong SA key from {asker}")
    logged(manager, f"refused a path for {asker}: no port has the LID 999")
    logged(manager, f"refused the join of ff12::1 for {asker}: it asks for another Q_Key .*=0x7,")
    assert manager.log().count("refused the join") == 1


def test_groups_are_spread_over_the_spines(subnet):
    simulator, _ = subnet
    for host in ("H1", "H9", "H31"):
        simulator.run(build.c_program("join_groups", "ibumad"), "1", "40", host=host)
    lids = simulator.read_back().lids()

    def groups(switch):
        text = simulator.run("ibroute", "-M", str(lids[switch]))
        return set(re.findall(r"^0xc\w+", text, re.M))

    eventually(lambda: len(groups("L7")) == 40, "the last join has reached the switches")
    spines = [groups(f"S{it}") for it in range(4)]
    assert all(spines) and len(set.union(*spines)) == 40
