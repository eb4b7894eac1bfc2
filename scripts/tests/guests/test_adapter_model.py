# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The adapter model under the in-tree drivers and stock tools, with none of our kernel code."""

import re
import subprocess

import pytest

from rig import build, paths
from rig.topologies import Topology
from rig.waiting import eventually
from support import programs
from support.rigs import SEED
from support.traffic import Exchange

on_the_model = pytest.mark.on("cx3-c")

PINGPONG_PORT = 18515


def fields(output):
    """The `Name: value` and `Name....value` lines of the diagnostic tools."""
    return dict(re.findall(r"^\s*(\w[\w ]*?)(?::[ \t]+|:?\.{2,})(.+)$", output, re.MULTILINE))


def lid(host):
    return fields(host.run("ibstat mlx4_0 1"))["Base lid"]


def serve_and_call(hosts, command):
    """Run a tool that meets its peer over TCP, and return the client's output."""
    client, server = hosts
    serving = server.start(command)
    listens = f"ss -Hltn sport = {PINGPONG_PORT}"
    eventually(lambda: server.run(listens) or serving.status is not None, "the server listens")
    output = client.run(f"{command} {server.address}")
    assert "invalid data" not in output + serving.finish()
    return output


def faults(host):
    counters = host.model_counters()
    return {name: counters[name] for name in ("commands_refused", "accesses_ignored")}


@on_the_model
def test_opensm_brings_the_ports_up(hosts):
    for host in hosts:
        found = fields(
            host.run("ibstat mlx4_0 1; ibstat --short mlx4_0; test ! -d /sys/module/rust_ib")
        )
        wanted = {"CA type": "MT4099", "State": "Active", "Link layer": "InfiniBand"}
        assert wanted.items() <= found.items()
        assert not any(faults(host).values())


@on_the_model
def test_the_diagnostics_see_the_whole_subnet(hosts):
    first, second = hosts
    everyone = {"node1", "node2", "passive", "switch1", "switch2"}
    discovered = second.run("ibnetdiscover --timeout 10000")
    assert set(re.findall(r'^(?:Switch|Ca).*# "(\w+)"', discovered, re.MULTILINE)) == everyone
    records = second.run("saquery --timeout 60000")
    assert set(re.findall(r"NodeDescription\.+(\w+)", records)) == everyone

    def packets():
        return int(fields(first.run(f"perfquery --timeout 10000 {lid(second)} 1"))["PortRcvPkts"])

    before = packets()
    first.run(f"ping -c 20 -A -W 60 {second.address}")
    assert packets() >= before + 20


@on_the_model
def test_ping_over_ipoib(hosts):
    first, second = hosts
    for address in (second.address, second.address_v6):
        assert "3 packets received" in first.run(f"ping -c 3 -A -W 60 -s 20000 {address}")


@on_the_model
def test_rping(hosts):
    client, server = hosts
    serving = server.start(f"rping -s -C 20 -V -a {server.address}")
    eventually(lambda: "rping" in server.run("rdma resource show cm_id state LISTEN"), "it listens")
    assert client.run(f"rping -c -C 20 -V -v -a {server.address}").count("ping data") == 20
    serving.finish()


@on_the_model
@pytest.mark.parametrize(
    "tool",
    ["rc_pingpong -s 100000", "rc_pingpong -g 0", "uc_pingpong", "ud_pingpong", "srq_pingpong"],
)
def test_pingpong(hosts, tool):
    assert "100 iters in" in serve_and_call(hosts, f"ibv_{tool} --events --chk --iters 100")


@on_the_model
@pytest.mark.parametrize(
    ("tool", "counter"),
    [
        ("send_bw", "receive_requests"),
        ("write_bw", "writes"),
        ("read_bw", "reads"),
        ("atomic_bw", "atomics"),
        ("atomic_lat --atomic_type CMP_AND_SWAP", "atomics"),
    ],
)
def test_perftest(hosts, tool, counter):
    before = hosts[1].model_counters()[counter]
    output = serve_and_call(hosts, f"ib_{tool} --CPU-freq --iters 200")
    assert re.search(r"^ \d+ +200 ", output, re.MULTILINE), output
    assert hosts[1].model_counters()[counter] >= before + 200


@on_the_model
@pytest.mark.parametrize(
    "case",
    [
        "bad-key",
        "reregistration",
        "no-receive",
        "dead-peer",
        "fence",
        "overrun",
        "drain-and-resize",
        "inline-receive",
        "timestamp",
    ],
)
def test_the_corners_of_user_verbs(hosts, case):
    assert hosts[1].run(f"{programs.c_program('verbs')} {case}") == "passed\n"


