# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""rust-ibsm on ibsim, judged by what the diagnostics read back and by ibdmchk."""

import json
import re
import signal
from contextlib import contextmanager

import pytest

from rig import ibsim
from rig.topologies import random_graph, three_levels, torus, two_levels
from support.managers import (
    OPENSM,
    QUICK_POLLS,
    RUST_IBSM,
    assert_sound,
    await_master,
    await_standby,
    eventually,
    master,
    port_info,
    running,
    verify,
)

SUBNETS = {
    "two levels": two_levels(4),
    "three levels": three_levels(4, 3),
    "ring": torus(7),
    "torus": torus(4, 5),
    "cube": torus(3, 3, 4),
    **{f"random {seed}": random_graph(25, seed) for seed in range(4)},
}


@pytest.fixture
def tree(tmp_path):
    with ibsim.simulate(two_levels(4), tmp_path) as simulator:
        yield simulator


@pytest.mark.parametrize("name", SUBNETS)
def test_a_subnet_comes_up_connected_and_without_a_credit_loop(name, tmp_path):
    topology = SUBNETS[name]
    with ibsim.simulate(topology, tmp_path) as simulator:
        simulator.run(*RUST_IBSM, "--once", "--dump")
        readout = verify(simulator, topology.hosts)
    assert {len(table) for table in readout.tables.values()} == {len(topology.cables)}
    assert_sound(ibsim.judge(tmp_path / "H0"), topology.hosts)
    if "levels" in name:
        assert max(readout.loads().values()) == topology.hosts - 4


def test_min_hop_says_when_it_makes_a_credit_loop(tmp_path):
    with ibsim.simulate(torus(6), tmp_path) as simulator:
        done = simulator.attempt(*RUST_IBSM, "--once", "--routing-engine=min-hop")
        simulator.read_back().write(tmp_path)
    assert "make a credit loop" in done.stderr and "-E- credit loops" in ibsim.judge(tmp_path)


def test_given_roots_are_used_if_they_connect_the_subnet(tree):
    tree.run(*RUST_IBSM, "--once")
    guids = {node.name: guid for guid, node in tree.read_back().nodes.items()}
    for roots, is_used in ((["S2", "S0", "S1", "S3"], True), (["L1", "L2"], False)):
        (tree.folder / "roots").write_text("".join(f"{guids[it]:#x}\n" for it in roots))
        with running(tree, *RUST_IBSM, "--root-guid-file=roots") as manager:
            status = manager.until_up()
        assert (int(status["root"], 16) == guids[roots[0]], not status["problems"]) == (
            is_used,
        ) * 2
        verify(tree, 32)


def test_the_settings_reach_the_ports_and_lmc_spreads_routes(tree):
    (tree.folder / "settings").write_text(
        "lmc 2\nleaf_head_of_queue_lifetime = 0xc\nmax_op_vls 1\n"
    )
    tree.run(*RUST_IBSM, "--once", "--config=settings", "--max-op-vls=2")
    host, leaf, uplink = (port_info(tree, *it) for it in (("0", 1), ("0,1", 1), ("0,1", 5)))
    assert (host["LMC"], host["SMLid"]) == ("2", host["Lid"])
    assert (leaf["HoqLife"], uplink["HoqLife"], uplink["OperVLs"]) == ("12", "18", "VL0-1")
    assert "0xffff" in tree.run("smpquery", "-D", "pkeys", "0")
    readout = verify(tree, 32)
    first = readout.lids()["H31"]
    (table,) = (readout.tables[guid] for guid, it in readout.nodes.items() if it.name == "L0")
    assert first % 4 == 0 and len({table[first + at] for at in range(4)}) > 1


def test_only_what_changed_is_written_and_a_link_that_returns_is_used(tmp_path):
    with ibsim.simulate(two_levels(18), tmp_path) as simulator:
        with running(simulator, *RUST_IBSM, "--sweep-interval=0") as manager:
            before = manager.until_up()
            simulator.tell('Unlink "L5"[19]')
            after = manager.until_up(2, links=before["links"] - 1)
            verify(simulator, 648)
            assert manager.status()["smps"] - before["smps"] < 900
            simulator.tell('ReLink "L5"[19]')
            manager.until_up(after["heavy_sweeps"] + 1, links=before["links"])
        assert max(verify(simulator, 648).loads().values()) == 630


