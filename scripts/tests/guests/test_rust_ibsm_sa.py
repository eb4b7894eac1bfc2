# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The SA of rust-ibsm, under osmtest, saquery and srp_daemon. They need RMPP, and so a guest."""

import json
import re
from dataclasses import replace
from ipaddress import ip_address

import pytest

from rig import build, cluster, kernels, paths
from rig.waiting import eventually
from support.guest_managers import RUST_IBSM, SAQUERY, STATUS, lid, status
from support.hosts import Hosts
from support.metrics import Metrics
from support.rigs import ADDR1, ADDR2, ON_MLX4

pytestmark = pytest.mark.slow

# Those of saquery that do not depend on which manager has routed the subnet, or on its history.
ALIKE = ("NR", "LR", "GIR", "--src-to-dst 1:4", "PR --dgid ff12:401b:ffff::ffff:ffff")


@pytest.fixture(scope="module")
def pair():
    """The second guest's manager rules. The tests share them, in order."""
    config = replace(ON_MLX4, managed=False)
    alias_module = build.c_module("alias_guid", kernels.stock())
    with cluster.boot(config, paths.BUILD / "logs/test/rust-ibsm-sa") as guests:
        pair = Hosts.of(guests, config)
        pair.alias_module, pair.manager = alias_module, pair[1].start(f"{RUST_IBSM} --qos")
        pair.manager.expect("SUBNET UP")
        pair.everywhere(lambda _: "MANAGER=no fabric-cx3")
        yield pair
        print(pair.manager.stderr)
        for guest in guests:
            guest.check_kernel()


# The stress flow asks 4,000 times for long tables here. By default it asks 100,000 times for one
# record, which takes minutes in a guest.
@pytest.mark.parametrize("flow", ["c", "v", "m", "s", "q", "f -s2", "a"])
def test_osmtest_passes(pair, flow):
    first = pair[0]
    guid = first.run("ibstat --port_list mlx4_0").split()[0]
    job = first.start(f"cd /tmp; osmtest -g {guid} -l stdout -t 5000 -f {flow}")
    assert job.wait() == 0 and re.search(r'TEST ".*" PASS', job.stdout), job.stdout[-6000:]


def records(host, query):
    text = host.run(f"{SAQUERY} --smkey 1 {query}")
    return sorted(it.strip() for it in re.split(r"^\w.*dump:$", text, flags=re.M) if it.strip())


def test_the_records_of_tables_are_what_the_switch_itself_says(pair):
    first = pair[0]
    switch = re.search(r"^Lid:\.+(\d+)", first.run("smpquery -D portinfo 0,1 0"), re.M)[1]

    def entries(query, pattern):
        return re.findall(pattern, "".join(records(first, query)), re.M)

    routes = re.findall(r"^0x(\w{4}) (\d{3})", first.run(f"ibroute {switch}"), re.M)
    told = {int(it): int(port) for it, port in entries(f"LFTR {switch}/0", r"^\s+(\d+)\t(\d+)")}
    assert {it: port for it, port in told.items() if port != 255} == {
        int(it, 16): int(port) for it, port in routes
    }
    groups = re.findall(r"^(0xc\w+) ", first.run(f"ibroute -M {switch}"), re.M)
    masks = entries(f"MFTR {switch}/0/0", r"(0xc\w+)\t(0x\w+)")
    assert [it for it, mask in masks if int(mask, 16)] == groups != []
    assert entries(f"SWIR {switch}", r"LinearFDBCap\.+(\w+)") == ["0xC000"]
    assert [len(records(first, f"{it} {switch}")) for it in ("SL2VL", "VLAR")] == [9 * 9, 9 * 4]


def test_rds_works_on_each_vl_that_the_tables_give(pair):
    first = pair[0]
    row = first.run("smpquery -D sl2vl 0,1 7").splitlines()[-1]
    assert re.findall(r"\| *(\d+)", row)[:8] == list("01234567")
    for tos in range(8):
        first.run(f"rds-check ping {ADDR1} {ADDR2} --tos {tos}")
    levels = {it["tos"]: it["sl"] for it in first.guest.records("rds-check connections")}
    assert levels == {it: it for it in "01234567"}


