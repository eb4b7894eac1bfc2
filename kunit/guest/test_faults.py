# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Each fault of the campaign once, and a failure at each step of loading and connecting."""

import injection
import pytest
from campaign import Campaign
from lab import SEED, THOROUGH, free_ports

from rig import build, paths

TRIES = 6
# These free much behind the traffic's back. Others take the debug kernel minutes each.
ON_DEBUG = {"failing verb", "failing allocations", "simultaneous connects", "killed processes"}


def stride(sampled):
    """The first step that fails, and the distance to the next. A thorough run tries them all."""
    return (1, 1) if THOROUGH else (1 + SEED % sampled, sampled)


@pytest.mark.on("pair", "cx3-debug", both_fabrics=True, fresh=False)
def test_every_fault_leaves_the_traffic_whole(hosts):
    campaign = Campaign(hosts, SEED)
    campaign.begin()
    is_short = hosts[0].is_debug and not THOROUGH
    for fault in (it for it in campaign.faults if it.name in ON_DEBUG or not is_short):
        assert any(campaign.inject(fault) for _ in range(TRIES)), f"{fault.name} never struck"
    campaign.conclude()
    campaign.report()
    for name in ["operations"] if is_short else ["failed_operations", "MADs"]:
        assert campaign.totals[name] > 0


@pytest.mark.on("debug", "cx3-debug", fresh=False)
def test_a_load_without_memory_fails_cleanly(hosts):
    host = hosts[0]
    host.unload()
    for allocator in injection.ALLOCATORS:
        injection.aim(host, allocator, injection.ALL_MODULES)
    module = paths.BUILD / "debug/rust_ib.ko"
    first, step = stride(41)
    failures, refusals = host.run(
        f"{build.c_program('failing_load')} {module} {first} {step}"
    ).split()
    print(f"{failures} allocations failed, and ended {refusals} loads")
    assert int(refusals) > 0
    host.run(host.load_command())
    host.ping(hosts[1])


def first_use(host):
    """The command that connects through the adapter, registers memory, and uses both."""
    near, far = (f"{host.address}:{free_ports(3)}" for _ in range(2))
    return f"rds-check load {near} {far} --once"


@pytest.mark.on("debug", "cx3-debug", fresh=False)
@pytest.mark.parametrize(("allocator", "sampled"), [("failslab", 61), ("fail_page_alloc", 23)])
def test_a_first_use_outlasts_a_failing_allocation(hosts, allocator, sampled):
    host = hosts[0]
    # The kernel's count of candidates cannot be reset. It stops at the one that failed.
    (nth, step), counted, caused = stride(sampled), 0, 0
    while True:
        host.run(f"{host.UNLOAD}; {host.load_command('local_delivery=0')}")
        injection.aim(host, allocator)
        with injection.failing(host, allocator, times=1, interval=counted + nth) as failures:
            host.run(first_use(host))
        if not failures.caused:
            break
        counted += nth if counted + nth > 1 else 0
        nth, caused = nth + step, caused + 1
        if not THOROUGH:
            break
    print(f"{caused} allocations failed")
    assert caused > 0


@pytest.mark.on("stock-single")
def test_a_first_use_outlasts_a_failing_verb(hosts):
    (host,) = hosts
    injection.prepare(hosts)
    (nth, step), failed = stride(7), []
    while True:
        host.forget_log()
        load = host.load_command("local_delivery=0")
        host.run(f"{host.UNLOAD}; {injection.fail_verb('any', nth)}; {load}")
        if "rxe0: not used for RDS: ENOMEM" not in host.log():
            host.run(first_use(host))
        if not injection.await_verb(host, 0):
            break
        failed.append(host.run(f"cat {injection.VERB}/failed").strip())
        nth += step
    print(f"{len(failed)} calls failed: {sorted(set(failed))}")
    assert {"modify_qp", "poll_cq"} <= set(failed)


@pytest.mark.on("stock-single")
def test_nothing_follows_a_post_that_failed(hosts):
    """A later request's completion would pass for that of the lost ones."""
    (host,) = hosts
    injection.prepare(hosts)
    hosts.reload("local_delivery=0")
    for nth in range(4, 28):
        host.run(f"{injection.fail_verb('post_send', nth)}; {first_use(host)}")
    assert host.log().count("reset: local error EIO") > 1