@on_the_model
def test_fast_registration_and_masked_atomics(hosts):
    host = hosts[1]
    module = build.c_module("kernel_verbs", host.guest.machine.kernel)
    host.model("counters node2 --clear")
    assert host.start(f"insmod {module} && rmmod {module}").wait() == 0, host.log()
    counters = host.model_counters()
    assert [counters[name] for name in ("registrations", "invalidations", "atomics")] == [2, 2, 3]


@on_the_model
def test_rds_rdma_carries_messages_despite_loss(hosts):
    first, second = hosts
    assert Exchange(first, second, "--count 24 --sizes 0,64,4097,1048576").finish() == [24, 24]

    first.model("counters node1 --clear")
    first.model("drop node1 1 2 --only data")
    assert Exchange(first, second, "--count 200 --sizes 64,20000").finish() == [200, 200]
    first.model("drop node1 1 0")
    counters = first.model_counters()
    assert min(counters[name] for name in ("packets_dropped", "retransmissions", "interrupts")) > 0
    assert counters["send_requests"] >= counters["send_doorbells"] >= 200
    assert counters["largest_send_list"] == 2, "a header and a fragment"


@on_the_model
def test_opensm_answers_traps_and_queries(hosts):
    manager = hosts[0]
    manager.model("trap passive 1 131")
    manager.model("query passive 1 --count 50")

    def answered():
        counters = manager.model("counters passive")
        return (counters["traps_repressed"], counters["queries_answered"]) == (1, 50)

    eventually(answered, "all are answered")


@on_the_model
def test_a_guest_holds_and_releases_a_packet_itself(hosts):
    client, server = hosts
    serving = server.start(f"rping -s -C 1 -a {server.address}")
    eventually(lambda: "rping" in server.run("rdma resource show cm_id state LISTEN"), "it listens")
    assert client.run("model hold node1 1 cm-req --all; model held node1 1") == "held=0\n"
    asking = client.start(f"rping -c -C 1 -a {server.address}")
    eventually(lambda: client.run("model held node1 1") != "held=0\n", "the request is held")
    assert server.run("rdma resource show cm_id").count("rping") == 1, "only the listener"
    client.run("model release node1 1")
    asking.finish()
    serving.finish()

    refused = client.start("model link 'no such' 1 down")
    assert (refused.wait(), refused.stderr) == (1, 'model: there is no node "no such"\n')


@on_the_model
def test_a_pulled_cable_takes_the_port_down_until_it_is_back(hosts):
    first, second = hosts
    for cable, state in (("down", "DOWN"), ("up", "ACTIVE")):
        first.model(f"link node2 1 {cable}")
        eventually(lambda s=state: f"Link {s}" in second.log(), f"the driver reports {state}")
    second.reach(first)


def connect_for_the_last_time(first, second):
    """Leave `second` with a live QP, and with no address from which to connect again.

    rdma_cm can oops if it loses an adapter while rds_rdma is resolving a route on it.
    """
    first.ping(second)
    second.run("ip address flush ib0 scope global")
    assert "type RC state RTS" in second.run("rdma resource show qp")


@on_the_model
def test_the_driver_unloads_and_reloads(hosts):
    first, second = hosts
    connect_for_the_last_time(first, second)
    second.model("counters node2 --clear")
    second.run("rmmod mlx4_ib mlx4_core; test ! -e /sys/class/infiniband/mlx4_0")
    second.restore_adapter()
    second.reach(first)
    assert Exchange(first, second, "--count 20").finish() == [20, 20]
    assert not any(faults(second).values())


@on_the_model
def test_the_driver_recovers_from_a_catastrophic_error(hosts):
    first, second = hosts
    connect_for_the_last_time(first, second)
    second.crash_adapter()
    second.reach(first)
    assert Exchange(first, second, "--count 20").finish() == [20, 20]


@pytest.mark.thorough
def test_hundreds_of_nodes_and_the_basic_capabilities(tmp_path):
    leaves, hosts_each = 10, 30
    tree = Topology()
    for _ in range(2):
        tree.link("Here", "spine")
    for leaf in range(leaves):
        tree.link(f"L{leaf}", "spine")
        tree.add_hosts(f"L{leaf}", hosts_each)
    (tmp_path / "tree.net").write_text(str(tree))

    script = "saquery --timeout 60000; ibv_devinfo -v; rds-check ping $ADDR1 $ADDR2"
    options = ["--fabric=cx3", f"--strict={SEED}", "--capabilities=basic"]
    command = [paths.CHECKOUT / "scripts/vm", *options, f"--topology={tmp_path}/tree.net"]
    output = subprocess.check_output([*command, "--", "sh", "-ec", script], text=True)
    assert len(re.findall(r"NodeDescription\.+H\d", output)) == leaves * hosts_each
    attributes = fields(output)
    assert (attributes["atomic_cap"], attributes["max_sge"]) == ("ATOMIC_NONE (0)", "16")
    assert "hca_core_clock" not in attributes
    assert output.endswith("answered\n")
