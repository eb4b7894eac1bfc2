# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The balance of rust-ibsm's routes and its own grade of them, against what ibsim reads back."""

import json
import re
import subprocess

import pytest

from rig import ibsim
from rig.topologies import directors, torus, two_levels, uneven_tree
from support.managers import OPENSM, RUST_IBSM, running, verify

UNEVEN = [6, 5, 6, 4, 6, 6, 5]
# Two leaves with two hosts each, and two links between them of which one has lost three lanes.
DISCOVERED = """\
#
# Topology file: generated on Mon Jan  5 10:00:00 2026
#

Chassis 1 (guid 0x77)

switchguid=0xa0(a0)\t# Line 1 Chip 1
Switch\t36 "S-00000000000000a0"\t\t# "MF0;core:SX6506/L01/U1" enhanced port 0 lid 1 lmc 0
[1][ext 3]\t"S-00000000000000b0"[7]\t\t# "edge" lid 2 4xFDR10
[2][ext 4]\t"S-00000000000000b0"[8]\t\t# "edge" lid 2 1xFDR10
[3]\t"H-10"[1](11) \t\t# "db1 HCA-1" lid 3 4xFDR
[4]\t"H-10"[2](12) \t\t# "db1 HCA-1" lid 4 4xFDR

Non-Chassis Nodes

switchguid=0xb0(b0)
Switch\t36 "S-00000000000000b0"\t\t# "edge" base port 0 lid 2 lmc 0
[1]\t"H-20"[1](21) \t\t# "db2 HCA-1" lid 5 4xQDR
[2]\t"R-30"[1](31) \t\t# "gateway" lid 6 4xQDR
[7]\t"S-00000000000000a0"[1][ext 3]\t\t# "MF0;core:SX6506/L01/U1" lid 1 4xFDR10
[8]\t"S-00000000000000a0"[2][ext 4]\t\t# "MF0;core:SX6506/L01/U1" lid 1 1xFDR10

caguid=0x10
Ca\t2 "H-10"\t\t# "db1 HCA-1"

caguid=0x20
Ca\t1 "H-20"\t\t# "db2 HCA-1"

rtguid=0x30
Rt\t1 "R-30"\t\t# "gateway"
"""


@pytest.fixture
def grade(tmp_path):
    def run(text, *options, status=0, encoding="utf-8"):
        (tmp_path / "graded").write_bytes(str(text).encode(encoding))
        command = ["rust-ibsm", "--grade=graded", *options]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        assert (done.stdout + done.stderr).replace("\n", "").isprintable()
        return json.loads(done.stdout) if done.stdout else done.stderr

    return run


def assert_true_grade(routes, readout):
    loads, link = readout.loads(), routes["busiest_link"]
    near, far = ((int(link[it]["guid"], 16), link[it]["port"]) for it in ("from", "to"))
    assert readout.links[near] == far and readout.nodes[near[0]].name == link["from"]["switch"]
    assert loads[near] == link["pairs"] == max(loads.values())
    crossings = sum(int(hops) * pairs for hops, pairs in routes["pairs_by_hops"].items())
    assert crossings == loads.total()
    assert (routes["unreachable_pairs"], routes["credit_loop"]) == (0, False)


@pytest.mark.parametrize("topology", [directors(6, 0), uneven_tree(UNEVEN, 3), torus(4, 4)])
def test_the_grades_are_those_of_the_tables_in_the_switches(topology, grade, tmp_path):
    topology.shuffle(1)
    with ibsim.simulate(topology, tmp_path) as simulator:
        simulator.run(*RUST_IBSM, "--once")
        readout = verify(simulator, topology.hosts)
        listings = [simulator.run("ibnetdiscover", *it) for it in ([], ["--grouping"], ["--full"])]
    assert {len(table) for table in readout.tables.values()} == {len(topology.cables)}
    status = json.loads((tmp_path / "H0/rust-ibsm.json").read_text())
    assert_true_grade(status["routes"], readout)
    for listing in listings:
        report = grade(listing)
        for key in ("switches", "adapter_ports", "links", "root", "routes"):
            assert report[key] == status[key]
    assert grade(topology)["routes"]["pairs_by_hops"] == status["routes"]["pairs_by_hops"]


@pytest.mark.parametrize(
    ("topology", "engines"),
    [
        # OpenSM's updn leaves some of these hosts without a route.
        (directors(6, 1), ("minhop", "ftree", "dfsssp")),
        (uneven_tree(UNEVEN, 3), ("minhop", "updn", "ftree", "dfsssp")),
    ],
)
def test_no_engine_of_opensm_has_a_lighter_busiest_link(topology, engines, tmp_path):
    def busiest(name, *command):
        with ibsim.simulate(topology, tmp_path / name) as simulator:
            simulator.run(*command, "--once")
            return max(simulator.read_back().loads().values())

    ours = busiest("ours", *RUST_IBSM)
    for engine in engines:
        assert ours <= busiest(engine, *OPENSM, f"--routing_engine={engine}"), engine


