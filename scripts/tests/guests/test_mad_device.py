# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The MAD device, under OpenSM, the diagnostics and raw calls, and beside ib_umad."""

import json
import re
from contextlib import contextmanager

import pytest

from rig import build
from rig.waiting import eventually
from support import injection, programs
from support.rigs import SEED

# ib_umad is absent, and OpenSM runs on our device.
alone = pytest.mark.on("cx3-mad")
on_both_kernels = pytest.mark.on("cx3-mad", "cx3-debug", fresh=False)

NODES = {"node1", "node2", "passive", "switch1", "switch2"}
CLASS = "/sys/class/rust_ib_mad"
IS_SM = 2
MIB = 1 << 20


def case(name, number="", family="rust_umad"):
    return f"{programs.c_program('mad_cases')} {family} {name} {number}"


def first_port(host):
    return json.loads(host.run("rust-ib counters mlx4_0 --json"))[0]


def advertises_manager(host):
    return bool(int(host.run("cat /sys/class/infiniband/mlx4_0/ports/1/cap_mask"), 16) & IS_SM)


def await_manager(host, prefix=""):
    ask = f"{prefix} saquery --timeout 2000"
    eventually(lambda: set(descriptions(host.start(ask))) == NODES, "the manager answers")


def descriptions(job):
    job.wait()
    return re.findall(r"NodeDescription\.+(\w+)", job.stdout)


@contextmanager
def without_manager(host):
    host.stop_manager()
    yield
    host.restore_adapter()
    await_manager(host)


@contextmanager
def with_ib_umad(host):
    was_loaded = host.start("test -d /sys/module/ib_umad").wait() == 0
    host.run("modprobe ib_umad")
    yield
    if not was_loaded:
        host.run("rmmod ib_umad")


@contextmanager
def soft_roce(host):
    """A RoCE port, which gets the node rust_umad2."""
    host.run(
        "modprobe -a veth rdma_rxe; ip link add near type veth peer name far; ip link set far up;"
        "ip link set near up; ip address add 2001:db8:9::1/64 dev near nodad;"
        "rdma link add rxe9 type rxe netdev near"
    )
    yield
    host.run(f"ip link del near; while [ -e {CLASS}/rust_umad2 ]; do sleep 0.05; done")


@alone
def test_opensm_brings_up_a_subnet_that_carries_ipoib_and_rds(hosts):
    (host,) = hosts
    host.run("test ! -d /sys/module/ib_umad; test ! -e /dev/infiniband/umad0")
    assert "3 packets received" in host.run("ping -c 3 -A -W 60 -I $ADDR1 $ADDR2")
    assert host.run("rds-check ping $ADDR1 $ADDR2").endswith("answered\n")

    port = first_port(host)
    (manager,) = port["files"]
    assert (port["node"], port["port"], manager["command"]) == ("rust_umad0", 1, "opensm")
    assert manager["counters"]["received"] > manager["counters"]["replies"] > 50
    assert port["counters"]["sent"] > 5 * port["counters"]["address_handles"]
    assert re.search(r"opensm\[\d+\]:\d+\n  sent +\d+ +\d+\n", host.run("rust-ib counters"))
    assert host.start("rmmod rust_ib").wait() != 0


@alone
def test_the_diagnostics(hosts):
    (host,) = hosts

    def run(command):
        return host.run(f"rust-ib run -- /usr/sbin/{command}")

    found = re.findall(r'^(?:Switch|Ca).*# "(\w+)"', run("ibnetdiscover -t 10000"), re.MULTILINE)
    assert set(found) == NODES
    assert "switch1" in run("smpquery -t 10000 -D nodedesc 0,1")
    assert "SMINFO_MASTER" in run("sminfo -t 10000")
    assert "SMINFO_MASTER" in run("sminfo -t 10000 -P 2")
    assert int(re.search(r"PortXmitPkts:\.+(\d+)", run("perfquery -t 10000"))[1]) > 0
    # Three records fill a segment. Each switch has nine ports, and the adapters have four linked.
    ports = run("saquery -t 60000 -P 2 PortInfoRecord").count("PortInfoRecord dump")
    assert ports == 2 * 9 + 4


@alone
def test_osmtest(hosts):
    for flow in "cv":
        output = hosts[0].run(f"cd /tmp; osmtest -t 1500 -f {flow} -g {port_guid(hosts[0])}")
        assert re.search(r'OSMTEST: TEST ".*" PASS', output), output


def port_guid(host):
    gid = host.run("cat /sys/class/infiniband/mlx4_0/ports/2/gids/0")
    return "0x" + "".join(gid.strip().split(":")[4:])