def test_a_host_and_a_switch_leave_and_come_back_with_their_lids(tree):
    with running(tree, *RUST_IBSM) as manager:
        manager.until_up()
        lids = verify(tree, 32).lids()
        for name in ("H9", "S1"):
            tree.tell(f'Unlink "{name}"')
        manager.until_up(adapter_ports=31, switches=11, problems=[])
        verify(tree, 31)
        for name in ("H9", "S1"):
            tree.tell(f'ReLink "{name}"')
        manager.until_up(adapter_ports=32, links=64, problems=[])
        assert verify(tree, 32).lids() == lids


def test_a_silent_node_is_reported_and_found_by_a_light_sweep_once_it_speaks(tree):
    tree.tell('Error "H9" 100')
    with running(tree, "rust-ibsm", "--timeout=500", "--retries=1", "-s1") as manager:
        manager.until_up(adapter_ports=31, light_sweeps=(1).__le__, is_up=False)
        assert "SUBNET UP" not in manager.log()
        assert re.search(r'silent node behind 0x\w+ "L2" port 2', manager.log())
        tree.tell('Error "H9" 0')
        manager.until_up(adapter_ports=32, problems=[], is_up=True)
    verify(tree, 32)


@pytest.mark.parametrize(("kind", "twins"), [("ca", ("H9", "H20")), ("switch", ("L2", "L5"))])
def test_a_duplicate_guid_is_reported_and_the_rest_comes_up(kind, twins, tmp_path):
    with ibsim.simulate(two_levels(4), tmp_path) as simulator:
        for name in twins:
            simulator.tell(f'Guid "{name}" 0x77000')
        done = simulator.attempt(*RUST_IBSM, "--once")
        assert done.returncode == 3 and "duplicate GUID" in done.stderr, done.stderr
        assert "SUBNET UP" not in done.stderr
        status = json.loads((tmp_path / "H0/rust-ibsm.json").read_text())
        assert status["adapter_ports"] == (31 if kind == "ca" else 28)
        last = port_info(simulator, "0,1,5,8,4", 1)
        assert last["LinkState"] == "Active"
        assert "H31" in simulator.run("smpquery", "nodedesc", last["Lid"])


def test_a_site_switches_either_way_with_no_lid_changing(tmp_path):
    # Each start is on a fabric that has lost its LIDs, so only the file can tell them.
    for first, second in ((OPENSM, RUST_IBSM), (RUST_IBSM, OPENSM)):
        folder, lids = tmp_path / first[0], []
        for command, host in ((first, "H30"), (second, "H0")):
            with ibsim.simulate(two_levels(4), folder) as simulator:
                simulator.run("env", f"OSM_CACHE_DIR={folder}", *command, "--once", host=host)
                lids.append(simulator.read_back().lids())
        assert lids[0] == lids[1] and lids[0]["H30"] == 1


def test_single_steps_leave_the_fabric_alone_until_their_turn(tree):
    with running(tree, *RUST_IBSM, "--step") as manager:
        manager.until(sweep="Init")
        for state in ("SweepHeavySelf", "SweepHeavySubnet"):
            manager.process.send_signal(signal.SIGUSR1)
            manager.until(sweep=state)
        assert port_info(tree, "0", 1)["Lid"] == "0"
        manager.process.send_signal(signal.SIGUSR2)
        sweeps = manager.until_up()["heavy_sweeps"]
        manager.process.send_signal(signal.SIGHUP)
        manager.until_up(sweeps + 1)
    assert manager.status()["state"] == "stopped"
    verify(tree, 32)


@pytest.mark.parametrize("other", ["rust-ibsm", "opensm"])
def test_it_hands_over_to_a_higher_manager_and_takes_over_when_that_goes(tree, other):
    higher = (*(OPENSM if other == "opensm" else RUST_IBSM), "--priority=9")
    with running(tree, *RUST_IBSM, *QUICK_POLLS) as ours:
        ours.until_up()
        lids = verify(tree, 32).lids()
        with running(tree, *higher, host="H31"):
            status = ours.until(state="standby")
            assert status["other_managers"][0]["priority"] == 9
            assert "MASTER" in tree.run("sminfo", str(lids["H31"]), host="H5")
            # OpenSM can wait for ever for the repress of a trap, which ibsim drops.
            if other == "rust-ibsm":
                eventually(lambda: master(tree) == lids["H31"], "the other rules")
        ours.until_up(status["heavy_sweeps"] + 1)
        assert master(tree) == lids["H0"] and verify(tree, 32).lids() == lids


