# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""rust-ibsm meets a subnet on ibsim that OpenSM has set up, with the site's files and without."""

import json
import re
import signal
from contextlib import contextmanager

import pytest

from rig import ibsim
from rig.topologies import two_levels
from support.managers import (
    OPENSM,
    QUICK_POLLS,
    RUST_IBSM,
    eventually,
    master,
    opensm_up,
    port_info,
    record,
    running,
    verify,
)

# OpenSM runs on H7. The others are a standby's host, a server and two tenants.
ROUTES = {"H0": "0", "H1": "0,1,2", "H2": "0,1,3,2,1", "H3": "0,1,3,2,2", "H7": "0,1,3,4,2"}
SWITCH_PORTS = [("0,1", 0), ("0,1", 1), ("0,1", 2), ("0,1,3,2", 1), ("0,1,3,2", 2)]
MANY = range(0x100, 0x128)
PARTITIONS = (
    """\
Default=0x7fff, ipoib, mtu=4 : ALL=limited, SELF=full, {H0}=full, {H1}=full, {H7}=full;
storage=0x20, ipoib, rate=2, sl=3, TClass=8 : {H1}=full, {H2}, {H3}=limited;
backup=0x31, ipoib, indx0, sl=1, Q_Key=0x77, defmember=full :
    mgid=ff12::1234, sl=2, Q_Key=5
    {H0}, {H1}, {H3}=both;
"""
    # More keys than a block of the table holds.
    + "".join(f"p{it}={it} : {{H2}}=full;\n" for it in MANY)
)
GROUPS = [f"ff12:401b:{it:x}::ffff:ffff" for it in (0xFFFF, 0x8020, 0x8031)] + ["ff12::1234"]
SETTINGS = """\
partition_config_file partitions.conf
subnet_prefix 0xfe80000000000009
lmc 1
sweep_interval 1
"""
SITE = ("--config=opensm.conf", "--partition-sl")


@contextmanager
def site(folder):
    with ibsim.simulate(two_levels(2), folder) as simulator:
        guids = {it: simulator.run("ibstat", "--port_list", host=it).strip() for it in ROUTES}
        (folder / "partitions.conf").write_text(PARTITIONS.format(**guids))
        (folder / "opensm.conf").write_text(SETTINGS)
        yield simulator


@pytest.fixture
def subnet(tmp_path):
    with site(tmp_path) as simulator:
        yield simulator


def opensm_rules(simulator):
    return opensm_up(simulator, "--config=opensm.conf", "--qos", "--priority=5", host="H7")


def pkeys(simulator, route, *port):
    text = simulator.run("smpquery", "-D", "pkeys", route, *map(str, port))
    return {at: int(it, 16) for at, it in enumerate(re.findall(r"0x\w{4}", text)) if int(it, 16)}


def keys(simulator):
    """Hosts' tables by index. A switch's port needs only the same keys."""
    hosts = {host: pkeys(simulator, route) for host, route in ROUTES.items()}
    return hosts | {it: sorted(pkeys(simulator, *it).values()) for it in SWITCH_PORTS}


def addresses(simulator):
    infos = {host: port_info(simulator, route, 1) for host, route in ROUTES.items()}
    names = ("Lid", "LMC", "GidPrefix")
    return {host: [info[name] for name in names] for host, info in infos.items()}


def answers(simulator):
    """What the server is told of each group and of its paths, and a tenant of another."""
    lids = {host: it[0] for host, it in addresses(simulator).items()}
    found = {mgid: record(simulator, "H1", "MCMR", "--mgid", mgid) for mgid in GROUPS}
    assert all(found.values()), found
    for group in found.values():
        for name in ("PortGid", "JoinState", "ProxyJoin"):
            del group[name]
    for near, far, pkey in [
        ("H1", "H2", 0x8020),
        ("H1", "H3", 0x8031),
        ("H1", "H2", 0x8031),
        ("H2", "H3", 0x8020),
        ("H2", "H3", 0xFFFF),
    ]:
        query = ("PR", "--slid", lids[near], "--dlid", lids[far], "--pkey", hex(pkey))
        path = record(simulator, near, *query)
        found[near, far, pkey] = path and [path[it] for it in ("pkey", "sl", "sgid", "mtu")]
    found["neighbour"] = record(simulator, "H2", "NR", lids["H3"])
    found["another's group"] = record(simulator, "H2", "MCMR", "--mgid", GROUPS[2])
    return found


def changes(plan):
    """Without those of the ports, since ibsim does not keep a switch's enforcement bits."""
    return [it for kind in ("lids", "keys", "groups", "tables") for it in plan[kind]]


def without_mlids(found):
    return {what: it and {**it, "mlid": 0} if what in GROUPS else it for what, it in found.items()}