@on_both_kernels
def test_the_same_calls_give_the_same_results_as_on_ib_umad(hosts):
    host = hosts[0]
    steps = 400 if host.is_debug else 1500
    with with_ib_umad(host):
        for program in (programs.c_program("mad_sequence"), build.c_program_32("mad_sequence")):
            theirs, ours = (
                host.run(f"{program} {it} {SEED} {steps}") for it in ("umad", "rust_umad")
            )
            assert ours.splitlines() == theirs.splitlines()
    errors = {"EAGAIN", "EFAULT", "EINVAL", "EIO", "ENOMEM", "ENOSPC", "ENOTTY", "ESPIPE"}
    assert set(re.findall(r": (E\w+)", ours)) == errors
    assert all(f"read {what}: ok" in ours for what in ("reply", "request", "timeout"))


@on_both_kernels
def test_rmpp_and_issm_are_as_on_ib_umad(hosts):
    host = hosts[0]
    with with_ib_umad(host):
        for family in ["rust_umad"] if host.is_debug else ["umad", "rust_umad"]:
            for name in ("kernel-rmpp 100000", "user-rmpp", "issm"):
                assert host.run(case(name, family=family)) == "passed\n"


@on_both_kernels
def test_batches_and_queues(hosts):
    for name in ("batches", "batches-of-mixed-lengths", "send-queue", "receive-queues"):
        assert hosts[0].run(case(name)) == "passed\n"


@on_both_kernels
def test_each_request_to_a_dead_node_completes_once(hosts):
    host = hosts[0]
    assert host.run(case("dead-node", 300 if host.is_debug else 2500)) == "passed\n"


@on_both_kernels
def test_a_request_that_fails_after_its_write_is_reported(hosts):
    assert hosts[0].run(str(build.c_program("mad_abort"))) == "passed\n"


@pytest.mark.slow
@alone
def test_a_stopped_manager_under_a_flood(hosts):
    (host,) = hosts
    goals = (30_000, 70_000)

    def slab():
        """Once what others have freed is gone, and each CPU has told of its share."""
        settle = (
            "echo 1 > /sys/module/rcutree/parameters/do_rcu_barrier; cat /proc/sys/vm/stat_refresh"
        )
        return int(host.run(f"{settle}; grep SUnreclaim /proc/meminfo").split()[1]) * 1024

    with without_manager(host):
        before = slab()
        manager = host.start(case("stopped-manager"))
        manager.expect("\n")
        pid = manager.stdout.split()[1]

        def counters():
            lines = re.findall(r"mad_(\w+):\s+(\d+)", host.run(f"cat /proc/{pid}/fdinfo/*"))
            return {name: int(value) for name, value in lines}

        # What outruns the guest is lost in the adapter, so go by what has arrived.
        for qp, flood in enumerate(("trap passive 1 131", "query passive 1")):

            def flooded(qp=qp, flood=flood):
                now = counters()
                missing = goals[qp] - now[f"queued_qp{qp}_receive"] - now[f"dropped_qp{qp}_full"]
                if missing > 0:
                    host.model(f"{flood} --count {min(missing, 2000)} --gap 100")
                return missing <= 0

            eventually(flooded, "the flood has arrived")

        held = counters()
        assert held["queued_qp0_receive"] >= 5000 and held["queued_qp1_receive"] >= 50_000
        assert "MADs are dropped at the limit of a file's qp0_receive" in host.log()
        assert held["peak_bytes"] < 37 * MIB
        assert 0.9 < (slab() - before) / held["peak_bytes"] < 1.1
        host.run(f"kill -CONT {pid}")
        assert manager.finish().endswith("passed\n")
        assert slab() - before < 4 * MIB


@pytest.mark.slow
@on_both_kernels
def test_a_killed_manager_leaves_nothing_and_restarts_at_once(hosts):
    host = hosts[0]
    with without_manager(host):
        for _ in range(1 if host.is_debug else 3):
            assert not advertises_manager(host)
            host.run("rust-ib run -- /usr/sbin/opensm --daemon --timeout 2000")
            await_manager(host, "rust-ib run --")
            assert advertises_manager(host)
            assert first_port(host)["files"][0]["counters"]["replies"] > 0
            host.stop_manager()
        assert not advertises_manager(host)
        assert host.run("cat /sys/module/rust_ib/refcnt") == "0\n"
    assert "no agent" not in host.log()