def test_the_metrics_of_a_master(pair):
    second = pair[1]
    port = {"device": "mlx4_0", "port": "1"}
    master = Metrics(second.run("rust-ib metrics"))
    assert master("sm_state", state="master", **port) == master("sm_subnet_up") == 1
    assert master("sm_switches") == status(second)["switches"] and master("sm_smps_total") > 0
    assert (master("sm_unreachable_pairs"), master("sm_credit_loop")) == (0, 0)

    files = f"--sm-status /etc/passwd --sm-status {STATUS} --sm-status {STATUS}"
    broken = Metrics(second.run(f"rust-ib metrics {files}"))
    assert (broken("collector_complete", collector="sm"), broken("sm_running")) == (0, 1)


def test_srp_daemon_hears_of_a_new_target_and_of_a_new_host(pair):
    first, second = pair
    first.run("modprobe ib_srp")
    # It would look again by itself only after an hour.
    daemon = first.start("exec rust-ib run -- stdbuf -oL srp_daemon -aV -i mlx4_0 -R 3600 >&2")
    daemon.expect("Advanced SM, performing a capability query")
    assert len(records(first, "IIR")) == 2 and "SRP target" not in daemon.stderr
    second.run("modprobe ib_srpt")
    daemon.expect("Linux SRP target")

    passive = re.search(r"^CA +(\d+) .*'passive' - ", first.run("ibnetdiscover --ports"), re.M)[1]
    first.model("link passive 1 down")
    pair.manager.expect(f"with LID {passive} on ")
    first.model("link passive 1 up")
    daemon.expect(f"enter handle_port for lid {int(passive):#x}")
    daemon.kill()
    second.run("rmmod ib_srpt")


def test_the_kernel_gets_an_alias_guid_that_has_paths(pair):
    first, second = pair

    def gid(host, index):
        return ip_address(
            host.run(f"cat /sys/class/infiniband/mlx4_0/ports/1/gids/{index}").strip()
        )

    def path():
        return "".join(records(second, f"--sgid-to-dgid {gid(second, 0)}-{alias}"))

    first.run(f"insmod {pair.alias_module}")
    alias = eventually(lambda: "fe80::14:5" in str(it := gid(first, 1)) and it, "mlx4 has it")
    assert re.search(rf"dgid\.+{alias}\n.*dlid\.+{lid(first)}\n", path(), re.S)
    first.run("rmmod alias_guid")
    eventually(lambda: gid(first, 1) != alias, "mlx4 has lost it")
    assert not path() and first.log().count("alias_guid: status 0") == 2


def test_opensm_gives_the_same_records(pair):
    first, second = pair

    def answers():
        own = [f"{it} {lid(first)}" for it in ("SL2VL", "VLAR")]
        found = {it: records(first, it) for it in (*ALIKE, *own)}
        # OpenSM sends this number in its host's byte order.
        found["PKTR"] = [it for it in records(first, f"PKTR {lid(first)}") if "0xffff" in it]
        return found

    ours = answers()
    first.run("opensm --daemon --timeout 2000 --priority 9 --qos > /dev/null")
    eventually(lambda: lid(second, "sm_lid") == lid(first), "OpenSM rules")
    eventually(lambda: status(second)["state"] == "standby", "it has handed over")
    eventually(lambda: not first.start(f"{SAQUERY} -c").wait(), "its SA answers")
    assert all(ours.values()) and answers() == ours


def test_a_plan_is_made_on_the_port_where_opensm_runs(pair):
    first = pair[0]
    guid = first.run("ibstat --port_list mlx4_0").split()[0]
    plan = json.loads(first.run(f"rust-ibsm --plan --qos --timeout 2000 --guid {guid}"))
    assert [plan[it] for it in ("lids", "keys", "qos", "obstacles")] == [[]] * 4, plan


def test_the_metrics_do_not_take_a_killed_manager_for_a_running_one(pair):
    second = pair[1]
    assert Metrics(second.run("rust-ib metrics"))("sm_running") == 1
    second.run(f"kill -KILL {status(second)['pid']}")
    pair.manager.wait()
    killed = Metrics(second.run("rust-ib metrics"))
    assert (killed("sm_running"), killed.labels("sm_state")) == (0, [])
