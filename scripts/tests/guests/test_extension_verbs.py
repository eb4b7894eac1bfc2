# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The mlx4 extension verbs, from a C module, a C program, `rust-ib query` and the transport."""

import json
import re

import pytest

from rig import build
from rig.waiting import eventually
from support import programs
from support.extension_verbs import FULL, expected, numbers
from support.traffic import Exchange

RECEIVE_CASES = (
    *("messages", "chains", "counting", "flushes", "bad-buffers", "late-start", "threads"),
    *("leftovers", "shared-cq", "shared-receives", "resizing", "refused-destruction"),
    *("pending-event", "direct-verbs", "lists"),
)

TRACING = "cd /sys/kernel/debug/tracing"
TRACE_NEW_QPS = f"""{TRACING}; : > trace; echo p:new_qp mlx4_ib_create_qp > kprobe_events
echo 1 > options/sym-offset; echo stacktrace > events/kprobes/new_qp/trigger"""
END_TRACE = f"""{TRACING}; echo '!stacktrace' > events/kprobes/new_qp/trigger; cat trace
: > kprobe_events; echo 0 > options/sym-offset"""


def program(host, case):
    return host.run(f"{programs.c_program('exp_user')} {case}", seconds=120)


def run_c_module(host):
    module = build.c_module("exp_client", host.guest.machine.kernel)
    assert host.start(f"insmod {module} && rmmod exp_client").wait() == 0, host.log()
    return host.log()


def failure(host, command):
    job = host.start(command)
    assert (job.wait(), job.stdout) == (1, "")
    return job.stderr


@pytest.mark.on("cx3-basic", "cx3-debug", fresh=False)
def test_a_c_module_moves_data_over_each_type_of_qp(hosts):
    host = hosts[0]
    log = run_c_module(host)
    assert numbers(re.search(r"exp_client: mlx4_0: .*", log)[0]) == expected(host)
    assert ("masked atomics ran" in log) == (expected(host) is FULL)
    assert "exp_client" not in host.run("rdma resource show qp")


@pytest.mark.on("cx3", "cx3-basic")
def test_a_c_program_receives_inline_and_ordinary_messages(hosts):
    host = hosts[0]
    for case in ("messages", "sizes", "leftovers", "bad-ioctls"):
        assert program(host, case) == "passed\n"
    assert numbers(program(host, "attributes")).items() < expected(host).items()


@pytest.mark.on("cx3", fresh=False)
@pytest.mark.parametrize("style", ["library", "plain", "extended", "ofed"])
def test_inline_receive_is_right_through_each_kind_of_call(hosts, style):
    for case in RECEIVE_CASES:
        assert program(hosts[0], f"{case} {style}") == "passed\n", case


@pytest.mark.on("cx3", fresh=False)
@pytest.mark.parametrize("case", ["within-a-batch", "stamped"])
def test_a_batch_delivers_each_message_as_it_comes_to_it(hosts, case):
    assert program(hosts[0], f"{case} extended") == "passed\n"


@pytest.mark.on("cx3")
def test_timestamps_tick_at_the_rate_that_the_query_gives(hosts):
    assert program(hosts[0], "clock-rate") == "passed\n"


@pytest.mark.on("cx3-basic")
def test_as_many_contexts_open_as_the_query_says(hosts):
    assert program(hosts[0], "contexts") == "passed\n"


@pytest.mark.on("cx3", "cx3-basic")
def test_the_command_prints_the_attributes(hosts):
    host = hosts[0]
    one = json.loads(host.run("rust-ib query mlx4_0 --json"))
    assert expected(host).items() < one.items()
    assert one["base"]["hca_core_clock"] == (427000 if expected(host) is FULL else 0)
    assert json.loads(host.run("rust-ib query --json")) == [one]
    text = host.run("rust-ib query")
    assert re.search(rf"^inline_recv_sz: +{one['inline_recv_sz']}$", text, re.MULTILINE)
    assert re.search(r"^  vendor_id: +0x2c9$", text, re.MULTILINE)
    assert "called mlx4_9; this host has mlx4_0" in failure(host, "rust-ib query mlx4_9")


@pytest.mark.on("stock-single")
def test_soft_roce_is_refused(hosts):
    (host,) = hosts
    assert "rxe0: refused with -ENODEV" in run_c_module(host)
    assert program(host, "any") == "refused: No such device\n"
    assert "rxe0 is not an mlx4 adapter" in failure(host, "rust-ib query rxe0")
    assert "no mlx4 adapter" in failure(host, "rust-ib query --json")
    hosts.reload("local_delivery=0")
    host.run("rds-check ping $ADDR1 $ADDR2")
    assert {each["verbs"] for each in host.connections()} == {"ordinary"}


@pytest.mark.on("cx3")
def test_the_transport_uses_the_provider_unless_that_is_left_out(hosts):
    served, bare = hosts
    hosts.reload("", "exp=0")
    hosts.everywhere(lambda _: TRACE_NEW_QPS)
    assert Exchange(served, bare, "--count 10").finish() == [10, 10]
    through, past = (host.run(END_TRACE) for host in hosts)
    assert "[rust_ib]" in past and "Provider" not in past
    assert re.search(r"Provider.*create_qp.*\[rust_ib\]", through), through
    assert served.connection(bare.address)["verbs"] == "mlx4_exp"
    assert bare.connection(served.address)["verbs"] == "ordinary"
    assert "mlx4_0: refused with -ENXIO" in run_c_module(bare)
    assert program(bare, "any") == "refused: No such device or address\n"
    assert "without exp=0" in failure(bare, "rust-ib query")


@pytest.mark.slow
@pytest.mark.on("cx3-debug")
def test_removal_in_the_midst_of_calls(hosts):
    host, other = hosts
    module = build.c_module("exp_client", host.guest.machine.kernel).with_name("exp_racer.ko")

    def count(name):
        return int(host.run(f"cat /sys/module/exp_racer/parameters/{name}"))

    host.run(f"insmod {module}")
    assert host.start("rmmod rust_ib").wait() != 0
    eventually(lambda: count("created"), "the calls run")
    driver = "/sys/bus/auxiliary/drivers/mlx4_core.ib"
    host.run(f"kill $(pidof opensm); echo mlx4_core.ib.0 > {driver}/unbind")
    eventually(lambda: count("outlived"), "the provider has let go")
    assert "no mlx4 adapter" in failure(host, "rust-ib query")

    before = count("created")
    host.run(f"echo mlx4_core.ib.0 > {driver}/bind")
    eventually(lambda: count("created") > before, "the calls run again")
    assert count("attached") == 2
    host.run("rmmod exp_racer")
    host.restore_adapter()
    host.reach(other)