@pytest.mark.slow
@on_both_kernels
def test_a_roce_port_comes_and_goes(hosts):
    host = hosts[0]
    with soft_roce(host):
        host.run("test ! -e /dev/infiniband/rust_issm2")
        assert host.run(case("roce", 2)) == "passed\n"
        waiting = host.start(case("removal", 2))
        waiting.expect("ready")
    assert waiting.finish().endswith("passed\n")
    assert re.search(r"rxe9 port 1: no agent for pid \d+, class 0x81 .*has no QP0", host.log())


@pytest.mark.on("cx3-debug", fresh=False)
def test_each_allocation_may_fail(hosts):
    injection.aim(hosts[0], "failslab", injection.ALL_CODE)
    with injection.sparing_kmemleak(hosts[0]):
        assert hosts[0].run(case("no-memory")) == "passed\n"


@alone
def test_a_second_manager_is_told_why_not(hosts):
    (host,) = hosts
    second = host.start("OSM_CACHE_DIR=/tmp/second opensm --once --log_file /tmp/second.log")
    second.expect("Error from osm_opensm_bind")
    second.wait()
    assert re.search(r"mlx4_0 port 1: no agent .* class 0x81 version 1: .* owned", host.log())
    assert advertises_manager(host)


@alone
def test_only_root_in_the_adapters_namespace_may_open(hosts):
    (host,) = hosts
    assert set(host.run("stat -c %a:%u /dev/infiniband/rust_*").split()) == {"600:0"}
    nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups"
    refused = host.start(f"cp $(command -v rust-ib) /tmp; {nobody} /tmp/rust-ib run -- true")
    assert refused.wait() == 1 and "needs root" in refused.stderr

    for node in ("rust_umad1", "rust_issm1"):
        elsewhere = f"unshare --net sh -c ': < /dev/infiniband/{node}'"
        host.run(elsewhere)
        # It is refused until the namespace above has been cleaned up.
        eventually(lambda: not host.start("rdma system set netns exclusive").wait(), "it is set")
        refused = host.start(elsewhere)
        assert refused.wait() != 0 and "Operation not permitted" in refused.stderr
        eventually(lambda: not host.start("rdma system set netns shared").wait(), "it is reset")


@alone
def test_run_changes_only_the_mad_nodes_and_only_for_the_program(hosts):
    (host,) = hosts
    mounts = host.run("cat /proc/mounts")
    others = "ibv_devinfo; realpath /sys/class/net/ib0; ls -d /sys/class/*/* | grep -v _mad/"
    assert host.run(f"rust-ib run -- sh -ec '{others}'") == host.run(others)
    assert host.start("rust-ib run -- rust-ib run sh -c 'exit 7'").wait() == 7
    assert host.start("rust-ib run -- no-such-program").wait() == 127
    assert host.run("cat /proc/mounts") == mounts

    with with_ib_umad(host):
        sent = "cat /sys/class/rust_ib_mad/rust_umad1/counters/sent"
        query = "/usr/sbin/smpquery -t 10000 -P 2 -D nodeinfo 0,2 > /dev/null"
        counts = host.run(f"{sent}; {query}; {sent}; rust-ib run -- {query}; {sent}")
        before, after_theirs, after_ours = map(int, counts.split())
        assert before == after_theirs < after_ours


@alone
def test_mad_0_leaves_the_device_out(hosts):
    (host,) = hosts
    with without_manager(host):
        host.run(f"rmmod rust_ib; modprobe rust_ib mad=0; test ! -e {CLASS}")
        for command in ("rust-ib run -- true", "rust-ib counters"):
            refused = host.start(command)
            assert refused.wait() == 1 and "without mad=0" in refused.stderr
        host.run("test -d /proc/sys/net/rds/ib; rmmod rust_ib; modprobe rust_ib")


@pytest.mark.slow
@alone
@pytest.mark.last
def test_removing_the_adapter_wakes_all_who_wait(hosts):
    (host,) = hosts
    with without_manager(host):
        waiting = host.start(case("removal", 1))
        waiting.expect("ready")
        host.run("rmmod mlx4_ib; test ! -e /dev/infiniband/rust_umad0")
        assert waiting.finish().endswith("passed\n")


@pytest.mark.slow
@pytest.mark.on("cx3-debug", fresh=False)
def test_arbitrary_calls_on_every_node(hosts):
    host = hosts[0]
    nodes = " ".join(
        f"/dev/infiniband/{name}" for name in ("rust_umad0", "mlx4_exp", "rust_umad1", "rust_issm1")
    )
    successes, refusals = host.run(
        f"{programs.c_program('wild_calls')} {SEED} 3000 {nodes}"
    ).split()
    assert min(int(successes), int(refusals)) > 100
    await_manager(host)