def test_the_same_files_give_the_same_keys_groups_and_paths(tmp_path):
    with site(tmp_path / "theirs") as simulator, opensm_rules(simulator):
        theirs = keys(simulator), answers(simulator)
        guids = (simulator.folder / "H7/guid2lid").read_text()
    assert len(theirs[0]["H2"]) > len(MANY) and theirs[1]["H1", "H2", 0x8020][1] == "0x3"
    assert not theirs[1]["H2", "H3", 0x8020] and not theirs[1]["neighbour"]

    with site(tmp_path / "ours") as simulator:
        (simulator.folder / "H7/guid2lid").write_text(guids)
        with running(simulator, *RUST_IBSM, *SITE, host="H7") as ours:
            ours.until_up(is_up=True)
            assert keys(simulator) == theirs[0]
            assert without_mlids(answers(simulator)) == without_mlids(theirs[1])


@pytest.mark.parametrize("options", [SITE[:1], ()], ids=["with-files", "without-files"])
def test_a_failover_and_a_restart_change_nothing(subnet, options):
    def state():
        return keys(subnet), addresses(subnet), answers(subnet), subnet.read_back().tables

    with opensm_rules(subnet) as opensm:
        before = state()
        with running(subnet, *RUST_IBSM, *QUICK_POLLS, *options) as ours:
            plan = ours.until(state="standby", plan=bool)["plan"]
            assert not changes(plan)
            assert [it for it in plan["assumed"] if "0x0020" in it] == plan["assumed"] != []
            opensm.process.kill()
            assert ours.until_up(is_up=True)["lid"] == master(subnet)
            assert state() == before
    with running(subnet, *RUST_IBSM, *options) as ours:
        ours.until_up(is_up=True)
        assert state() == before


def test_a_plan_tells_what_would_change_and_leaves_no_trace(subnet):
    def plan(*options):
        return json.loads(subnet.run(*RUST_IBSM, "--plan", "--priority=15", *options))

    with opensm_rules(subnet):
        before = keys(subnet), addresses(subnet), master(subnet)
        assert not changes(plan(SITE[0]))
        file = subnet.folder / "partitions.conf"
        file.write_text(file.read_text().replace("rate=2", "rate=3").replace("p256=256", "p=512"))
        other = plan(SITE[0], "--lmc=2")
        assert (keys(subnet), addresses(subnet), master(subnet)) == before
    assert len(other["lids"]) == 8 and other["tables"]
    assert any(re.search(r'"H2" port 1: .*0x8100.* becomes .*0x8200', it) for it in other["keys"])
    assert re.match(rf"{GROUPS[1]}: .*rate=2.* becomes .*rate=3", *other["groups"])
    assert not list((subnet.folder / "H0").iterdir())


def test_sighup_rereads_the_partitions_and_a_bad_file_changes_nothing(subnet):
    file = subnet.folder / "partitions.conf"
    good = file.read_text()
    with running(subnet, *RUST_IBSM, *SITE) as ours:
        sweeps = ours.until_up(is_up=True)["heavy_sweeps"]
        before = keys(subnet)
        file.write_text(good.replace("p256=256", "p=512") + "new=9 : nobody;\n")
        ours.process.send_signal(signal.SIGHUP)
        place = f"partitions.conf:{len(good.splitlines()) + 1}:"
        eventually(lambda: place in ours.log(), "the line is named")
        assert keys(subnet) == before

        file.write_text(good.replace("p256=256", "p=512"))
        ours.process.send_signal(signal.SIGHUP)
        ours.until_up(sweeps + 1, is_up=True)
        eventually(lambda: 0x8200 in keys(subnet)["0,1,3,2", 1], "the switch has the new key")
    kept = {at: it for at, it in before["H2"].items() if it != 0x8100}
    assert keys(subnet)["H2"] == kept | {len(before["H2"]): 0x8200}


def test_a_master_whose_cable_returns_finds_what_another_has_done(subnet):
    subnet.tell('Unlink "H3"')
    with running(subnet, *RUST_IBSM, "--sweep-interval=1") as ours:
        ours.until_up(is_up=True)
        subnet.tell('Unlink "H0"')
        ours.until(is_up=False)
        subnet.tell('ReLink "H3"')
        subnet.run(*OPENSM, "--once", host="H7")
        subnet.tell('ReLink "H0"')
        lid = ours.until_up(is_up=True, adapter_ports=8)["lid"]
    assert {port_info(subnet, it, 1)["SMLid"] for it in ROUTES.values()} == {str(lid)}
    lids = verify(subnet, 8).lids()
    assert len(set(lids.values())) == len(lids)


def test_a_log_that_is_moved_away_is_begun_anew(subnet):
    log = subnet.folder / "log"
    with running(subnet, *RUST_IBSM, f"--log-file={log}") as ours:
        ours.until_up()
        log.rename(log.with_suffix(".1"))
        ours.process.send_signal(signal.SIGHUP)
        eventually(lambda: log.exists() and "SUBNET UP" in log.read_text(), "there is a new log")