def test_hosts_that_boot_one_by_one_and_a_lost_link_leave_the_least_load(grade, tmp_path):
    topology = uneven_tree(UNEVEN, 3)
    late = [f"H{it * 7 % topology.hosts}" for it in range(1, 25)]
    with ibsim.simulate(topology, tmp_path) as simulator:
        for host in late:
            simulator.tell(f'Unlink "{host}"')
        with running(simulator, *RUST_IBSM, "--sweep-interval=1") as manager:
            for count, host in enumerate(late, topology.hosts - len(late)):
                manager.until_up(adapter_ports=count)
                simulator.tell(f'ReLink "{host}"')
            status = manager.until_up(adapter_ports=topology.hosts, is_up=True)
            assert_true_grade(status["routes"], verify(simulator, topology.hosts))
            # A full leaf has six links for 32 other hosts, and then five.
            assert status["routes"]["busiest_link"]["pairs"] == 6 * 6
            simulator.tell('Unlink "L0"[1]')
            routes = manager.until_up(links=status["links"] - 1)["routes"]
            assert_true_grade(routes, verify(simulator, topology.hosts))
    foreseen = grade(topology, "--without=L0:1")["routes"]
    assert foreseen["busiest_link"]["pairs"] == routes["lower_bound"] == 7 * 6
    assert routes["busiest_link"]["pairs"] <= 7 * 6 * 1.1


def test_a_narrow_link_gets_its_share(grade, tmp_path):
    text = re.sub(r'"(S0"\[1|L0"\[1)\]$', r"\g<0> w=1", str(uneven_tree([10, 10], 1)), flags=re.M)
    with ibsim.simulate(text, tmp_path) as simulator:
        simulator.run(*RUST_IBSM, "--once")
        readout = verify(simulator, 20)
    (leaf,) = (guid for guid, it in readout.nodes.items() if it.name == "L0")
    assert [readout.loads()[leaf, port] for port in (1, 2)] == [20, 80]
    assert grade(text)["routes"]["busiest_link"]["load"] == 80


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_listing_saved_on_windows_is_graded_with_its_rates(grade, encoding):
    report = grade(DISCOVERED.replace("\n", "\r\n"), encoding=encoding)
    assert (report["switches"], report["adapter_ports"], report["links"]) == (2, 4, 6)
    assert report["routes"]["busiest_link"] == {
        "from": {"switch": "MF0;core:SX6506/L01/U1", "guid": f"{0xA0:#018x}", "port": 1},
        "to": {"switch": "edge", "guid": f"{0xB0:#018x}", "port": 7},
        "megabits_per_second": 40_000,
        "pairs": 4,
        "load": 4,
    }


@pytest.mark.parametrize(
    "link",
    ["MF0;core:SX6506/L01/U1:1", "edge:7", "0xa0:1", "00000000000000B0:7", "S-00000000000000b0:7"],
)
def test_a_link_is_left_out_by_either_end_and_by_name_or_guid(grade, link):
    busiest = grade(DISCOVERED, f"--without={link}")["routes"]["busiest_link"]
    assert (busiest["from"]["port"], busiest["megabits_per_second"]) == (2, 10_000)


def test_what_is_left_out_can_cut_hosts_off(grade):
    tree = two_levels(4)
    assert grade(tree, "--without=S0", "--without=S1")["routes"]["busiest_link"]["pairs"] == 56
    report = grade(tree, "--without=L0", status=3)
    assert (report["adapter_ports"], report["adapter_ports_cut_off"]) == (28, 4)
    report = grade(tree, *(f"--without=L0:{port}" for port in range(5, 9)), status=3)
    assert report["routes"]["unreachable_pairs"] == 2 * 4 * 28
    assert grade(DISCOVERED, "--without=MF0;core:SX6506/L01/U1", status=3)["switches"] == 1


def test_the_engine_and_the_roots_are_heeded(grade, tmp_path):
    assert not grade(torus(6))["routes"]["credit_loop"]
    assert grade(torus(6), "--routing-engine=min-hop", status=3)["routes"]["credit_loop"]
    for root in (0xA0, 0xB0):
        (tmp_path / "roots").write_text(f"{root:#x}\n")
        assert int(grade(DISCOVERED, "--root-guid-file=roots")["root"], 16) == root


def test_mistakes_are_named_and_text_stays_text(grade):
    twins = DISCOVERED.replace("MF0;core:SX6506/L01/U1", "edge")
    for text, options, message in (
        (DISCOVERED, ["--without=db2 HCA-1"], "no switch has the name or GUID `db2 HCA-1`"),
        (DISCOVERED, ["--without=edge:9"], "`edge` has no link at port 9"),
        (twins, ["--without=edge:7"], "2 switches are called `edge`; give a GUID"),
        ("Switch 2 \x1b[2J", [], "graded: line 1: expected a name in double quotes"),
    ):
        assert message in grade(text, *options, status=1)
    report = grade(DISCOVERED.replace('"edge"', '"\x1b[2J\x9b"'))
    assert report["routes"]["busiest_link"]["to"]["switch"] == r"\x1b[2J\xc2\x9b"
