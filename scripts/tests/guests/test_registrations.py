# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Registered memory: its bounds, and that it holds nothing up."""

from contextlib import contextmanager
from itertools import pairwise

import pytest

from rig.dialogue import Dialogue
from rig.waiting import eventually
from support import injection, programs
from support.endpoint import endpoint
from support.faults import RENEW_SOFT_ROCE
from support.rigs import ADDR1, ADDR2
from support.traffic import conform

LAZILY, INVALIDATE = 0, 4


@contextmanager
def registrants(host, threads, *flags):
    """Threads that register and free. Yields a set, which afterwards has their errors."""
    pinned, errors = host.pinned_pages(), set()
    arguments = " ".join(map(str, (host.address, threads, *flags)))
    program = Dialogue(host, f"{programs.python('registrants')} {arguments}")
    assert program.hear() == "ready"
    yield errors
    program.say("stop")
    repeated_keys, *names = program.hear().split()
    errors.update(names)
    assert repeated_keys == "0"
    # Before closing a socket would see to it.
    eventually(lambda: host.pinned_pages() == pinned, "all is unpinned")
    assert program.close() == 0


def registrations(host):
    counters = host.counters()
    return counters["ib_rdma_mr_8k_used"] + counters["ib_rdma_mr_1m_used"]


def await_registrations(host):
    goal = registrations(host) + 50
    eventually(lambda: registrations(host) > goal, "memory is being registered")


@pytest.mark.on("cx3")
def test_registrations_do_not_wait_for_each_other(hosts):
    host, threads = hosts[1], 6
    host.model(f"counters {host.node} --clear")
    before = registrations(host)

    def all_are_under_way():
        # The adapter's count comes first, so that the difference is never too high.
        under_way = host.model_counters()["registrations"] - (registrations(host) - before)
        host.model(f"interrupts {host.node} hold")
        return under_way == threads

    with registrants(host, threads, LAZILY) as errors:
        await_registrations(host)
        try:
            eventually(all_are_under_way, "each thread has a request on the adapter")
        finally:
            host.model(f"interrupts {host.node} pass")
    assert not errors


@pytest.mark.on("stock-single", "debug")
def test_many_threads_register_through_a_failed_post_and_a_removal(hosts):
    host = hosts[0]
    injection.prepare(hosts)
    with registrants(host, 12, LAZILY, INVALIDATE) as errors:
        await_registrations(host)
        host.run(injection.fail_verb("post_send", 5))
        injection.await_verb(host)
        await_registrations(host)
        for _ in range(2):
            host.run(RENEW_SOFT_ROCE)
            await_registrations(host)
    assert "ENODEV" in errors
    assert errors <= {"ENODEV", "EIO"}


@pytest.mark.on("stock-single")
def test_the_pool_is_bounded_and_used_again(hosts):
    (host,) = hosts
    hosts.reload("rds_ib_mr_1m_pool_size=3")
    conform(host, host, ["pool-of-three"], (ADDR1, ADDR2))
    counters = host.counters()
    # One of the three has used up its keys.
    assert (counters["ib_rdma_mr_1m_alloc"], counters["ib_rdma_mr_1m_pool_depleted"]) == (4, 1)
    assert "registrations are refused at the limit of rds_ib_mr_1m_pool_size" in host.log()


@pytest.mark.on("pair", only=True)
def test_an_adapter_goes_and_comes_back_under_live_registrations(hosts):
    host, other = hosts
    pinned = host.pinned_pages()
    holder = host.start(f"rds-check conform {ADDR1}:700 {ADDR2}:701")
    holder.expect("ready")
    assert host.pinned_pages() == pinned + 1
    host.run("rdma link del rxe0")
    assert host.pinned_pages() == pinned

    # The new adapter starts its keys afresh, while the socket still holds the old one.
    host.run("rdma link add rxe0 type rxe netdev eth0")
    other.run(f"rds-check conform {ADDR2}:701 {ADDR1}:700 use-once get-mr")
    holder.finish()
    assert host.pinned_pages() == pinned


@pytest.mark.on("stock-single")
def test_a_killed_process_leaves_no_page_pinned(hosts):
    (host,) = hosts
    hosts.reload("local_delivery=0")
    pinned = host.pinned_pages()
    job = host.start(f"rds-check bench rdma {ADDR1} {ADDR2} --size 300000 --count 1000000")
    eventually(lambda: host.counters()["ib_rdma_mr_1m_used"] > 5, "operations run")
    job.kill()
    eventually(lambda: host.pinned_pages() == pinned, "all is unpinned")


@pytest.mark.on("stock-single")
def test_short_lived_sockets_make_nothing_on_the_adapter(hosts):
    (host,) = hosts
    injection.prepare(hosts)
    resources = "rdma resource show"
    before = host.run(resources)
    # The countdown would also show what is made and destroyed at once.
    host.run(injection.fail_verb("any", 1000))
    sockets = Dialogue(host, f"{programs.python('many_sockets')} {ADDR1}")
    assert sockets.hear() == "3000 sockets"
    assert host.run(resources) == before
    assert sockets.close() == 0
    assert host.run(resources) == before
    assert injection.calls_left(host) == 1000
    injection.disarm(host)


@pytest.mark.slow
@pytest.mark.on("cx3")
def test_no_key_comes_back_though_the_driver_repeats_its_part(hosts):
    """mlx4 gives a destroyed MR's index to the next, in 32 variants of 256 keys."""
    with endpoint(hosts[1]) as user:
        keys = [int(key, 16) for key in user("keys", 9000).split()]
    assert len(set(keys)) == 9000
    assert len({(second - first) % 256 for first, second in pairwise(keys)}) > 200


@pytest.mark.on("stock-single")
def test_no_key_comes_back_on_an_adapter_that_starts_afresh(hosts):
    (host,) = hosts
    keys = []
    with endpoint(host) as user:
        for _ in range(3):
            host.run(RENEW_SOFT_ROCE)
            keys += user("keys", 400).split()
    assert len(set(keys)) == 1200


@pytest.mark.slow
@pytest.mark.on("cx3")
def test_a_user_leaves_registrations_to_others_and_idle_ones_go(hosts):
    peer, ours = hosts

    def regions():
        return int(ours.run("rdma resource show mlx4_0").split(" mr ")[1].split()[0])

    before = regions()
    with endpoint(ours, user=1000) as greedy, endpoint(ours, user=1001) as other:
        # Each takes 512 of the adapter's 2^20 entries for pages.
        taken, error = greedy("register_all", 1 << 20).split()
        left, later_error = other("register_all", 1 << 20).split()
        assert error == later_error == "EAGAIN"
        assert 600 < int(taken) <= 768 and 150 < int(left) <= 192
        assert "refused at the limit of what the adapter can spare" in ours.log()
        conform(peer, ours, ["write"])
        assert ours.run(f"{programs.c_program('verbs')} fence") == "passed\n"
        assert regions() > before + 750
    eventually(lambda: regions() == before, "they are destroyed")
    assert ours.counters()["ib_rdma_mr_1m_trimmed"] >= int(taken) + int(left)