def test_it_answers_for_itself_before_its_first_sweep(tree):
    """A master asks as soon as it hears of the port's IsSM bit."""
    guid = int(tree.run("ibstat", "--port_list"), 16)
    with running(tree, *RUST_IBSM, "--step", "--priority=4") as manager:
        manager.until(sweep="Init")
        answer = tree.run("sminfo", "--timeout=5000", "-D", "0,1,1", host="H1")
    assert re.search(rf"guid {guid:#x}, .* priority 4 state 0 ", answer), answer


@contextmanager
def quiet_opensm(simulator):
    """A master of priority 1 that looks for other managers only on SIGHUP."""
    (simulator.folder / "quiet.conf").write_text("sweep_on_trap FALSE\n")
    options = ("--config=quiet.conf", "--sweep=0", "--priority=1")
    with running(simulator, *OPENSM, *options, host="H31") as opensm:
        yield opensm, await_master(simulator)


def test_opensm_hands_over_to_it_and_a_lower_one_stands_by(tree):
    # The lower one stays: ibsim never times out a request that a program has left unread.
    with quiet_opensm(tree) as (opensm, lid), running(tree, *RUST_IBSM, host="H9") as lower:
        assert lower.until(state="standby")["other_managers"][0]["priority"] == 1
        with running(tree, *RUST_IBSM, "--priority=2") as ours:
            ours.until(state="standby")
            opensm.process.send_signal(signal.SIGHUP)
            assert ours.until_up(2)["lid"] == master(tree)
            assert "after Handover" in ours.log() and "has handed over" in ours.log()
            await_standby(tree, lid)
    verify(tree, 32)


def test_a_handover_waits_for_its_first_sweep_and_keeps_the_lids_of_the_subnet(tree):
    with running(tree, *OPENSM, "--sweep=1", "--priority=1", host="H31"):
        lid = await_master(tree)
        guid = tree.run("ibstat", "--port_list").strip()
        (tree.folder / "H0/guid2lid").write_text(f"{guid} 0x0100 0x0100\n")
        with running(tree, *RUST_IBSM, "--priority=2", "--step") as ours:
            ours.until(sweep="Init", state="not active")
            lids = tree.read_back().lids()
            assert master(tree) == lid
            ours.process.send_signal(signal.SIGUSR2)
            assert ours.until_up(is_up=True)["lid"] == master(tree)
    assert verify(tree, 32).lids() == lids


def test_a_single_sweep_leaves_the_subnet_to_its_master(tree):
    with running(tree, *RUST_IBSM, "--priority=1", host="H31") as first:
        first.until_up()
        second = tree.attempt(*RUST_IBSM, "--once", host="H9")
    assert second.returncode == 3 and "with priority 1 goes first" in second.stderr


@pytest.mark.parametrize("priority", [0, 15])
def test_a_single_sweep_leaves_the_subnet_to_opensm(tree, priority):
    with running(tree, *OPENSM, "--sweep=1", "--priority=1", host="H31"):
        lid = await_master(tree)
        second = tree.attempt(*RUST_IBSM, "--once", f"--priority={priority}", host="H9")
        assert second.returncode == 3 and "with priority 1 goes first" in second.stderr
        assert master(tree) == lid


def test_an_order_needs_the_sm_key(tree):
    with running(tree, *RUST_IBSM, "--priority=2") as first:
        first.until_up()
        with running(tree, *RUST_IBSM, *QUICK_POLLS, "--sm-key=7", host="H31") as standby:
            standby.until(state="standby")
            lid = port_info(tree, "0,1,5,8,4", 1)["Lid"]
            assert tree.attempt("sminfo", "--state=3", lid, "1", host="H5").returncode != 0
            assert "another SM_Key" in standby.log() and standby.status()["state"] == "standby"
