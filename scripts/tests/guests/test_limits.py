# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The bounds on connections and on their memory, and what is given back."""

import re

import pytest

from rig.waiting import eventually
from support import injection
from support.endpoint import endpoint
from support.hosts import NO_TIMEOUTS
from support.rigs import ADDR1, ADDR2
from support.traffic import Exchange, unread

UNUSED = "192.0.2.77"


@pytest.mark.on("cx3")
def test_a_connection_past_the_limit_is_refused_by_name(hosts):
    limited, peer = hosts
    hosts.reload("max_connections=2")
    limited.run(f"rds-check ping {ADDR1} {ADDR2} --connections 2")
    third = limited.start(f"rds-check ping {ADDR1} {ADDR2} --tos 2")
    assert third.wait() != 0
    assert "No space left on device" in third.stderr

    asking = peer.start(f"rds-check ping {ADDR2} {ADDR1} --tos 3")
    eventually(lambda: limited.counters()["ib_connect_limit"] > 2, "the peer is refused too")
    asking.kill()
    assert len(limited.connections()) == 2
    assert limited.log().count("connections are refused at the limit of max_connections") >= 1
    limited.ping(peer)


@pytest.mark.on("cx3")
def test_a_connection_that_nobody_reads_leaves_memory_to_the_others(hosts):
    sender, reader = hosts
    reader.sysctl(max_recv_allocation=16)
    with unread(sender, reader, 20, 9000):
        eventually(lambda: reader.counters()["ib_rx_alloc_limit"], "the limit is met")
        assert "messages wait at the limit of net.rds.ib.max_recv_allocation" in reader.log()
        assert Exchange(sender, reader, "--count 20 --sizes 9000", v6=True).finish() == [20, 20]


@pytest.mark.slow
@pytest.mark.on("cx3", fresh=False)
def test_a_user_leaves_connections_to_others_and_they_stop_trying_with_it(hosts):
    ours, peer = hosts
    hosts.reload("max_connections=32")
    with endpoint(ours, user=1000) as greedy, endpoint(ours, user=1001) as other:
        assert greedy("connect_all", UNUSED) == "18 ENOSPC"
        assert other("ping", peer.address) == "answered"
        peer.run(f"rds-check ping {ADDR2} {ADDR1} --tos 1")

    def parked():
        return [each["remote"] for each in ours.connections() if "parked" in each]

    eventually(lambda: parked() == [UNUSED] * 18, "they stop trying")
    assert UNUSED not in ours.run("rdma resource show cm_id")
    with endpoint(ours, user=1000) as again:
        assert again("ping", peer.address, 2) == "answered"
        peer.run(f"ip address add {UNUSED}/24 dev ib0")
        assert again("ping", UNUSED) == "answered"
    peer.run(f"ip address del {UNUSED}/24 dev ib0")


@pytest.mark.slow
@pytest.mark.on("cx3", fresh=False)
def test_connections_that_failed_calls_have_made_stop_counting(hosts):
    ours, peer = hosts
    hosts.reload("max_connections=32")
    with endpoint(ours, user=1000) as user:
        assert user("fail_all", UNUSED) == "18 ENOSPC"
        assert ours.connections() == []
        eventually(lambda: user("fail_all", "192.0.2.78") != "0 ENOSPC", "the share comes back")
        peer.run(f"ip address add {UNUSED}/24 dev ib0")
        assert user("ping", UNUSED) == "answered"
    peer.run(f"ip address del {UNUSED}/24 dev ib0")


@pytest.mark.on("cx3", fresh=False)
def test_the_users_of_a_namespace_share_its_makers_connections(hosts):
    ours = hosts[0]
    hosts.reload("max_connections=32")
    with endpoint(ours, user=1000) as user:
        assert user("connect_all", UNUSED) == "18 ENOSPC"
        ours.run(f"echo 1 100000 1 > /proc/{user('unshare')}/uid_map")
        assert user("become", 1) == "1"
        assert user("connect_all", UNUSED, 18) == "0 ENOSPC"


@pytest.mark.slow
@pytest.mark.on("cx3", fresh=False)
def test_a_peer_leaves_connections_to_others(hosts):
    ours, peer = hosts
    hosts.reload("max_connections=16", "max_connections=32")
    with endpoint(peer) as greedy, endpoint(ours) as user:
        assert greedy("connect_all", ours.address) == "18 ENOSPC"
        eventually(lambda: ours.counters()["ib_connect_limit"], "it has its share")
        assert len(ours.connections()) == 9
        assert user("ping", peer.address, 100) == "answered"


def grown(host):
    return sum(int(each.get("grown_kib", 0)) for each in host.connections())


def burst(sender, call, reader):
    """Have more than half of the first receive buffers filled at once. Returns the growth."""
    call("ping", reader.address)
    sender.hold("data")
    call("stream", reader.address, 8)
    sender.release()
    call("ping", reader.address)
    return grown(reader)


@pytest.mark.slow
@pytest.mark.on("cx3", "cx3-mixed", fresh=False)
def test_buffers_that_grew_in_a_burst_return_without_a_reset(hosts):
    ours, peer = hosts
    hosts.reload(NO_TIMEOUTS, NO_TIMEOUTS)
    # As the initiator, we give the peer's QP our long timeout.
    ours.ping(peer)
    with endpoint(peer) as call:
        eventually(lambda: burst(peer, call, ours), "the buffers grow")
    eventually(lambda: not any(grown(it) for it in hosts if not it.runs_c), "they are given back")
    assert Exchange(ours, peer, "--count 10 --sizes 64,200000").finish() == [10, 10]
    assert "last_reset" not in ours.connection(peer.address)


@pytest.mark.on("cx3")
def test_reclaim_has_a_connection_give_up_buffers(hosts):
    ours, peer = hosts

    def reclaim():
        burst(peer, call, ours)
        ours.run("echo 2 > /proc/sys/vm/drop_caches")
        return ours.counters()["ib_buffers_reclaimed"]

    with endpoint(peer) as call:
        eventually(reclaim, "reclaim reaches them")


@pytest.mark.on("cx3")
def test_no_large_allocation_of_a_connect_may_wake_the_oom_killer(hosts):
    ours, peer = hosts
    tracing = "/sys/kernel/debug/tracing"
    event = f"{tracing}/events/kmem/mm_page_alloc"
    ours.run(f""": > {tracing}/trace; echo 'order == 3 && comm ~ "kworker*"' > {event}/filter""")
    ours.run(f"echo 1 > {event}/enable; rds-check ping {ADDR1} {peer.address}")
    ours.run(f"echo 0 > {event}/enable")
    flags = re.findall(r"gfp_flags=GFP_KERNEL\S*", ours.run(f"cat {tracing}/trace"))
    assert len(flags) >= 10
    assert all("__GFP_NORETRY" in each for each in flags)


@pytest.mark.slow
@pytest.mark.on("cx3-debug", "cx3-debug-mixed")
def test_a_host_without_large_free_blocks_connects(hosts):
    ours, peer = hosts
    injection.aim(ours, "fail_page_alloc", min_order=2)
    with injection.failing(ours, "fail_page_alloc", times=100000) as failures:
        assert Exchange(ours, peer, "--count 6 --sizes 64,70000").finish() == [6, 6]
        assert failures() > 0
