# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Messages between two guests, ours with ours and ours with rds_rdma."""

import pytest

from rig.waiting import eventually
from support import programs
from support.hosts import NO_TIMEOUTS
from support.traffic import Exchange, free_ports, unread

EDGES = "0,1,255,256,257,4095,4096,4097,8192,8193,65536"

both_ways = pytest.mark.parametrize("role", ["active", "passive"])


def in_roles(hosts, role):
    """The initiator and the answerer, such that the first host has `role`."""
    return hosts if role == "active" else hosts[::-1]


@pytest.mark.on("pair", "mixed", "cx3-iommu", "cx3-iommu-mixed", both_fabrics=True, fresh=False)
@pytest.mark.parametrize(("role", "family"), [("active", "ipv4"), ("passive", "ipv6")])
def test_every_size_arrives_in_order(hosts, role, family):
    hosts.reload(NO_TIMEOUTS, NO_TIMEOUTS)
    v6 = family == "ipv6"
    largest = 70000 if hosts[0].is_debug else 1 << 20
    exchange = Exchange(*in_roles(hosts, role), f"--count 23 --sizes {EDGES},{largest}", v6=v6)
    assert exchange.finish() == [23, 23]

    (connection,) = hosts[0].connections()
    assert connection["remote"] == (hosts[1].address_v6 if v6 else hosts[1].address)
    assert (connection["state"], connection["role"]) == ("up", role)
    # rds_rdma proposes 3.1, and accepts 4.1.
    assert connection["version"] == ("3.1" if role == "passive" and hosts[1].runs_c else "4.1")
    assert connection["framing"] == ("single" if hosts[1].runs_c else "packed")
    assert "last_reset" not in connection


@pytest.mark.on("mixed")
@both_ways
@pytest.mark.parametrize(
    ("count", "sizes", "v6"), [(5000, "64", False), (60, f"{EDGES},1048576", True)]
)
def test_bulk_traffic(hosts, role, count, sizes, v6):
    exchange = Exchange(*in_roles(hosts, role), f"--count {count} --sizes {sizes}", v6=v6)
    assert exchange.finish() == [count, count]


@pytest.mark.on("cx3", "mixed")
def test_each_type_of_service_has_a_connection(hosts):
    ours, peer = hosts
    ours.run(f"rds-check ping {ours.address} {peer.address} --tos 4")
    peer.run(f"rds-check ping {peer.address} {ours.address} --tos 8")
    found = {(each["tos"], each["role"], each["state"]) for each in ours.connections()}
    assert found == {("4", "active", "up"), ("8", "passive", "up")}


@pytest.mark.on("cx3", "mixed")
@both_ways
def test_a_slow_reader_holds_the_sender_back(hosts, role):
    sender, reader = in_roles(hosts, role)
    # Its answer follows the connection's first congestion map.
    sender.ping(reader)
    before, go_on = sender.counters(), f"/tmp/go-on-{free_ports(1)}"

    def growth(name):
        return sender.counters()[name] - before[name]

    # Acknowledgements can overtake a map, so the sender pauses until it has heard.
    with unread(sender, reader, 30, 16000, f"--go-on-after {go_on}"):
        eventually(lambda: growth("cong_update_received"), "the sender hears of the congestion")
        sender.run(f": > {go_on}")
        eventually(lambda: growth("cong_send_blocked"), "the sender waits")
        assert Exchange(sender, reader, "--count 5").finish() == [5, 5], "other ports are open"
        assert growth("cong_send_blocked") == 1, "it has not been let go"
        while_congested = growth("cong_update_received")
    assert growth("cong_update_received") > while_congested


@pytest.mark.on("pair", "mixed", fresh=False)
@pytest.mark.parametrize(("sends", "receives"), [(1, 1), (7, 3)])
def test_rings_smaller_than_a_message(hosts, sends, receives):
    ours, peer = hosts
    hosts.reload(NO_TIMEOUTS, NO_TIMEOUTS)
    ours.sysctl(max_send_wr=sends, max_recv_wr=receives)
    assert Exchange(ours, peer, "--count 8 --sizes 0,70000").finish() == [8, 8]
    assert ours.counters()["ib_tx_ring_full"] > 0
    assert "last_reset" not in ours.connection(peer.address)


@pytest.mark.on("pair")
def test_the_memory_limit_delays_messages_and_loses_none(hosts):
    sender, reader = hosts
    reader.sysctl(max_recv_allocation=4, max_recv_wr=8)
    with unread(sender, reader, 20, 9000):
        eventually(lambda: reader.counters()["ib_rx_alloc_limit"], "the limit is met")


@pytest.mark.on("pair")
def test_a_host_reaches_its_own_address_through_the_adapter(hosts):
    host = hosts[0]
    hosts.reload("local_delivery=0")
    assert Exchange(host, host, f"--count 22 --sizes {EDGES}").finish() == [22, 22]
    assert sorted(each["role"] for each in host.connections()) == ["active", "passive"]


@pytest.mark.on("stock-single")
@pytest.mark.parametrize("receiver", ["$ADDR1", "$ADDR2"])
@pytest.mark.parametrize("local_delivery", [0, 1])
def test_the_corners_of_the_socket_calls(hosts, receiver, local_delivery):
    (host,) = hosts
    hosts.reload(f"local_delivery={local_delivery}")
    program = f"{programs.python('socket_calls')} $ADDR1 {receiver}"
    assert host.run(program).splitlines() == [
        "peek: whole message twice",
        "short buffer: 10 bytes, truncated",
        "scattered: whole message",
        "bad buffer: EFAULT, and the message stays",
        "too long: EMSGSIZE",
        "unread port: ENOBUFS",
        "once read: a blocked sender goes on",
    ]
